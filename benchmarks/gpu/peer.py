"""TRL's side: its GRPOTrainer with no vLLM, on the same shape, prompts and lengths."""

import time
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, TrainerCallback

from benchmarks.gpu.workloads import Workload, peak_gigabytes, random_model
from benchmarks.train.trl_setup import StepSize, grpo_trainer


class _Timer(TrainerCallback):  # type: ignore[misc]
    """Records each step's time and memory."""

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
    """Return a tokenizer in which each token is its own number, written out: t0, t1, t2."""
    vocabulary = {f"t{token}": token for token in range(size)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="t1"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="t0", pad_token="t0")


def _text_of(prompt: tuple[int, ...]) -> str:
    return " ".join(f"t{token}" for token in prompt)


def trl_steps(workload: Workload, steps: int, settings: dict[str, Any]) -> list[dict[str, float]]:
    """Train for some steps, and return each one's metrics. `settings` go to `GRPOConfig`."""
    model = random_model(workload.shape)
    tokenizer = _tokenizer(model.config.vocab_size)
    prompts = []
    for step in range(steps):
        prompts += workload.prompts(step)
    texts = [_text_of(prompt) for prompt in prompts]
    assert tuple(tokenizer.encode(texts[0])) == prompts[0]

    settings = {"bf16": torch.cuda.is_available(), "learning_rate": 1e-5} | settings
    size = StepSize(
        tasks=workload.tasks,
        group_size=workload.rollouts,
        new_tokens=workload.new_tokens,
        micro_batch=settings.pop("per_device_train_batch_size"),
    )
    timer = _Timer()
    with grpo_trainer(
        model=model,
        tokenizer=tokenizer,
        prompts=texts,
        size=size,
        rank=workload.rank,
        target_modules="all-linear",
        timer=timer,
        settings=settings,
    ) as trainer:
        trainer.train()
    return timer.steps
