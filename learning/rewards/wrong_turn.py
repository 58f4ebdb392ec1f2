"""Asks a judge for the first wrong turn of a failed conversation, in one call for each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from learning.clients.inference import InferenceError
from learning.rewards.judge_client import Judge, object_in, request_for
from learning.rewards.truncation import SHORTENED, as_shown, fitted
from learning.types import Conversation

_CANNOT_TELL = "none"
_LONGEST_REASON = 1000


@dataclass(frozen=True)
class FailureCase:
    conversation: Conversation
    suspects: Sequence[int]
    """The turns that the judge may choose from."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class JudgedTurn:
    turn: int | None
    """None where the judge cannot tell."""
    reason: str


@dataclass(frozen=True)
class _Question:
    request: dict[str, Any]
    turns: dict[str, int | None]
    """The turn that each choice stands for."""
    is_shortened: bool


def judge_first_wrong_turns(
    judge: Judge, cases: Sequence[FailureCase]
) -> list[JudgedTurn | InferenceError]:
    """Return the judge's answer to each case. One that names no suspect turn is an error."""
    questions = [_question(case, judge.max_characters) for case in cases]

    def read(position: int, reply: str) -> JudgedTurn:
        question = questions[position]
        answer = object_in(reply)
        choice = str(answer["choice"]).strip().casefold().removeprefix("reply ")
        reason = str(answer.get("reason") or "")[:_LONGEST_REASON]
        notice = SHORTENED if question.is_shortened else ""
        return JudgedTurn(question.turns[choice], f"{notice} {reason}".strip())

    return judge.ask([question.request for question in questions], read)


def _question(case: FailureCase, max_characters: int) -> _Question:
    # Replies are numbered as on the conversation's page, so that a reason can name one.
    numbers = {turn: number for number, turn in enumerate(case.conversation.turns, 1)}
    messages = [
        ({"reply": numbers[position]} if position in numbers else {}) | as_shown(message)
        for position, message in enumerate(case.conversation.messages)
    ]
    notes = {"reviewer_notes": list(case.notes)} if case.notes else {}
    data, is_shortened = fitted({"conversation": messages} | notes, max_characters)

    shown = {message.get("reply") for message in data["conversation"]}
    turns: dict[str, int | None] = {
        str(numbers[turn]): turn for turn in case.suspects if numbers[turn] in shown
    }
    turns[_CANNOT_TELL] = None
    choices = list(turns)
    schema = {
        "type": "object",
        "properties": {"reason": {"type": "string"}, "choice": {"type": "string", "enum": choices}},
        "required": ["choice"],
    }
    request = request_for("wrong_turn_prompt.txt", {"choices": json.dumps(choices)}, data, schema)
    return _Question(request, turns, is_shortened)
