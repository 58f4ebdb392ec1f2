"""What the preflight reports."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    """How a check ended."""

    PASSED = "passed"
    WARNING = "warning"
    FAULT = "fault"
    """The server would not serve what is trained."""
    ABSENT = "absent"
    """No server for this model answered, so the rest was not checked."""


@dataclass(frozen=True)
class PreflightFinding:
    """The result of one check of one replica. In its text, "it" is that replica."""

    level: Level
    text: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}".strip()
