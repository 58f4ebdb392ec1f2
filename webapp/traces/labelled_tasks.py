"""Turns traces into tasks: one for each distinct prompt, with what its labels say."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Protocol

from django.db.models import Exists, OuterRef, Q

from learning.types import (
    Conversation,
    Demonstration,
    Message,
    Task,
    digest,
    is_plain_text,
    text_of,
    under_rules,
)
from learning.types.tool_calls import Call
from webapp.projects.models import Project
from webapp.traces.models import Label, PolicyChoice, Source, Split, Trace, Verdict
from webapp.traces.splits import fix_splits

MAX_UNLABELLED_TRACES = 20_000


@dataclass
class TaskSet:
    tasks: list[Task] = field(default_factory=list)
    corrections: int = 0
    flags: int = 0
    sources: dict[str, int] = field(default_factory=dict)
    not_text: int = 0
    """Turns left out because they involve tools or images."""
    guarded: int = 0
    """Turns left out because a more guarded split holds the same prompt."""
    demonstrations: list[Demonstration] = field(default_factory=list)
    """The turns of agents that were flagged good or corrected."""


class Episodes(Protocol):
    def takes(self, trace: Trace) -> bool: ...

    def of(self, trace: Trace, bare: dict[int, Task], labels: list[Label]) -> TaskSet:
        """`bare` has the task of each turn that may be used."""


@dataclass(frozen=True)
class _Judged:
    label: Label
    output: str
    model: str


def tasks_of(
    project: Project,
    split: Split,
    sources: Collection[str],
    agents: Episodes | None = None,
    until: datetime | None = None,
) -> TaskSet:
    """Oldest first. This is the traces' first use, so it fixes their splits."""
    fix_splits(project)
    taken, redone = guarded_task_ids(project, split), _redone(project)
    result, tasks, judged = TaskSet(), dict[str, Task](), dict[str, list[_Judged]]()
    episodes, labels = list[Task](), list[Label]()
    for trace in _traces(project, split, until):
        models = {call.turn: call.candidate for call in trace.calls.all() if call.candidate}
        usable = [it for it in trace.labels.all() if it.source in sources and not it.evidence]
        usable = [it for it in usable if not until or it.created_at <= until]
        if agents and agents.takes(trace):
            every = dict(_current_tasks(trace, redone))
            free = {turn: task for turn, task in every.items() if task.id not in taken}
            found = agents.of(trace, free, sorted(usable, key=by_standing))
            result.guarded += len(every) - len(free)
            result.demonstrations += found.demonstrations
            episodes += found.tasks
            labels += usable if free else []
            continue
        for turn, task in _current_tasks(trace, redone):
            if trace.tools or not all(map(is_plain_text, trace.messages[: turn + 1])):
                result.not_text += 1
            elif task.id in taken:
                result.guarded += 1
            else:
                tasks[task.id] = task
                judged.setdefault(task.id, []).extend(
                    _Judged(label, task.output, models.get(turn, trace.model))
                    for label in usable
                    if label.turn == turn
                )

    for task in tasks.values():
        judged[task.id].sort(key=lambda it: by_standing(it.label))
        for judgement in judged[task.id]:
            task = _with_label(task, judgement)
        result.tasks.append(task)
    result.tasks += episodes
    labels += [judgement.label for of_task in judged.values() for judgement in of_task]
    result.corrections = sum(
        bool(correction_in(it) or (episodes and corrected_call_in(it))) for it in labels
    )
    result.flags = len(labels) - result.corrections
    result.sources = dict(Counter(label.source for label in labels))
    return result


def by_standing(label: Label) -> tuple[int, int]:
    """The latest label of the most trusted source sorts last, and so has the last word."""
    return -Source.values.index(label.source), label.pk


def episode_id(bare: Task) -> str:
    """Two conversations that open alike are two episodes. Adapters record these ids."""
    return opening_of(bare.id) + digest(bare.trace_id)[:8]


def opening_of(task_id: str) -> str:
    """The same for a prompt's bare task and all its episodes."""
    return task_id[:24]


def prompt_id(messages: Sequence[Message]) -> str:
    return digest([(message["role"], text_of(message)) for message in messages])


def guarded_task_ids(project: Project, split: Split) -> set[str]:
    """Of the prompts that a more guarded split holds."""
    guarded = project.traces.filter(split__in=Split.values[Split.values.index(split) + 1 :])
    redone, found = _redone(project), set[str]()
    for trace in guarded.iterator():
        found.update(task.id for _, task in bare_tasks(trace))
        if redone.keys() & trace.tags:
            found.update(task.id for _, task in _current_tasks(trace, redone))
    return found


def task_ids_in(project: Project, traces: Collection[Trace]) -> set[str]:
    """Every id under which their turns can have been trained on."""
    versions = ({}, *({it.tag: it.rules} for it in project.policy_decisions.all()))
    tasks = (task for it in traces for redone in versions for _, task in _current_tasks(it, redone))
    return {name for task in tasks for name in (task.id, episode_id(task))}


def _traces(project: Project, split: Split, until: datetime | None) -> Iterator[Trace]:
    traces = project.traces.filter(split=split, split_fixed=True, incomplete=False)
    traces = traces.filter(timestamp__lte=until) if until else traces
    too_old = traces.order_by("-pk").values_list("pk", flat=True)[MAX_UNLABELLED_TRACES:].first()
    labelled = Exists(Label.objects.filter(trace=OuterRef("pk")))
    wanted = traces.filter(Q(pk__gt=too_old or 0) | labelled).order_by("pk")
    return wanted.prefetch_related("labels", "calls").iterator(500)


def bare_tasks(trace: Trace) -> Iterator[tuple[int, Task]]:
    """Adapters record these ids, so how they are made is part of the stored format."""
    said = [(message["role"], text_of(message)) for message in trace.messages]
    for turn in trace.conversation.turns:
        if turn > 0:
            prompt = Conversation([{"role": role, "content": text} for role, text in said[:turn]])
            output = said[turn][1].strip()
            yield turn, Task(digest(said[:turn]), prompt, output, trace_id=trace.external_id)


def _redone(project: Project) -> dict[str, list[str]]:
    """By the tag of the traces whose labels are redone, the system messages to take."""
    decisions = project.policy_decisions.filter(choice=PolicyChoice.REDO).order_by("pk")
    return {decision.tag: decision.rules for decision in decisions}


def _current_tasks(trace: Trace, redone: dict[str, list[str]]) -> Iterator[tuple[int, Task]]:
    rules = next((redone[tag] for tag in trace.tags if tag in redone), None)
    for turn, task in bare_tasks(trace):
        if rules is not None:
            messages = under_rules(rules, task.prompt.messages)
            task = replace(task, id=prompt_id(messages), prompt=Conversation(messages))
        yield turn, task


def correction_in(label: Label) -> str:
    """An end user's counts only once a reviewer has made it their own."""
    return "" if label.source == Source.USER else label.correction


def corrected_call_in(label: Label) -> Call | None:
    known = None if label.source == Source.USER else label.corrected_call
    return Call(known["name"], known["arguments"]) if known else None


def _with_label(task: Task, judged: _Judged) -> Task:
    label, output = judged.label, judged.output
    if label.verdict == Verdict.BAD:
        task = replace(task, bad_outputs=tuple(dict.fromkeys([*task.bad_outputs, output])))
        if task.reference == output:
            task = replace(task, reference=None, corrected=False)
    elif task.reference != output:
        task = replace(task, reference=output, corrected=False, reference_model=judged.model)
    if correction := correction_in(label):
        task = replace(task, reference=correction, corrected=True)
    return replace(
        task,
        bad_outputs=tuple(bad for bad in task.bad_outputs if bad != task.reference),
        notes=(*task.notes, label.note) if label.note else task.notes,
    )
