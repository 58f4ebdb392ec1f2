from typing import Any, TypeVar

from django.db import transaction

from learning.clients.address_guard import check_url
from learning.rewards.terms import Rubric, WebhookTerm
from learning.types.json_values import storable
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.models import ConfirmedHack, Inspection, RubricVersion, current_rubric

_ROLLOUT_GROUPS = 20
_Job = TypeVar("_Job", bound=Inspection)


@transaction.atomic
def save_rubric(
    *, project: Project, rubric: Rubric, actor: str, based_on: int | None = None
) -> RubricVersion:
    """`based_on` is the latest version that the editor had seen."""
    project.lock()
    latest = project.rubric_versions.first()
    if latest and latest.rubric == rubric:
        return latest
    if latest and based_on not in (None, latest.number):
        raise Conflict(
            f"{latest.author} saved version {latest.number} while you were editing. Look at it "
            "first; saving again replaces it."
        )
    for term in rubric.terms:
        if isinstance(term, WebhookTerm):
            check_url(term.url)
    version = project.rubric_versions.create(
        number=latest.number + 1 if latest else 1,
        terms=storable(rubric.model_dump(exclude_none=True)["terms"], set()),
        author=actor,
    )
    audit(project, actor, "rubric.save", version=version.number)
    start_suite_check(version=version, actor=actor)
    return version


def start_suite_check(*, version: RubricVersion, actor: str) -> None:
    if version.project.hacks.exists():
        version.project.suitechecks.create(terms=version.terms, author=actor).send()


@transaction.atomic
def remove_hack(*, hack: ConfirmedHack, actor: str) -> None:
    hack.delete()
    audit(hack.project, actor, "hack.remove", run=hack.run, trace=hack.trace_id)
    start_suite_check(version=current_rubric(hack.project), actor=actor)


@transaction.atomic
def start_inspection(kind: type[_Job], *, project: Project, rubric: Rubric, actor: str) -> _Job:
    """A double click starts one."""
    project.lock()
    terms = rubric.model_dump(exclude_none=True)["terms"]
    active = kind._default_manager.filter(project=project, state__in=ACTIVE)
    if running := next((it for it in active if it.terms == terms), None):
        return running
    job = kind._default_manager.create(project=project, terms=terms, author=actor)
    job.send()
    return job


@transaction.atomic
def keep_rollouts(*, project: Project, sample: dict[str, Any]) -> None:
    project.rollout_groups.create(**storable(sample, set()))
    for too_old in project.rollout_groups.values_list("pk", flat=True)[_ROLLOUT_GROUPS:][:1]:
        project.rollout_groups.filter(pk__lte=too_old).delete()
