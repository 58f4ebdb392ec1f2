"""Chooses the held-out tasks on which candidates are compared, and counts their uses."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_low

from django.db import transaction
from django.db.models import F, Q

from learning.datasets.task_ids import prompt_ids, prompt_part_of
from learning.types import Task, digest
from webapp.datasets.gathering import GatherOptions, gather
from webapp.deployments.models import Candidate
from webapp.environments.models import episode_settings_of
from webapp.projects.models import Project
from webapp.prompts.models import learnt_by_prompt
from webapp.releases.models import TaskUse
from webapp.review.models import fair_draws
from webapp.traces.models import Source, Split

OVERUSED_AT = 5
"""A task that has judged this many challengers begins to favour the lucky one."""

_MAX_TASKS = 1000
# With this many tasks that are not overused, the overused ones are left out.
_ENOUGH_FRESH_TASKS = 200
_MAX_TAGS = 20


@dataclass(frozen=True)
class HeldOut:
    """The chosen tasks, by what can score them. A task can be in more than one list."""

    referenced: list[Task]
    """The tasks that have a right answer."""
    drawn: set[str]
    """The ids of those among them that were labelled in a random draw."""
    sample: list[Task]
    """Tasks chosen without regard to labels."""
    failed: list[Task]
    """Tasks from conversations or turns that were flagged bad, with no right answer."""
    sources: dict[str, int]
    """The number of labels from each source."""
    uses: dict[str, int]
    """The number of earlier comparisons in which each task was used, by its id."""

    @property
    def tasks(self) -> list[Task]:
        """Every chosen task, once."""
        by_id = {task.id: task for task in self.referenced + self.sample + self.failed}
        return list(by_id.values())

    @property
    def median_uses(self) -> int:
        uses = [self.uses.get(task.id, 0) for task in self.tasks]
        return median_low(uses) if uses else 0


def choose_tasks(
    project: Project,
    candidates: Sequence[Candidate],
    salt: str,
    with_sample: bool,
    with_failures: bool = False,
) -> HeldOut:
    """Choose independent held-out tasks that no candidate learned from, the least used first."""
    # A judge's labels are no evidence: the same judge may have been the reward.
    sources = {Source.REVIEWER, *project.preferences.training_sources} - {Source.JUDGE}
    dataset = gather(project, Split.HELD_OUT, GatherOptions(sources=sources))
    uses = dict(project.task_uses.values_list("task_id", "count"))

    # A prompt can have trained under one group before it came again under a held-out one.
    trained_openings = _trained_openings(candidates)
    unseen = [
        task
        for task in _deduplicate(project, dataset.tasks)
        if prompt_part_of(task.id) not in trained_openings
    ]
    unseen.sort(key=lambda task: (uses.get(task.id, 0), digest([salt, task.id])))

    referenced = [task for task in unseen if task.reference.has_right_answer]
    drawn_ids = _ids_drawn_at_random(project, sources, referenced)
    drawn = [task for task in referenced if task.id in drawn_ids]
    picked = [task for task in referenced if task.id not in drawn_ids]
    failed = [task for task in unseen if _is_failure_without_answer(task)]
    return HeldOut(
        referenced=_least_used(drawn, uses) + _least_used(picked, uses),
        drawn=drawn_ids,
        sample=_least_used(unseen, uses) if with_sample else [],
        failed=_least_used(failed, uses) if with_failures else [],
        sources=dataset.counts.sources,
        uses=uses,
    )


def _trained_openings(candidates: Sequence[Candidate]) -> set[str]:
    """Return the openings of the tasks behind the candidates' adapters, ancestors and prompts."""
    task_ids: list[str] = []
    for candidate in candidates:
        if candidate.adapter:
            for adapter in candidate.adapter.lineage():
                task_ids += adapter.task_ids
        task_ids += learnt_by_prompt(candidate)
    return {prompt_part_of(task_id) for task_id in task_ids}


def _deduplicate(project: Project, tasks: Sequence[Task]) -> list[Task]:
    """Keep the best-labelled one of the tasks that open alike, since those are not independent."""
    has_user = episode_settings_of(project).user != "none"
    by_opening = {}
    for task in sorted(tasks, key=_label_strength):
        # The environment's user goes on from "Hi" to the question, so that is part of the opening.
        question = task.prompt.conversation.opening if task.episode and has_user else None
        by_opening[prompt_part_of(task.id), question] = task
    return list(by_opening.values())


def _label_strength(task: Task) -> tuple[bool, bool]:
    return task.reference.has_right_answer, _is_failure_without_answer(task)


def _is_failure_without_answer(task: Task) -> bool:
    reference = task.reference
    return bool(reference.failed or reference.bad_replies) and not reference.has_right_answer


def _least_used(tasks: list[Task], uses: dict[str, int]) -> list[Task]:
    """Limit tasks that are sorted by their uses, and drop the overused if enough others remain."""
    fresh = [task for task in tasks if uses.get(task.id, 0) < OVERUSED_AT]
    if len(fresh) >= _ENOUGH_FRESH_TASKS:
        tasks = fresh
    return _interleave_units(tasks)[:_MAX_TASKS]


def _interleave_units(tasks: list[Task]) -> list[Task]:
    """Order tasks so that each unit gives one before any gives another.

    The evidence grows with the number of units, and not of tasks.
    """
    tasks_so_far = Counter[str]()
    position_in_unit = {}
    for task in tasks:
        position_in_unit[task.id] = tasks_so_far[task.sampling_unit]
        tasks_so_far[task.sampling_unit] += 1
    return sorted(tasks, key=lambda task: position_in_unit[task.id])


def _ids_drawn_at_random(project: Project, sources: Collection[str], tasks: list[Task]) -> set[str]:
    """Return the ids of the tasks whose trace, or whose prompt, was labelled in a random draw."""
    draws = fair_draws(project, {"split": Split.HELD_OUT.value})
    by_chance = Q(at_random=True) | Q(trace__in=draws.values("trace"))
    labels = project.labels.filter(by_chance, source__in=sources)
    traces = project.traces.filter(split=Split.HELD_OUT, pk__in=labels.values("trace"))

    task_ids = set[str]()
    trace_ids = set[str]()
    for trace in traces.iterator():
        task_ids.update(prompt_ids(trace.messages).values())
        trace_ids.add(trace.external_id)
    return {task.id for task in tasks if task.id in task_ids or task.trace_id in trace_ids}


def task_ids_by_tag(project: Project, tasks: list[Task]) -> dict[str, set[str]]:
    """Return the ids of the tasks with each of the commonest tags."""
    traces = project.traces.filter(external_id__in={task.trace_id for task in tasks})
    tags_by_trace = dict(traces.values_list("external_id", "tags"))
    ids_by_tag = defaultdict[str, set[str]](set)
    for task in tasks:
        for tag in tags_by_trace.get(task.trace_id, ()):
            ids_by_tag[tag].add(task.id)

    commonest_first = sorted(ids_by_tag, key=lambda tag: (-len(ids_by_tag[tag]), tag))
    return {tag: ids_by_tag[tag] for tag in commonest_first[:_MAX_TAGS]}


@transaction.atomic
def count_use(*, project: Project, tasks: list[Task]) -> None:
    """Record that these tasks have been used in one more comparison."""
    task_ids = [task.id for task in tasks]
    rows = [TaskUse(project=project, task_id=task_id) for task_id in task_ids]
    TaskUse.objects.bulk_create(rows, ignore_conflicts=True)
    project.task_uses.filter(task_id__in=task_ids).update(count=F("count") + 1)
