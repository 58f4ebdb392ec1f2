"""The changes of state that concern rubrics."""

from typing import Any, TypeVar

from django.db import transaction

from learning.clients.address_guard import check_url
from learning.errors import UserError
from learning.rewards.presets import ready_rubric
from learning.rewards.schema_cost import cost_error
from learning.rewards.terms import CheckTerm, Rubric, default_rubric
from learning.types.json_values import storable
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.judges import has_own_judge, set_judge
from webapp.rubrics.models import (
    ROLLOUT_GROUPS_KEPT,
    ConfirmedHack,
    Inspection,
    JudgeSetting,
    RubricVersion,
    current_rubric,
)
from webapp.rubrics.records import RolloutSample

_Job = TypeVar("_Job", bound=Inspection)


@transaction.atomic
def save_rubric(
    *, project: Project, rubric: Rubric, actor: str, based_on: int | None = None
) -> RubricVersion:
    """Save the rubric as a new version, unless it equals the latest.

    `based_on` is the latest version that the editor had seen. If there is a newer one by now,
    raise Conflict.
    """
    project.lock()
    latest = project.rubric_versions.first()
    if latest and latest.rubric == rubric:
        return latest
    if latest and based_on not in (None, latest.number):
        raise Conflict(
            f"{latest.author} saved version {latest.number} while you were editing. Look at it "
            "first; saving again replaces it."
        )
    for url in rubric.webhook_urls:
        check_url(url)
    check_schemas(rubric)

    version = project.rubric_versions.create(
        number=latest.number + 1 if latest else 1,
        terms=storable(rubric.terms_as_json(), set()),
        author=actor,
    )
    audit(project, actor, "rubric.save", version=version.number)
    start_suite_check(version=version, actor=actor)
    return version


def check_schemas(rubric: Rubric) -> None:
    """Refuse a schema that is too costly. The term's own checks cannot: stored ones must open."""
    for term in rubric.terms:
        schema = term.json_schema if isinstance(term, CheckTerm) else None
        if schema and (error := cost_error(schema)):
            raise UserError(f"The JSON schema of {term.name} cannot be used: {error}.")


def first_rubric(project: Project) -> Rubric:
    """Return the rubric that the project starts with, which depends on whether it has a judge."""
    return ready_rubric() if has_own_judge(project) else default_rubric()


@transaction.atomic
def adopt_ready_rubric(*, project: Project, actor: str) -> RubricVersion | None:
    """Give a project that has just got a judge the ready rubric, and return the new version.

    Return None, and change nothing, if anyone has edited its rubric or trained with it.
    """
    project.lock()
    version = current_rubric(project)
    is_untouched = version.number == 1 and version.rubric == default_rubric()
    if not is_untouched or project.runs.exists():
        return None
    return save_rubric(project=project, rubric=ready_rubric(), actor=actor)


@transaction.atomic
def configure_judge(*, setting: JudgeSetting, key: str, actor: str) -> RubricVersion | None:
    """Save the judge's setting. Return the ready rubric, if a first judge has brought it in."""
    project = setting.project
    project.lock()
    had_judge = has_own_judge(project)
    set_judge(setting=setting, key=key, actor=actor)
    if had_judge or not has_own_judge(project):
        return None
    return adopt_ready_rubric(project=project, actor=actor)


def start_suite_check(*, version: RubricVersion, actor: str) -> None:
    """Start checking the version on the project's confirmed hacks, if it has any."""
    project = version.project
    if project.hacks.exists():
        check = project.suitechecks.create(terms=version.terms, author=actor)
        check.send()


@transaction.atomic
def remove_hack(*, hack: ConfirmedHack, actor: str) -> None:
    """Remove a confirmed hack, and check the rubric in use on those that remain."""
    hack.delete()
    audit(hack.project, actor, "hack.remove", run=hack.run, trace=hack.trace_id)
    start_suite_check(version=current_rubric(hack.project), actor=actor)


@transaction.atomic
def start_inspection(kind: type[_Job], *, project: Project, rubric: Rubric, actor: str) -> _Job:
    """Start an inspection, or return an equal one that is active, as after a double click."""
    check_schemas(rubric)
    project.lock()
    terms = storable(rubric.terms_as_json(), set())
    jobs = kind._default_manager
    for active_job in jobs.filter(project=project, state__in=ACTIVE):
        if active_job.terms == terms:
            return active_job

    job = jobs.create(project=project, terms=terms, author=actor)
    job.send()
    return job


@transaction.atomic
def keep_rollouts(*, project: Project, sample: dict[str, Any]) -> None:
    """Store a group from training for trials of drafts, and delete all but the latest groups.

    `sample` has the fields of a `RolloutSample`.
    """
    group = RolloutSample.model_validate(storable(sample, set()))
    groups = project.rollout_groups
    groups.create(
        trace_id=group.trace_id or "",
        messages=[message.as_json() for message in group.messages],
        reference=group.reference,
        replies=group.replies,
    )

    newest_first = list(groups.values_list("pk", flat=True))
    expired = newest_first[ROLLOUT_GROUPS_KEPT:]
    groups.filter(pk__in=expired).delete()
