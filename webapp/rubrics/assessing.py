"""Scores what production answered, turn by turn, without looking at its labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from learning.datasets.task_ids import prompt_ids
from learning.rewards.grader import Grade, Grader
from learning.rewards.score import PASS_MARK, Score
from learning.types import Answer, Prompt, Task
from webapp.traces.models import Trace


@dataclass(frozen=True)
class Assessment:
    """A verdict on a whole conversation."""

    score: Score
    """The value of the worst turn, with the reason of the first wrong one."""
    first_wrong: int | None = None


def recorded_answers(trace: Trace) -> dict[int, Answer]:
    """Return each reply that the trace recorded, by its turn, as an answer to a bare task."""
    conversation = trace.conversation
    answers = {}
    for turn, task_id in prompt_ids(trace.messages).items():
        prompt = Prompt(conversation, turn)
        task = Task(task_id, prompt, trace_id=trace.external_id)
        answers[turn] = Answer(task, task.recorded_reply)
    return answers


def grade_turns(grader: Grader, traces: Sequence[dict[int, Answer]]) -> list[dict[int, Grade]]:
    """Grade the answers of several traces in one batch, and return each trace's grades by turn."""
    all_answers: list[Answer] = []
    for answers in traces:
        all_answers.extend(answers.values())
    grades = iter(grader.grade(all_answers, ranked=False))

    grades_by_trace = []
    for answers in traces:
        grades_by_trace.append({turn: next(grades) for turn in answers})
    return grades_by_trace


def assess_turns(scores: Iterable[tuple[int, Score]]) -> Assessment:
    """Combine the scores of a conversation's turns, which come in order.

    A failure to score is an error, unless an earlier turn is wrong anyway.
    """
    values = []
    first_wrong = None
    reason = ""
    for turn, score in scores:
        if score.error and first_wrong is None:
            return Assessment(score)
        if score.value is None:
            continue

        values.append(score.value)
        if first_wrong is None and score.value < PASS_MARK:
            first_wrong = turn
            reason = score.reason

    worst = Score(min(values, default=None), reason)
    return Assessment(worst, first_wrong)
