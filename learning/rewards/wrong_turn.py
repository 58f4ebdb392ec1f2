"""Asks a judge for the first wrong turn of a failed conversation, in one call for each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from learning.clients.inference import InferenceError
from learning.rewards.judge_client import (
    Judge,
    build_request,
    choice_in,
    choice_schema,
)
from learning.rewards.judge_replies import parse_json_object
from learning.rewards.truncation import shorten_to_fit, simplify_message, with_notice
from learning.types import Conversation

_CANNOT_TELL = "none"
_LONGEST_REASON = 1000


@dataclass(frozen=True)
class FailureCase:
    """A conversation that was flagged bad, with its reviewers' notes."""

    conversation: Conversation
    suspects: Sequence[int]
    """The turns that the judge may choose from."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class JudgedTurn:
    """The turn that the judge takes for the first wrong one."""

    turn: int | None
    """It is None where the judge cannot tell."""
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

    def parse(position: int, reply: str) -> JudgedTurn:
        question = questions[position]
        verdict = parse_json_object(reply)
        choice = choice_in(verdict).removeprefix("reply ")
        reason = str(verdict.get("reason") or "")[:_LONGEST_REASON]
        return JudgedTurn(
            turn=question.turns[choice],
            reason=with_notice(reason, is_shortened=question.is_shortened),
        )

    return judge.ask([question.request for question in questions], parse)


def _question(case: FailureCase, max_characters: int) -> _Question:
    # Replies are numbered as on the conversation's page, so that a reason can name one.
    reply_numbers = {turn: number for number, turn in enumerate(case.conversation.turns, 1)}
    messages = []
    for position, message in enumerate(case.conversation.messages):
        if position in reply_numbers:
            messages.append({"reply": reply_numbers[position]} | simplify_message(message))
        else:
            messages.append(simplify_message(message))

    data: dict[str, Any] = {"conversation": messages}
    if case.notes:
        data["reviewer_notes"] = list(case.notes)
    data, is_shortened = shorten_to_fit(data, max_characters)

    # The judge may not choose a reply that was left out.
    visible_numbers = {message.get("reply") for message in data["conversation"]}
    turns: dict[str, int | None] = {}
    for turn in case.suspects:
        number = reply_numbers[turn]
        if number in visible_numbers:
            turns[str(number)] = turn
    turns[_CANNOT_TELL] = None

    choices = list(turns)
    blanks = {"choices": json.dumps(choices)}
    request = build_request("wrong_turn_prompt.txt", blanks, data, choice_schema(choices))
    return _Question(request, turns, is_shortened)
