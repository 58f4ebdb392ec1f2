"""What the selection is given, and what it returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RecordedReply:
    """A reply in the traffic, with what its labels say so far."""

    query: str
    text: str
    model: str = ""
    logprob: float | None = None
    """The log-probability that its model gave it. A closed model's traces have none."""
    reference: str | None = None
    """The right answer: a correction, or the reply itself if that was flagged good."""
    is_bad: bool = False

    @property
    def is_labelled(self) -> bool:
        return self.is_bad or self.reference is not None


@dataclass(frozen=True)
class Ranking:
    """Which replies to label next, by their positions, with the best first."""

    with_corrections: list[int]
    """The order for a reviewer who corrects wrong replies."""
    flags_only: list[int]
    """The order for one who only says good or bad."""
    probably_right: list[int]
    """The unlabelled replies that a flag would probably turn into examples."""
