"""Best-of-n and majority voting: several samples are drawn, and one of them is the reply."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from learning.types import text_of
from learning.types.tool_calls import calls_in

VETOED = -1.0
"""The score of a sample that the rubric vetoes."""
SampledCall = tuple[dict[str, Any], dict[str, Any]]
"""A chat request, and its reply with every sample."""


class Selection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    method: Literal["majority", "best"] = Field(description="The commonest, or best by the rubric.")
    samples: int = Field(8, ge=2, le=64)
    temperature: float = Field(1.0, gt=0, le=2)

    def __str__(self) -> str:
        return f"{self.method} of {self.samples}"


class _Ranking(NamedTuple):
    """What samples are compared by, the most important first. More is better."""

    is_allowed: bool
    is_complete: bool
    score: float
    votes: int
    same_wording: int


def with_one_choice(reply: dict[str, Any], scores: Sequence[float | None] = ()) -> dict[str, Any]:
    """Return the chat completion with only the best of its choices.

    A vetoed choice ranks last, and then one that was cut off. Votes break ties between scores.
    They also decide where some sample has no score, as a tool call or a failed judge leaves it.
    """
    choices = reply["choices"]
    meanings = [_meaning(choice["message"]) for choice in choices]
    wordings = [text_of(choice["message"]) for choice in choices]
    votes = Counter(meanings)
    wording_counts = Counter(wordings)
    all_scored = None not in scores

    rankings = []
    for position, choice in enumerate(choices):
        score = scores[position] if scores else None
        ranking = _Ranking(
            is_allowed=score != VETOED,
            is_complete=choice.get("finish_reason") != "length",
            score=score if all_scored and score else 0,
            votes=votes[meanings[position]],
            same_wording=wording_counts[wordings[position]],
        )
        rankings.append(ranking)

    best = choices[rankings.index(max(rankings))]
    return reply | {"choices": [best | {"index": 0}]}


def _meaning(message: Any) -> tuple[str, ...]:
    """Return what a reply votes for: its tool calls, or else its words, whatever their case."""
    calls = sorted(call.key for call in calls_in([message]))
    if calls:
        return tuple(calls)
    text = text_of(message).casefold().rstrip(" .\n")
    return tuple(text.split())
