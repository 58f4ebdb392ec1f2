"""Works out, from outside, which flags a model server was started with.

The scheduling policy cannot be told. vLLM accepts a request's priority whether or not it schedules
by priority, and shows its configuration only in development mode.
"""

import re
import uuid

from learning.clients.inference import InferenceClient, InferenceError

ADAPTERS_AT_ONCE = 3
"""One slot each for the champion, a challenger, and the policy that is being trained."""
MAX_LORAS_FLAG = f"--max-loras {ADAPTERS_AT_ONCE}"
RUNTIME_LORA_VARIABLE = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"


async def missing_flags(client: InferenceClient) -> list[str]:
    """Return what the server lacks for serving adapters. This changes nothing on the server."""
    missing = []
    metrics = await _read_metrics(client)
    if "vllm:" in metrics and "vllm:lora_requests_info" not in metrics:
        missing.append("--enable-lora")

    slots = _slots_in(metrics)
    if slots and slots < ADAPTERS_AT_ONCE:
        missing.append(MAX_LORAS_FLAG)

    if not await _has_adapter_routes(client):
        missing.append(RUNTIME_LORA_VARIABLE)
    return missing


async def _has_adapter_routes(client: InferenceClient) -> bool:
    unknown_name = f"absent-{uuid.uuid4().hex}"
    try:
        await client.unload_adapter(unknown_name)
    except InferenceError as error:
        # A server that has the route names the adapter that it lacks.
        return unknown_name in str(error)
    return True


async def adapter_slots(client: InferenceClient, model: str) -> int:
    """Return vLLM's --max-loras, or its default where the metrics do not say."""
    if slots := _slots_in(await _read_metrics(client)):
        return slots

    # The metric appears with the server's first request.
    await client.complete({"model": model, "prompt": [1], "max_tokens": 1})
    return _slots_in(await _read_metrics(client)) or 1


async def _read_metrics(client: InferenceClient) -> str:
    try:
        return await client.metrics()
    except InferenceError:
        return ""


def _slots_in(metrics: str) -> int | None:
    counts = re.findall(r'max_lora="(\d+)"', metrics)
    return min((int(count) for count in counts), default=None)
