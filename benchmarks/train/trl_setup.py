"""Sets up TRL's GRPOTrainer for both training benchmarks.

It runs in TRL's own environment, so it imports nothing of Tracewheel's.
"""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

# With this as the end token, every reply has its full length, as on our side.
_NO_TOKEN = -1


@dataclass(frozen=True)
class StepSize:
    """The size of one GRPO step."""

    tasks: int
    group_size: int
    new_tokens: int
    micro_batch: int


@contextmanager
def grpo_trainer(
    model: Any,
    tokenizer: Any,
    prompts: list[str],
    size: StepSize,
    *,
    rank: int,
    target_modules: str | list[str],
    timer: Any,
    settings: dict[str, Any],
) -> Iterator[Any]:
    """Yield a trainer that takes the prompts in order, with random rewards and no KL penalty.

    `timer` is a `TrainerCallback`, and `settings` are further arguments of `GRPOConfig`.
    """
    rng = random.Random(0)

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        assert {len(ids) for ids in completion_ids} == {size.new_tokens}
        return [rng.random() for _ in completion_ids]

    rollouts = size.tasks * size.group_size
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            use_cpu=not torch.cuda.is_available(),
            beta=0.0,
            num_generations=size.group_size,
            per_device_train_batch_size=size.micro_batch,
            gradient_accumulation_steps=rollouts // size.micro_batch,
            max_completion_length=size.new_tokens,
            generation_kwargs={"eos_token_id": _NO_TOKEN},
            max_steps=len(prompts) // size.tasks,
            shuffle_dataset=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        trainer = GRPOTrainer(
            model,
            reward,
            config,
            Dataset.from_list([{"prompt": prompt} for prompt in prompts]),
            processing_class=tokenizer,
            callbacks=[timer],
            peft_config=LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=target_modules),
        )
        trainer.eos_token_ids = [_NO_TOKEN]
        yield trainer
