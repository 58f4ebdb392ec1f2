"""Asks a judge to propose terms, for a person to accept."""

from collections.abc import Sequence

from learning.clients.inference import InferenceError
from learning.rewards.judge_client import Judge, object_in, request_for
from learning.rewards.terms import LONGEST_NAME, JudgeTerm
from learning.rewards.truncation import as_shown, fitted
from learning.types import Message

_MOST_TERMS = 5


def draft_terms(judge: Judge, messages: Sequence[Message], notes: Sequence[str]) -> list[JudgeTerm]:
    """Return terms that would catch the failures in a conversation, or in reviewers' notes."""
    case = {
        "conversation": [as_shown(message) for message in messages],
        "reviewer_notes": list(notes),
    }
    case, _ = fitted(case, judge.max_characters)
    request = request_for("draft_prompt.txt", blanks={}, data=case, schema=None)

    [terms] = judge.ask([request], _parse_terms)
    if isinstance(terms, InferenceError):
        raise terms
    return terms


def _parse_terms(position: int, reply: str) -> list[JudgeTerm]:
    proposals = object_in(reply)["terms"]
    if not proposals:
        raise ValueError("The judge proposed no term.")

    return [
        JudgeTerm(name=proposal["name"][:LONGEST_NAME], criterion=proposal["criterion"])
        for proposal in proposals[:_MOST_TERMS]
    ]
