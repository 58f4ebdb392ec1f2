"""Reads how likely an adapter found its own reply, which the review queue goes by."""

import math
from typing import Any

from webapp.gateway.calls import GatewayCall


def can_ask_for_logprobs(call: GatewayCall, request: dict[str, Any]) -> bool:
    """Say whether the gateway may add `logprobs` to a request that does not have it.

    Only an adapter is sure to be on a server that takes it. A provider may refuse the request.
    """
    has_one_choice = request.get("n") in (None, 1)
    caller_asked = request.get("logprobs") or request.get("top_logprobs")
    return bool(call.served.adapter) and has_one_choice and not caller_asked


def reply_logprob(reply: dict[str, Any]) -> float | None:
    """Return the log-probability of a completion's first choice, or None if it has none."""
    try:
        tokens = reply["choices"][0]["logprobs"]["content"]
        total = math.fsum(token["logprob"] for token in tokens)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    return total if tokens and math.isfinite(total) else None


def remove_logprobs(reply: dict[str, Any]) -> None:
    """Leave a completion as it would be if its request had not asked for log-probabilities."""
    for choice in reply.get("choices") or []:
        if isinstance(choice, dict) and "logprobs" in choice:
            choice["logprobs"] = None
