"""TRL's side: its GRPOTrainer with no vLLM, on the same shape, prompts and lengths."""

import random
import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.gpu.workloads import Workload, peak_gigabytes, random_model


class _Timer(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.steps: list[dict[str, float]] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self._started
        self.steps.append({"seconds": seconds, "gigabytes": peak_gigabytes()})


def _tokenizer(size: int) -> Any:
    """Each token is its own number, written out."""
    tokenizer = Tokenizer(models.WordLevel({f"t{token}": token for token in range(size)}, "t1"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"eos_token": "t0", "pad_token": "t0"}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def trl_steps(workload: Workload, steps: int, settings: dict[str, Any]) -> list[dict[str, float]]:
    model = random_model(workload.shape)
    tokenizer = _tokenizer(model.config.vocab_size)
    prompts = [prompt for step in range(steps) for prompt in workload.prompts(step)]
    texts = [" ".join(f"t{token}" for token in prompt) for prompt in prompts]
    assert tuple(tokenizer.encode(texts[0])) == prompts[0]
    rng = random.Random(0)
    timer = _Timer()

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        assert {len(ids) for ids in completion_ids} == {workload.new_tokens}
        return [rng.random() for _ in completion_ids]

    micro_batch = settings["per_device_train_batch_size"]
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            use_cpu=not torch.cuda.is_available(),
            bf16=torch.cuda.is_available(),
            beta=0.0,
            num_generations=workload.rollouts,
            gradient_accumulation_steps=workload.tasks * workload.rollouts // micro_batch,
            max_completion_length=workload.new_tokens,
            generation_kwargs={"eos_token_id": -1},
            max_steps=steps,
            learning_rate=1e-5,
            shuffle_dataset=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        lora = LoraConfig(
            r=workload.rank, lora_alpha=2 * workload.rank, target_modules="all-linear"
        )
        trainer = GRPOTrainer(
            model,
            reward,
            config,
            Dataset.from_list([{"prompt": text} for text in texts]),
            processing_class=tokenizer,
            callbacks=[timer],
            peft_config=lora,
        )
        # Forces the replies' length, as on our side.
        trainer.eos_token_ids = [-1]
        trainer.train()
    return timer.steps
