"""A judge proposes terms, for a person to accept."""

from collections.abc import Sequence

from learning.clients.inference import InferenceError
from learning.rewards.judge_client import Judge, object_in, request_for
from learning.rewards.terms import JudgeTerm
from learning.rewards.truncation import as_shown, fitted
from learning.types import Message


def draft_terms(judge: Judge, messages: Sequence[Message], notes: Sequence[str]) -> list[JudgeTerm]:
    def read(_: int, reply: str) -> list[JudgeTerm]:
        first, *rest = object_in(reply)["terms"]
        return [
            JudgeTerm(name=it["name"][:60], criterion=it["criterion"]) for it in [first, *rest][:5]
        ]

    case = {"conversation": [*map(as_shown, messages)], "reviewer_notes": list(notes)}
    request = request_for("draft_prompt.txt", {}, fitted(case, judge.max_characters)[0], None)
    [terms] = judge.ask([request], read)
    if isinstance(terms, InferenceError):
        raise terms
    return terms
