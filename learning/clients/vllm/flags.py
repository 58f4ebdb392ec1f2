"""What can be told from outside about how a model server was started."""

import re
import uuid
from contextlib import suppress

from learning.clients.inference import InferenceClient, InferenceError

ADAPTERS_AT_ONCE = 3
"""The champion, a challenger, and the policy that is being trained."""
MAX_LORAS_FLAG = f"--max-loras {ADAPTERS_AT_ONCE}"


async def missing_flags(client: InferenceClient) -> list[str]:
    """It changes nothing on the server."""
    missing = []
    metrics = await _metrics(client)
    if "vllm:" in metrics and "vllm:lora_requests_info" not in metrics:
        missing.append("--enable-lora")
    if (_slots_in(metrics) or ADAPTERS_AT_ONCE) < ADAPTERS_AT_ONCE:
        missing.append(MAX_LORAS_FLAG)
    unknown = f"absent-{uuid.uuid4().hex}"
    try:
        await client.unload_adapter(unknown)
    except InferenceError as error:
        # A server that has the route names the adapter that it lacks.
        if unknown not in str(error):
            missing.append("VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
    return missing


async def adapter_slots(client: InferenceClient, model: str) -> int:
    """Return vLLM's --max-loras, or its default where the metrics do not say."""
    if slots := _slots_in(await _metrics(client)):
        return slots
    # The metric appears with the server's first request.
    await client.complete({"model": model, "prompt": [1], "max_tokens": 1})
    return _slots_in(await _metrics(client)) or 1


async def _metrics(client: InferenceClient) -> str:
    with suppress(InferenceError):
        return await client.metrics()
    return ""


def _slots_in(metrics: str) -> int | None:
    return min(map(int, re.findall(r'max_lora="(\d+)"', metrics)), default=None)
