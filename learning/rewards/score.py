from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """One term's verdict. It has no value where the term does not apply, or failed."""

    value: float | None = None
    reason: str = ""
    error: str = ""
    retryable: bool = False
    """Whether the error is one that a later try may not meet, such as a busy judge."""
