"""Reads the `scores` of a record, of which a sender may give some as text, or as null."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass
class SentScores:
    """A record's `scores`, sorted by whether each is a number."""

    numbers: dict[str, int | float] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)
    """The values that go into the metadata, such as words."""
    warnings: list[str] = field(default_factory=list)


def read_scores(scores: dict[str, Any]) -> SentScores:
    """Keep each score that is a number or spells one, and say what became of the rest."""
    sent = SentScores()
    for name, value in scores.items():
        number = _number_in(value)
        if value is None or (isinstance(number, float) and not math.isfinite(number)):
            sent.warnings.append("A score that is null, NaN or infinite was left out.")
        elif number is None:
            sent.others[name] = value
            sent.warnings.append("A score that is not a number is kept in the metadata.")
        else:
            sent.numbers[name] = number
    return sent


def _number_in(value: Any) -> int | float | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str):
        return None
    try:
        return float(value)
    except ValueError:
        return None
