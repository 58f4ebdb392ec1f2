"""What a rule makes of a trace, and the protocol of the two kinds of rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from learning.rewards.score import Score
from webapp.traces.models import Trace, Verdict


@dataclass(frozen=True)
class Flag:
    """A label that a rule gives, on a turn or on the whole conversation."""

    verdict: Verdict
    turn: int | None
    note: str
    reason: str = ""


@dataclass(frozen=True)
class Outcome:
    """A rule's result for one trace."""

    score: Score
    """It has no value where the trace does not count towards the pass rate."""
    flags: list[Flag] = field(default_factory=list)
    applied_terms: frozenset[str] = frozenset()
    """The names of the rubric's terms that scored any of the trace's replies."""


class Scorer(Protocol):
    """Judges traces for one rule."""

    def score(self, traces: Sequence[Trace]) -> list[Outcome]:
        """Return the outcome of each trace."""

    def judge_is_up(self) -> bool:
        """Say whether a trivial question gets an answer. It is unique, so no cache gives one."""
