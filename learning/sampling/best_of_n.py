"""More compute at answer time: several samples, of which one is the reply."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from learning.types import text_of
from learning.types.tool_calls import calls_in

VETOED = -1.0
Sampling = tuple[dict[str, Any], dict[str, Any]]
"""A chat request, and its reply with every sample."""


class Selection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    method: Literal["majority", "best"] = Field(description="The commonest, or best by the rubric.")
    samples: int = Field(8, ge=2, le=64)
    temperature: float = Field(1.0, gt=0, le=2)

    def __str__(self) -> str:
        return f"{'majority' if self.method == 'majority' else 'best'} of {self.samples}"


def _meaning(choice: dict[str, Any]) -> tuple[str, ...]:
    """Replies that differ only in case and spacing vote together, as do equal calls."""
    calls = sorted(call.key for call in calls_in([choice["message"]]))
    return tuple(calls or text_of(choice["message"]).casefold().rstrip(" .\n").split())


def with_one_choice(reply: dict[str, Any], scores: Sequence[float | None] = ()) -> dict[str, Any]:
    """A vetoed reply ranks last, and then one cut off. Votes break ties.

    They also decide where some sample has no score, as a tool call or a failed judge leaves it.
    """
    choices = reply["choices"]
    votes = Counter(map(_meaning, choices))
    wordings = Counter(text_of(choice["message"]) for choice in choices)

    def standing(position: int) -> tuple[float, ...]:
        choice = choices[position]
        score = scores[position] if scores else None
        whole = choice.get("finish_reason") != "length"
        support = votes[_meaning(choice)], wordings[text_of(choice["message"])]
        return score != VETOED, whole, 0 if None in scores else score or 0, *support

    return reply | {"choices": [choices[max(range(len(choices)), key=standing)] | {"index": 0}]}
