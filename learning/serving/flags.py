"""What can be told from outside about how a model server was started."""

import re
import uuid
from contextlib import suppress

from learning.serving.client import InferenceClient, InferenceError

_ADAPTERS_AT_ONCE = 3


async def missing_flags(client: InferenceClient) -> list[str]:
    """It changes nothing on the server."""
    missing, metrics, unknown = [], "", f"absent-{uuid.uuid4().hex}"
    with suppress(InferenceError):
        metrics = await client.metrics()
    if "vllm:" in metrics and "vllm:lora_requests_info" not in metrics:
        missing.append("--enable-lora")
    if any(int(it) < _ADAPTERS_AT_ONCE for it in re.findall(r'max_lora="(\d+)"', metrics)):
        missing.append(f"--max-loras {_ADAPTERS_AT_ONCE}")
    try:
        await client.unload_adapter(unknown)
    except InferenceError as error:
        # A server that has the route names the adapter that it lacks.
        if unknown not in str(error):
            missing.append("VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
    return missing
