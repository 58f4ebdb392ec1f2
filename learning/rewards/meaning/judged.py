"""Asks a judge whether free text means what its reference means."""

from collections.abc import Sequence
from typing import Any

from learning.rewards.judge_client import Judge, object_in, request_for
from learning.rewards.meaning.comparison import ReplyAndReference
from learning.rewards.score import Score
from learning.rewards.truncation import SHORTENED, as_shown, fitted

_VALUES = {"different": 0.0, "partial": 0.25, "same": 1.0}
_SCHEMA = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "choice": {"type": "string", "enum": list(_VALUES)},
    },
    "required": ["choice"],
}


def score_by_judge(comparisons: Sequence[ReplyAndReference], judge: Judge) -> list[Score]:
    """A judge that fails gives an error, never a zero."""
    requests = []
    notices = []
    for comparison in comparisons:
        case, is_shortened = fitted(_case_of(comparison), judge.max_characters)
        requests.append(request_for("judge_prompt.txt", {}, case, _SCHEMA, __package__))
        notices.append(SHORTENED if is_shortened else "")

    def read(position: int, answer: str) -> Score:
        verdict = object_in(answer)
        choice = str(verdict["choice"]).strip().casefold()
        reason = verdict.get("reason") or f'The judge chose "{choice}".'
        return Score(_VALUES[choice], f"{notices[position]} {reason}".strip())

    return [
        result
        if isinstance(result, Score)
        else Score(error=str(result), retryable=result.transient)
        for result in judge.ask(requests, read)
    ]


def _case_of(comparison: ReplyAndReference) -> dict[str, Any]:
    return {
        "conversation": [as_shown(message) for message in comparison.prompt.messages],
        "reference": comparison.reference.content,
        "reply": comparison.reply.content,
    }
