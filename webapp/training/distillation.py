"""Distillation: which of a stronger model's replies the warm start imitates."""

from collections import defaultdict
from collections.abc import Sequence

from learning.datasets.dataset import Dataset
from learning.errors import UserError
from learning.rewards.grader import PASS_MARK, Grader
from learning.rewards.score import Score
from learning.types import Answer, SftExample, Task
from webapp.projects.models import Project

_GRADED_AT_ONCE = 200
_RECENT = 2000


def recent_models(project: Project) -> list[str]:
    models = project.traces.order_by("-pk").values_list("model", flat=True)[:_RECENT]
    return sorted(set(models) - {""})


def keep_passing_replies(dataset: Dataset, grader: Grader) -> None:
    """Remove the teacher's replies that fail the rubric, or on which it gives no verdict."""
    replies = dataset.teacher_replies
    verdicts = _verdicts(grader, replies)
    dataset.counts.unscored_teacher_replies = verdicts.count(None)
    dataset.teacher_replies = [own for own, passed in zip(replies, verdicts, strict=True) if passed]


def _verdicts(grader: Grader, replies: Sequence[SftExample]) -> list[bool | None]:
    """A turn that no term reads, such as a tool call, goes by the rest of its conversation."""
    scores: list[Score] = []
    for start in range(0, len(replies), _GRADED_AT_ONCE):
        answers = [
            Answer(Task(own.id, own.prompt, trace_id=own.trace_id), own.reply)
            for own in replies[start : start + _GRADED_AT_ONCE]
        ]
        scores += [grade.overall for grade in grader.grade(answers, ranked=False)]
        if down := next((score.error for score in scores[start:] if score.retryable), ""):
            raise UserError(f"The teacher's replies could not be scored. {down}")
    by_trace = defaultdict[str, list[bool]](list)
    for reply, score in zip(replies, scores, strict=True):
        if score.value is not None:
            by_trace[reply.trace_id].append(score.value >= PASS_MARK)

    def verdict(reply: SftExample, score: Score) -> bool | None:
        if score.value is not None:
            return score.value >= PASS_MARK
        others = by_trace[reply.trace_id]
        return all(others) if others and not score.error else None

    return [verdict(reply, score) for reply, score in zip(replies, scores, strict=True)]
