"""Asks a judge to propose terms, for a person to accept."""

from collections.abc import Sequence

from learning.clients.inference import InferenceError
from learning.rewards.judge_client import Judge, build_request
from learning.rewards.judge_replies import parse_json_object
from learning.rewards.terms import LONGEST_NAME, JudgeTerm
from learning.rewards.truncation import shorten_to_fit, simplify_message
from learning.types import Message

_MOST_TERMS = 5


def draft_terms(judge: Judge, messages: Sequence[Message], notes: Sequence[str]) -> list[JudgeTerm]:
    """Return terms that would catch the failures in a conversation, or in reviewers' notes."""
    case = {
        "conversation": [simplify_message(message) for message in messages],
        "reviewer_notes": list(notes),
    }
    case, _ = shorten_to_fit(case, judge.max_characters)
    request = build_request("draft_prompt.txt", blanks={}, data=case, schema=None)

    [terms] = judge.ask([request], _parse_terms)
    if isinstance(terms, InferenceError):
        raise terms
    return terms


def _parse_terms(position: int, reply: str) -> list[JudgeTerm]:
    proposals = parse_json_object(reply)["terms"]
    if not proposals:
        raise ValueError("The judge proposed no term.")

    return [
        JudgeTerm(name=proposal["name"][:LONGEST_NAME], criterion=proposal["criterion"])
        for proposal in proposals[:_MOST_TERMS]
    ]
