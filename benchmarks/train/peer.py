"""TRL's side. It runs in TRL's own environment, and takes a step for each line of input."""

import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from benchmarks.train.job import Job, report_ready, report_step
from benchmarks.train.trl_setup import StepSize, grpo_trainer


class _StepOnRequest(TrainerCallback):  # type: ignore[misc]
    """Waits for a line of input before each step, and times the step."""

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        report_ready()
        if not sys.stdin.readline():
            sys.exit()
        self._started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        report_step(time.perf_counter() - self._started)


def main() -> None:
    job = Job.read(sys.argv[1])
    tokenizer = AutoTokenizer.from_pretrained(job.model)
    for prompt in job.prompts:
        assert tokenizer.encode(prompt["text"]) == prompt["tokens"]

    defaults = {"bf16": False, "gradient_checkpointing": False, "learning_rate": job.learning_rate}
    settings: dict[str, Any] = defaults | job.trl_settings
    size = StepSize(
        tasks=job.tasks,
        group_size=job.group_size,
        new_tokens=job.new_tokens,
        micro_batch=settings.pop("micro_batch"),
    )
    with grpo_trainer(
        model=AutoModelForCausalLM.from_pretrained(job.model, dtype=job.dtype),
        tokenizer=tokenizer,
        prompts=[prompt["text"] for prompt in job.prompts],
        size=size,
        rank=job.rank,
        target_modules=job.target_modules,
        timer=_StepOnRequest(),
        settings=settings,
    ) as trainer:
        for weight in trainer.model.parameters():
            # As on our side: weights mapped from their file are misaligned, and so slower.
            weight.data = weight.data.clone()
        trainer.train()


if __name__ == "__main__":
    main()
