"""Tells from a server's own words why it did not load an adapter."""

import re

from learning.limits import max_lora_rank_for


def loading_remedy(status: int, message: str, name: str, path: str) -> str:
    """Return what to do about a refused adapter, or an empty string if the cause is not known."""
    if rank_error := re.search(r"rank (\d+) is greater than max_lora_rank", message):
        rank = int(rank_error[1])
        return f"Restart vLLM with --max-lora-rank {max_lora_rank_for(rank)}."

    if "expected target modules" in message:
        return (
            "The adapter changes layers to which this server applies no LoRA. Check that it "
            "serves the same base model, or train a new adapter from the base."
        )

    # A 404 that does not name the adapter is about the route.
    files_not_found = status == 404 and name in message
    if files_not_found or "Permission denied" in message:
        return (
            f"It was looked for at {path}. Let the server's user read that folder, or set where "
            "the replica sees the adapters, under Deployments."
        )

    if status in (404, 405):
        return "Restart vLLM with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1."
    return ""
