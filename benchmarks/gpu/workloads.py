"""The models' shapes and the steps' sizes. TRL's side imports this too, so it needs little."""

import random
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

_TINY_DIVISOR = 64
_QWEN3 = {
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
}
SHAPES: dict[str, dict[str, Any]] = {
    "qwen3-8b": _QWEN3 | {"hidden_size": 4096, "intermediate_size": 12_288},
    "qwen3-4b": _QWEN3
    | {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True},
    "qwen3-30b-a3b": _QWEN3
    | {
        "model_type": "qwen3_moe",
        "hidden_size": 2048,
        "num_hidden_layers": 48,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    },
    # The defaults of transformers' config are this model's.
    "qwen3.5-9b": {"model_type": "qwen3_5_text", "vocab_size": 248_320},
    "tiny": _QWEN3
    | {"vocab_size": 512, "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128},
}


@dataclass(frozen=True)
class Workload:
    """The size of one step, on a model of one of the `SHAPES`."""

    shape: str
    tasks: int
    rollouts: int
    """The rollouts of each task."""
    shared_tokens: int
    task_tokens: int
    """The prompt tokens that each task has after those that all share."""
    new_tokens: int
    rank: int
    is_sampled: bool = True
    """Otherwise the replies are random tokens, and only the update is timed."""
    gigabytes: float | None = None
    """The most that Tracewheel's allocator may take."""

    def tiny(self) -> "Workload":
        """Return the workload at a size that a CPU runs in seconds."""
        return replace(
            self,
            shape="tiny",
            shared_tokens=self.shared_tokens // _TINY_DIVISOR,
            task_tokens=max(self.task_tokens // _TINY_DIVISOR, 1),
            new_tokens=self.new_tokens // _TINY_DIVISOR,
        )

    def random_tokens(self, count: int, rng: random.Random) -> tuple[int, ...]:
        vocabulary = SHAPES[self.shape]["vocab_size"]
        return tuple(rng.choices(range(2, vocabulary), k=count))

    def prompts(self, step: int) -> list[tuple[int, ...]]:
        """Return one step's prompts, which are the same for both trainers."""
        rng = random.Random(step)
        shared = self.random_tokens(self.shared_tokens, rng)
        return [shared + self.random_tokens(self.task_tokens, rng) for _ in range(self.tasks)]


_STEP = Workload(
    "qwen3-8b", tasks=8, rollouts=8, shared_tokens=1536, task_tokens=512, new_tokens=256, rank=8
)
WORKLOADS = {
    # One gigabyte of the 60 is left for CUDA's context.
    "step": replace(_STEP, gigabytes=59),
    "long": Workload(
        "qwen3-4b",
        tasks=2,
        rollouts=1,
        shared_tokens=0,
        task_tokens=1,
        new_tokens=16_000,
        rank=16,
        is_sampled=False,
    ),
    "moe": replace(_STEP, shape="qwen3-30b-a3b"),
    "hybrid": replace(_STEP, shape="qwen3.5-9b"),
}


def random_model(shape: str) -> Any:
    """Build a model with random weights, on the GPU if there is one."""
    on_gpu = torch.cuda.is_available()
    torch.manual_seed(0)
    with torch.device("cuda" if on_gpu else "cpu"):
        config = AutoConfig.for_model(**SHAPES[shape])
        dtype = torch.bfloat16 if on_gpu else torch.float32
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def peak_gigabytes() -> float:
    """Return the most GPU memory that torch has reserved, or 0 with no GPU."""
    if not torch.cuda.is_available():
        return 0.0
    return torch.cuda.max_memory_reserved() / 1e9


def active_parameters(model: Any) -> float:
    """Count the layers' weights that one token meets."""
    config = model.config
    expert_share = getattr(config, "num_experts_per_tok", 1) / getattr(config, "num_experts", 1)
    total = 0.0
    for name, weight in model.get_decoder().layers.named_parameters():
        share = expert_share if ".experts." in name else 1
        total += share * weight.numel()
    return total
