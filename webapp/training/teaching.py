"""Distillation's material: a stronger model's replies in the training split, tool calls and all."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from django.db.models import Exists, OuterRef, Q

from learning.errors import UserError
from learning.rewards.rubric import PASS_MARK, Grader
from learning.rewards.score import Answer, Score
from learning.types import Conversation, Demonstration, is_text
from webapp.projects.models import Project
from webapp.rubrics.assessing import answers_in
from webapp.traces.labelled_tasks import (
    MAX_UNLABELLED_TRACES,
    bare_tasks,
    by_standing,
    guarded_task_ids,
)
from webapp.traces.models import Call, Split, Trace, Verdict
from webapp.training.requests import Teacher

_GRADED_AT_ONCE, _RECENT = 200, 2000
_NONE_KEPT = {"good": "is flagged good", "rubric": "passes the rubric", "all": "can be used"}


def recent_models(project: Project) -> list[str]:
    models = project.traces.order_by("-pk").values_list("model", flat=True)[:_RECENT]
    return sorted(set(models) - {""})


def demonstrations(
    project: Project, teacher: Teacher, sources: Collection[str], grader: Grader
) -> tuple[list[Demonstration], int]:
    """With the number that the rubric gave no verdict on."""
    called = Call.objects.filter(Q(model=teacher.model) | Q(candidate=teacher.model))
    traces = project.traces.filter(split=Split.TRAIN, split_fixed=True, incomplete=False).filter(
        Q(model=teacher.model) | Exists(called.filter(trace=OuterRef("pk")))
    )
    latest = traces.order_by("-pk").prefetch_related("labels", "calls")[:MAX_UNLABELLED_TRACES]
    taken, found = guarded_task_ids(project, Split.TRAIN), dict[str, Demonstration]()
    answers = list[Answer]()
    for trace in latest.iterator(500):
        turns = set(_usable_turns(trace, teacher, sources))
        replies = answers_in(trace) if teacher.keep == "rubric" and turns else {}
        for turn, task in bare_tasks(trace):
            if turn in turns and task.id not in taken and task.id not in found:
                shown = Conversation(trace.messages[: turn + 1], trace.tools)
                found[task.id] = Demonstration(task.id, shown, trace.external_id)
                answers += [replies[turn]] if replies else []
    unscored = 0
    for name, passed in _verdicts(grader, answers).items():
        unscored += passed is None
        if not passed:
            del found[name]
    if not found:
        raise UserError(
            f"No reply of {teacher.model} in the training split {_NONE_KEPT[teacher.keep]}."
        )
    return [*found.values()], unscored


def _verdicts(grader: Grader, answers: list[Answer]) -> dict[str, bool | None]:
    """A turn that no term reads, such as a tool call, goes by the rest of its conversation."""
    scores, by_trace = list[Score](), defaultdict[str, list[bool]](list)
    for start in range(0, len(answers), _GRADED_AT_ONCE):
        grades = grader.grade(answers[start : start + _GRADED_AT_ONCE], ranked=False)
        scores += [grade.overall for grade in grades]
        if down := next((it.overall.error for it in grades if it.overall.may_pass), ""):
            raise UserError(f"The teacher's replies could not be scored. {down}")
    verdicts: dict[str, bool | None] = {}
    for (task, _), score in zip(answers, scores, strict=True):
        verdicts[task.id] = None
        if score.value is not None:
            verdicts[task.id] = passed = score.value >= PASS_MARK
            by_trace[task.trace_id].append(passed)
    for (task, _), score in zip(answers, scores, strict=True):
        if score.value is None and not score.error and by_trace[task.trace_id]:
            verdicts[task.id] = all(by_trace[task.trace_id])
    return verdicts


def _usable_turns(trace: Trace, teacher: Teacher, sources: Collection[str]) -> Iterator[int]:
    """Up to the first that is bad. A bad conversation with no turn named gives none."""
    labels = [it for it in trace.labels.all() if it.source in sources and not it.evidence]
    labels.sort(key=by_standing)
    verdicts = {label.turn: label.verdict for label in labels}
    authors = {it.turn: {it.model, it.candidate} - {""} for it in trace.calls.all()}
    for turn, message in enumerate(trace.messages):
        verdict = verdicts.get(turn, verdicts.get(None))
        if not is_text(message) or (message["role"] == "assistant" and verdict == Verdict.BAD):
            return
        by_teacher = teacher.model in (authors.get(turn) or {trace.model})
        if by_teacher and (teacher.keep != "good" or verdict == Verdict.GOOD):
            yield turn
