from dataclasses import dataclass

from learning.conversation import Task

Answer = tuple[Task, str]


@dataclass(frozen=True)
class Score:
    """One term's verdict. It has no value where the term does not apply, or failed."""

    value: float | None = None
    reason: str = ""
    error: str = ""
