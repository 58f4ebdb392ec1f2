"""Scores what production answered, turn by turn, knowing nothing of its labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from learning.datasets.task_ids import prompt_ids
from learning.rewards.grader import PASS_MARK, Grade, Grader
from learning.rewards.score import Score
from learning.types import Answer, Prompt, Task
from webapp.traces.models import Trace


@dataclass(frozen=True)
class Assessment:
    score: Score
    """That of the worst turn, with the first wrong turn's reason."""
    first_wrong: int | None = None


def answers_in(trace: Trace) -> dict[int, Answer]:
    conversation = trace.conversation
    answers = {}
    for turn, task_id in prompt_ids(trace.messages).items():
        task = Task(task_id, Prompt(conversation, turn), trace_id=trace.external_id)
        answers[turn] = Answer(task, task.recorded_reply)
    return answers


def grade_turns(grader: Grader, traces: Sequence[dict[int, Answer]]) -> list[dict[int, Grade]]:
    grades = iter(grader.grade([it for turns in traces for it in turns.values()], ranked=False))
    return [{turn: next(grades) for turn in turns} for turns in traces]


def verdict_on(scores: Iterable[tuple[int, Score]]) -> Assessment:
    """A failure to score is an error, unless an earlier turn is wrong anyway."""
    known = []
    wrong = None
    for turn, score in scores:
        if score.error and wrong is None:
            return Assessment(score)
        if score.value is not None:
            known.append(score.value)
            wrong = wrong or ((turn, score.reason) if score.value < PASS_MARK else None)
    worst = Score(min(known, default=None), wrong[1] if wrong else "")
    return Assessment(worst, wrong[0] if wrong else None)
