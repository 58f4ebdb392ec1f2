"""Tells from a choice of a chat completion how its reply ended. Providers have several names."""

from typing import Any

_FAILED = ("abort", "aborted", "cancelled", "failed", "insufficient_system_resource")
_OUT_OF_TOKENS = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FILTERED = (
    *("content_filter", "content-filter", "content_filtered", "guardrail_intervened", "refusal"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
)


def finish_reason_of(choice: dict[str, Any]) -> str:
    """Return the finish reason in lower case, or an empty string if there is none."""
    return str(choice.get("finish_reason") or "").lower()


def has_failed(choice: dict[str, Any]) -> bool:
    """Tell whether the provider broke the reply off, though it answered with a 200."""
    reason = finish_reason_of(choice)
    return bool(choice.get("error")) or "error" in reason or reason in _FAILED


def ran_out_of_tokens(choice: dict[str, Any]) -> bool:
    """Tell whether the reply was cut off by a limit on its tokens."""
    return finish_reason_of(choice) in _OUT_OF_TOKENS


def is_filter(finish_reason: object) -> bool:
    """Tell whether a finish reason says that the provider's content filter stopped the reply."""
    return isinstance(finish_reason, str) and finish_reason.lower() in _FILTERED
