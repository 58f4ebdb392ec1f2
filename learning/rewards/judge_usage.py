"""Counts a judge's calls, and the tokens that its provider reports for them."""

from dataclasses import dataclass
from typing import Any, Self

_IMPLAUSIBLE_TOKENS = 10**9


@dataclass
class Usage:
    """What some calls to a judge took."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """The prompt tokens that the provider read from its prefix cache."""

    @classmethod
    def of_response(cls, response: dict[str, Any]) -> Self:
        """Read the usage that one chat response reports."""
        usage = response.get("usage")
        details = usage.get("prompt_tokens_details") if isinstance(usage, dict) else None
        # DeepSeek has its own name for the cached tokens.
        cached = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
        return cls(
            calls=1,
            prompt_tokens=_count(usage, "prompt_tokens"),
            completion_tokens=_count(usage, "completion_tokens"),
            cached_tokens=cached,
        )

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def add(self, other: "Usage") -> None:
        """Add the other's counts to these."""
        self.calls += other.calls
        self.prompt_tokens += other.prompt_tokens
        self.completion_tokens += other.completion_tokens
        self.cached_tokens += other.cached_tokens


def _count(counts: object, name: str) -> int:
    """Return one count. It comes from another server, so a malformed one is taken as 0."""
    count = counts.get(name) if isinstance(counts, dict) else None
    if isinstance(count, int) and 0 < count < _IMPLAUSIBLE_TOKENS:
        return count
    return 0
