"""Limits that the backends share with the web process, which imports no torch."""

SMALLEST_BUDGET = 16
"""The fewest tokens in a gradient pass."""
CPU_BUDGET = 1024
"""The default on a CPU, whose caches a larger pass would leave."""
MIN_GPU_BUDGET = 2048
"""The least default on a GPU. Where it does not fit, layers are checkpointed to reach it."""
FOUR_BIT_ROUNDING = 0.7
"""In nats: how much further from the server a trainer may be that holds its base in four bits."""
MAX_RANK = 256
"""The highest LoRA rank that is trained or imported."""

_MAX_LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)


def max_lora_rank_for(rank: int) -> int:
    """Return the value of vLLM's --max-lora-rank that admits this rank. It takes only a few."""
    for allowed in _MAX_LORA_RANKS:
        if allowed >= rank:
            return allowed
    return rank
