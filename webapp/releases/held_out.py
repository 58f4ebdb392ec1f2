"""Which held-out tasks judge a challenger."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_low

from django.db import transaction
from django.db.models import F, Q

from learning.datasets.task_ids import opening_of, prompt_ids
from learning.types import Task, digest
from webapp.datasets.gathering import GatherOptions, gather
from webapp.deployments.models import Candidate
from webapp.environments.models import settings_of
from webapp.projects.models import Project
from webapp.prompts.models import learnt_by_prompt
from webapp.releases.models import TaskUse
from webapp.review.models import fair_draws
from webapp.traces.models import Source, Split

WORN = 5
"""A task that has judged this many challengers begins to favour the lucky one."""
_MOST = 1000
_ENOUGH_FRESH = 200
_MOST_TAGS = 20


@dataclass(frozen=True)
class HeldOut:
    referenced: list[Task]
    drawn: set[str]
    """The ids of those that were labelled by chance."""
    sample: list[Task]
    """Chosen without regard to labels."""
    failed: list[Task]
    """From conversations or turns that were flagged bad, with no right answer to compare with."""
    sources: dict[str, int]
    uses: dict[str, int]

    @property
    def tasks(self) -> list[Task]:
        return list(
            {task.id: task for task in (*self.referenced, *self.sample, *self.failed)}.values()
        )

    @property
    def usual_uses(self) -> int:
        return median_low([self.uses.get(task.id, 0) for task in self.tasks] or [0])


def choose(
    project: Project,
    candidates: Sequence[Candidate],
    salt: str,
    with_sample: bool,
    with_failures: bool = False,
) -> HeldOut:
    # A judge's labels are no evidence: the same judge may have been the reward.
    sources = {Source.REVIEWER, *project.preferences.training_sources} - {Source.JUDGE}
    found = gather(project, Split.HELD_OUT, GatherOptions(sources=sources))
    # A prompt can have trained under one group before it came again under a held-out one.
    lineage = [it for own in candidates if own.adapter for it in own.adapter.lineage()]
    trained = {opening_of(task) for it in lineage for task in it.task_ids}
    trained |= {
        opening_of(task) for candidate in candidates for task in learnt_by_prompt(candidate)
    }
    uses = dict(project.task_uses.values_list("task_id", "count"))
    # Tasks that open alike are not independent, so one stands for them all.
    with_user = settings_of(project).user != "none"
    # A played user goes on from "Hi" to the question, so that is part of the opening.
    distinct = {
        (opening_of(task.id), task.episode and with_user and task.prompt.conversation.opening): task
        for task in sorted(found.tasks, key=_label_strength)
    }
    unseen = [task for task in distinct.values() if opening_of(task.id) not in trained]
    unseen.sort(key=lambda task: (uses.get(task.id, 0), digest([salt, task.id])))

    def freshest(tasks: list[Task]) -> list[Task]:
        fresh = [task for task in tasks if uses.get(task.id, 0) < WORN]
        return _some_of_each_unit(fresh if len(fresh) >= _ENOUGH_FRESH else tasks)[:_MOST]

    referenced = [task for task in unseen if task.reference.knows_the_answer]
    drawn = _drawn(project, sources, referenced)
    at_random = freshest([task for task in referenced if task.id in drawn])
    picked = freshest([task for task in referenced if task.id not in drawn])
    sample = freshest(unseen) if with_sample else []
    failed = freshest([task for task in unseen if with_failures and _only_failed(task)])
    return HeldOut([*at_random, *picked], drawn, sample, failed, found.counts.sources, uses)


def _only_failed(task: Task) -> bool:
    reference = task.reference
    return bool(reference.failed or reference.bad_replies) and not reference.knows_the_answer


def _label_strength(task: Task) -> tuple[bool, bool]:
    return task.reference.knows_the_answer, _only_failed(task)


def _some_of_each_unit(tasks: list[Task]) -> list[Task]:
    """Units are what the evidence grows with, so each gives a task before any gives another."""
    taken = Counter[str]()
    rounds = {}
    for task in tasks:
        rounds[task.id] = taken[task.unit]
        taken[task.unit] += 1
    return sorted(tasks, key=lambda task: rounds[task.id])


def _drawn(project: Project, sources: Collection[str], tasks: list[Task]) -> set[str]:
    draws = fair_draws(project, {"split": Split.HELD_OUT.value})
    by_chance = Q(at_random=True) | Q(trace__in=draws.values("trace"))
    labels = project.labels.filter(by_chance, source__in=sources)
    ids = set[str]()
    for trace in project.traces.filter(
        split=Split.HELD_OUT, pk__in=labels.values("trace")
    ).iterator():
        ids.update(prompt_ids(trace.messages).values())
        ids.add(f"trace {trace.external_id}")
    return {task.id for task in tasks if ids.intersection([task.id, f"trace {task.trace_id}"])}


def by_tag(project: Project, tasks: list[Task]) -> dict[str, set[str]]:
    """The ids of the tasks with each of the commonest tags."""
    traces = project.traces.filter(external_id__in={task.trace_id for task in tasks})
    tags = dict(traces.values_list("external_id", "tags"))
    found = dict[str, set[str]]()
    for task in tasks:
        for tag in tags.get(task.trace_id, ()):
            found.setdefault(tag, set()).add(task.id)
    return dict(sorted(found.items(), key=lambda it: (-len(it[1]), it[0]))[:_MOST_TAGS])


@transaction.atomic
def count_use(*, project: Project, tasks: list[Task]) -> None:
    rows = [TaskUse(project=project, task_id=task.id) for task in tasks]
    TaskUse.objects.bulk_create(rows, ignore_conflicts=True)
    project.task_uses.filter(task_id__in=[task.id for task in tasks]).update(count=F("count") + 1)
