"""TRL's side. It runs in TRL's own environment, and takes a step for each line of input."""

import json
import random
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer


class Turns(TrainerCallback):  # type: ignore[misc]
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        print("ready", flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self._started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self._started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print("figures", json.dumps({"seconds": seconds, "gigabytes": peak}), flush=True)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    rng = random.Random(0)
    rollouts = job["tasks"] * job["group"]
    tuned = dict(job["trl"])
    micro_batch = tuned.pop("micro_batch")
    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    assert all(tokenizer.encode(prompt["text"]) == prompt["tokens"] for prompt in job["prompts"])

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        assert {len(ids) for ids in completion_ids} == {job["new_tokens"]}
        return [rng.random() for _ in completion_ids]

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            use_cpu=not torch.cuda.is_available(),
            bf16=False,
            gradient_checkpointing=False,
            beta=0.0,
            num_generations=job["group"],
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=rollouts // micro_batch,
            max_completion_length=job["new_tokens"],
            generation_kwargs={"eos_token_id": -1},
            max_steps=len(job["prompts"]) // job["tasks"],
            learning_rate=job["rate"],
            shuffle_dataset=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **tuned,
        )
        trainer = GRPOTrainer(
            AutoModelForCausalLM.from_pretrained(job["model"], dtype=job["dtype"]),
            reward,
            config,
            Dataset.from_list([{"prompt": prompt["text"]} for prompt in job["prompts"]]),
            processing_class=tokenizer,
            callbacks=[Turns()],
            peft_config=LoraConfig(r=8, lora_alpha=16, target_modules=job["targets"]),
        )
        # Forces the replies' length, as on our side.
        trainer.eos_token_ids = [-1]
        for weight in trainer.model.parameters():
            # As on our side: weights mapped from their file are misaligned, and so slower.
            weight.data = weight.data.clone()
        trainer.train()


if __name__ == "__main__":
    main()
