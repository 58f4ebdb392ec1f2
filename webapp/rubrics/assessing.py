"""Scores what production answered, turn by turn, knowing nothing of its labels."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from learning.rewards.rubric import PASS_MARK, Grade, Grader
from learning.rewards.score import Answer, Score
from learning.rewards.shortening import as_shown
from learning.types import Conversation, Message, Task, text_of
from webapp.traces.labelled_tasks import bare_tasks
from webapp.traces.models import Trace


@dataclass(frozen=True)
class Verdict:
    score: Score
    """That of the worst turn, with the first wrong turn's reason."""
    first_wrong: int | None = None


def as_reply(message: Message) -> tuple[str, bool]:
    """As a term reads it, and whether it holds tool calls."""
    calls, reply = as_shown(message).get("tool_calls"), text_of(message)
    if calls:
        reply = f"{reply}\nTool calls: {json.dumps(calls, ensure_ascii=False)}".strip()
    return reply, bool(calls)


def answers_in(trace: Trace) -> dict[int, Answer]:
    answers = {}
    for turn, bare in bare_tasks(trace):
        prompt = Conversation(trace.messages[:turn], trace.tools)
        reply, calls = as_reply(trace.messages[turn])
        task = Task(bare.id, prompt, trace_id=trace.external_id, calls_tools=calls)
        answers[turn] = (task, reply)
    return answers


def grade_turns(grader: Grader, traces: Sequence[dict[int, Answer]]) -> list[dict[int, Grade]]:
    grades = iter(grader.grade([it for turns in traces for it in turns.values()], ranked=False))
    return [{turn: next(grades) for turn in turns} for turns in traces]


def verdict_on(scores: Iterable[tuple[int, Score]]) -> Verdict:
    """A failure to score is an error, unless an earlier turn is wrong anyway."""
    known, wrong = [], None
    for turn, score in scores:
        if score.error and wrong is None:
            return Verdict(score)
        if score.value is not None:
            known.append(score.value)
            wrong = wrong or ((turn, score.reason) if score.value < PASS_MARK else None)
    worst = Score(min(known, default=None), wrong[1] if wrong else "")
    return Verdict(worst, wrong[0] if wrong else None)
