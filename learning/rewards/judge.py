"""An LLM answers one plain-language criterion. A failure is an error, never a zero."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from learning.rewards.judge_client import Judge, object_in, request_for
from learning.rewards.score import Score
from learning.rewards.terms import JudgeTerm
from learning.rewards.truncation import SHORTENED, as_shown, fitted, transcript
from learning.types import Answer, Message, Task

_MESSAGES_AFTER_A_SUSPECT = 6


def score_judged(judge: Judge, term: JudgeTerm, answers: Sequence[Answer]) -> list[Score]:
    cases = [
        fitted(case_of(answer.task) | {"reply": as_judged(answer)}, judge.max_characters)
        for answer in answers
    ]

    def read(position: int, reply: str) -> Score:
        score = read_verdict(term, reply)
        return replace(score, reason=f"{SHORTENED} {score.reason}") if cases[position][1] else score

    results = judge.ask([judge_request(term, case) for case, _ in cases], read)
    return [
        result
        if isinstance(result, Score)
        else Score(error=str(result), retryable=result.transient)
        for result in results
    ]


def as_judged(answer: Answer) -> str:
    """Return the reply as a judge reads it. Of an episode, that is all that the assistant did."""
    if answer.trajectory:
        return transcript(answer.trajectory.ending_in(answer.reply.content))
    return answer.reply.text


def case_of(task: Task) -> dict[str, Any]:
    reference = task.reference
    went_on = _failed_attempt(task) if reference.failed else []
    labels = {
        "good_reply": reference.text,
        "bad_replies": [reply.text for reply in reference.bad_replies],
        "failed_attempt": [as_shown(message) for message in went_on],
        "reviewer_notes": list(reference.notes),
    }
    conversation = [as_shown(message) for message in task.prompt.messages]
    return {"conversation": conversation} | {name: it for name, it in labels.items() if it}


def _failed_attempt(task: Task) -> list[Message]:
    """Return how production went on. An episode's mistake may lie in any of its turns."""
    length = _MESSAGES_AFTER_A_SUSPECT
    if task.last_turn is not None:
        length = max(length, task.last_turn + 1 - task.prompt.turn)
    return task.prompt.continuation[:length]


def judge_request(term: JudgeTerm, case: dict[str, Any]) -> dict[str, Any]:
    examples = [example.model_dump(exclude={"trace_id"}) for example in term.examples or []]
    choice = {"type": "string", "enum": term.choices}
    schema = {
        "type": "object",
        "properties": {"reason": {"type": "string"}, "choice": choice},
        "required": ["choice"],
    }
    blanks = {"criterion": term.criterion, "choices": json.dumps(term.choices)}
    data = {"examples": examples} | case if examples else case
    return request_for("judge_prompt.txt", blanks, data, schema)


def read_verdict(term: JudgeTerm, reply: str) -> Score:
    """Raises where the reply holds none of the choices."""
    verdict = object_in(reply)
    choices = [choice.casefold() for choice in term.choices]
    rank = choices.index(str(verdict["choice"]).strip().casefold())
    return Score(rank / (len(choices) - 1), reason=str(verdict.get("reason", "")))
