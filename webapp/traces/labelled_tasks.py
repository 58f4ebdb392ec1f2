"""Turns traces into tasks: one for each distinct prompt, with what its labels say."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from django.db.models import Exists, OuterRef, Q

from learning.conversation import Conversation, Task, digest, essence, is_plain_text, text_of
from webapp.projects.models import Project
from webapp.traces.models import Label, Source, Split, Trace, Verdict

MAX_UNLABELLED_TRACES = 20_000


@dataclass
class TaskSet:
    tasks: list[Task] = field(default_factory=list)
    corrections: int = 0
    flags: int = 0
    sources: dict[str, int] = field(default_factory=dict)
    not_text: int = 0
    """Turns left out because they involve tools or images."""


def tasks_of(project: Project, split: Split, sources: Collection[str]) -> TaskSet:
    """Oldest first. A prompt that a more guarded split also holds is left to that split."""
    guarded = Split.values[Split.values.index(split) + 1 :]
    taken = {
        key
        for trace in project.traces.filter(split__in=guarded).only("messages", "tools").iterator()
        for _, key in _turn_keys(trace)
    }
    result, used_sources = TaskSet(), Counter[str]()
    tasks: dict[str, Task] = {}
    for trace in _traces(project, split):
        labels = _deciding_labels(trace, sources)
        for turn, key in _turn_keys(trace):
            if key in taken:
                continue
            if trace.tools or not all(map(is_plain_text, trace.messages[: turn + 1])):
                result.not_text += 1
                continue
            output = text_of(trace.messages[turn]).strip()
            prompt = Conversation(trace.messages[:turn])
            task = tasks.get(key) or Task(f"{trace.external_id}#{turn}", prompt)
            task = replace(task, output=output)
            if label := labels.get(turn):
                # An end user's correction counts only once a reviewer has made it their own.
                correction = "" if label.source == Source.USER else label.correction
                task = _with_label(task, label, correction)
                result.corrections += bool(correction)
                result.flags += not correction
                used_sources[label.source] += 1
            tasks[key] = task
    result.tasks, result.sources = list(tasks.values()), dict(used_sources)
    return result


def _traces(project: Project, split: Split) -> Iterator[Trace]:
    traces = project.traces.filter(split=split)
    too_old = traces.order_by("-pk").values_list("pk", flat=True)[MAX_UNLABELLED_TRACES:].first()
    labelled = Exists(Label.objects.filter(trace=OuterRef("pk")))
    wanted = traces.filter(Q(pk__gt=too_old or 0) | labelled).order_by("pk")
    return wanted.prefetch_related("labels", "calls").iterator(500)


def _turn_keys(trace: Trace) -> Iterator[tuple[int, str]]:
    for turn in trace.conversation.turns:
        if turn > 0:
            yield turn, digest([essence(trace.messages[:turn]), trace.tools])


def _deciding_labels(trace: Trace, sources: Collection[str]) -> dict[int | None, Label]:
    """For each turn, the latest label from the most trusted source."""
    evidence = {(call.turn, call.evidence_source) for call in trace.calls.all()}
    usable = [
        label
        for label in trace.labels.all()
        if label.source in sources and (label.turn, label.source) not in evidence
    ]
    usable.sort(key=lambda label: (-Source.values.index(label.source), label.pk))
    return {label.turn: label for label in usable}


def _with_label(task: Task, label: Label, correction: str) -> Task:
    reference, corrected = task.reference, task.corrected
    bad = dict.fromkeys(task.bad_outputs)
    if label.verdict == Verdict.BAD:
        bad[task.output] = None
        if reference == task.output:
            reference, corrected = None, False
    if correction:
        reference, corrected = correction, True
    elif label.verdict == Verdict.GOOD and not corrected:
        reference = task.output
    return replace(
        task,
        reference=reference,
        corrected=corrected,
        bad_outputs=tuple(output for output in bad if output != reference),
        notes=(*task.notes, label.note) if label.note else task.notes,
    )
