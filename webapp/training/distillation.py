"""Distillation: which of a stronger model's replies the warm start imitates."""

from collections import defaultdict
from collections.abc import Sequence

from learning.datasets.dataset import Dataset
from learning.errors import UserError
from learning.rewards.grader import Grader
from learning.rewards.score import PASS_MARK, Score
from learning.types import Answer, SftExample, Task
from webapp.projects.models import Project

_GRADED_AT_ONCE = 200
_RECENT_TRACES = 2000


def recent_models(project: Project) -> list[str]:
    """Return the models that the latest traces name, which the form offers as teachers."""
    latest_traces = project.traces.order_by("-pk")[:_RECENT_TRACES]
    models = set(latest_traces.values_list("model", flat=True))
    models.discard("")
    return sorted(models)


def keep_passing_replies(dataset: Dataset, grader: Grader) -> None:
    """Remove the teacher's replies that fail the rubric, or on which it gives no verdict."""
    examples = dataset.teacher_replies
    scores = _scores(grader, examples)
    verdicts = _verdicts(examples, scores)

    dataset.counts.unscored_teacher_replies = verdicts.count(None)
    dataset.teacher_replies = [
        example for example, passed in zip(examples, verdicts, strict=True) if passed
    ]


def _scores(grader: Grader, examples: Sequence[SftExample]) -> list[Score]:
    """Grade the replies a batch at a time, and stop at once if a judge is down."""
    scores = []
    for start in range(0, len(examples), _GRADED_AT_ONCE):
        batch = examples[start : start + _GRADED_AT_ONCE]
        answers = [_as_answer(example) for example in batch]
        for grade in grader.grade(answers, ranked=False):
            score = grade.overall
            if score.retryable:
                raise UserError(f"The teacher's replies could not be scored. {score.error}")
            scores.append(score)
    return scores


def _as_answer(example: SftExample) -> Answer:
    task = Task(example.id, example.prompt, trace_id=example.trace_id)
    return Answer(task, example.reply)


def _verdicts(examples: Sequence[SftExample], scores: Sequence[Score]) -> list[bool | None]:
    """Say whether each reply passes, with None where nothing is known.

    A turn that no term reads, such as a tool call, passes if the rest of its conversation does.
    """
    verdicts_by_trace = defaultdict[str, list[bool]](list)
    for example, score in zip(examples, scores, strict=True):
        if score.value is not None:
            verdicts_by_trace[example.trace_id].append(score.value >= PASS_MARK)

    verdicts: list[bool | None] = []
    for example, score in zip(examples, scores, strict=True):
        other_turns = verdicts_by_trace[example.trace_id]
        if score.value is not None:
            verdicts.append(score.value >= PASS_MARK)
        elif other_turns and not score.error:
            verdicts.append(all(other_turns))
        else:
            verdicts.append(None)
    return verdicts
