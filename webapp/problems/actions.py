"""The changes that people and jobs make to a problem."""

from collections.abc import Collection

from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.problems.clustering import smaller_half
from learning.problems.naming import LONGEST_NAME
from learning.types.json_values import storable_text
from webapp.core.errors import Conflict
from webapp.problems.descriptions import vectors_of, with_one_embedder
from webapp.problems.labels import in_batches
from webapp.problems.models import SHAPING, FixJob, NamedBy, Problem, ProblemState, ReleaseRate
from webapp.problems.schedule import restart_search
from webapp.projects.actions import audit
from webapp.review.models import Queue


def _lock(problem: Problem) -> None:
    """Take the project's lock, and read the problem again."""
    problem.project.lock()
    try:
        problem.refresh_from_db()
    except Problem.DoesNotExist as error:
        raise Conflict("This problem has just been merged into another.") from error


def change_state(
    problem: Problem,
    state: ProblemState,
    reason: str,
    actor: str,
    closed_by: ReleaseRate | None = None,
) -> None:
    """Give the problem this state, and end any fix. The caller holds the project's lock."""
    problem.refresh_from_db()
    if problem.state == ProblemState.CLOSED:
        problem.reopened_at = timezone.now()
    if state != ProblemState.FIXING:
        _end_fix(problem)
    problem.state = state
    problem.reason = reason
    problem.state_since = timezone.now()
    problem.closed_by = closed_by
    problem.save()
    audit(problem.project, actor, f"problem.{state}", problem=problem.pk)


def _end_fix(problem: Problem) -> None:
    # A reviewer may have reopened the queue of a fix that ended earlier.
    if problem.state != ProblemState.FIXING:
        return
    for job in problem.fix_jobs.all():
        job.cancel()
    Queue.objects.filter(pk=problem.review_queue_id or 0).update(closed=True)


def _forget_rates(problem: Problem) -> None:
    """Drop the rates of a problem that has changed. The next search measures recent releases."""
    problem.rates.exclude(pk=problem.closed_by_id or 0).delete()


def remove_problem(problem: Problem) -> None:
    """Delete a problem that has no failures left. The caller holds the project's lock."""
    _end_fix(problem)
    problem.delete()


@transaction.atomic
def rename(*, problem: Problem, name: str, actor: str) -> None:
    name = " ".join(storable_text(name).split())
    if not 0 < len(name) <= LONGEST_NAME:
        raise UserError(f"Give the problem a name of 1 to {LONGEST_NAME} characters.")
    _lock(problem)
    problem.name = name
    problem.named_by = NamedBy.PERSON
    problem.save(update_fields=["name", "named_by"])
    audit(problem.project, actor, "problem.rename", problem=problem.pk)


@transaction.atomic
def dismiss(*, problem: Problem, actor: str) -> None:
    """Set a problem aside. It goes on collecting its failures, so that they form no new one."""
    _lock(problem)
    if problem.state != ProblemState.DISMISSED:
        change_state(problem, ProblemState.DISMISSED, f"{actor} dismissed it.", actor)


@transaction.atomic
def reopen(*, problem: Problem, actor: str) -> None:
    """Open a closed or dismissed problem again, or stop its fix."""
    _lock(problem)
    if problem.state == ProblemState.FIXING:
        change_state(problem, ProblemState.OPEN, f"{actor} stopped its fix.", actor)
    elif problem.state != ProblemState.OPEN:
        change_state(problem, ProblemState.OPEN, f"{actor} opened it again.", actor)


@transaction.atomic
def start_fix(*, problem: Problem, actor: str) -> FixJob:
    """Begin a fix, or renew its queue and draft. A fix that is being prepared is returned."""
    _lock(problem)
    if not problem.is_unresolved:
        raise Conflict(f"This problem is {problem.state}: open it again before you fix it.")
    job = problem.fix_jobs.first()
    if job and job.active:
        return job

    if problem.state != ProblemState.FIXING:
        change_state(problem, ProblemState.FIXING, f"{actor} began a fix.", actor)
    problem.fix_jobs.all().delete()
    job = problem.fix_jobs.create(project=problem.project, author=actor)
    job.send()
    return job


@transaction.atomic
def merge(*, problem: Problem, into: Problem, actor: str) -> None:
    """Move a problem's failures into another, which keeps its name, and delete it."""
    if problem == into:
        raise UserError("Choose another problem to merge this one into.")
    _lock(problem)
    _lock(into)
    problem.failures.update(problem=into)
    _forget_rates(into)
    if problem.is_unresolved and into.state == ProblemState.CLOSED:
        # The evidence that closed it says nothing of the failures that it has just gained.
        change_state(into, ProblemState.OPEN, f"{actor} merged an open problem into it.", actor)
    if problem.state == ProblemState.FIXING and into.is_unresolved:
        start_fix(problem=into, actor=actor)

    audit(into.project, actor, "problem.merge", problem=problem.pk, into=into.pk)
    remove_problem(problem)
    restart_search(project=into.project)


def split(*, problem: Problem, failure_pks: Collection[int], actor: str) -> Problem:
    """Move these failures to a new problem. With none named, divide the problem by similarity."""
    if not failure_pks:
        members = problem.failures.filter(SHAPING).order_by("pk")
        failures = with_one_embedder(list(members))
        rows = smaller_half(vectors_of(failures)) if failures else []
        failure_pks = [failures[row].pk for row in rows]
    if not failure_pks:
        raise UserError("Its failures all say the same, so choose those that are to be split off.")
    return _split_off(problem, set(failure_pks), actor)


@transaction.atomic
def _split_off(problem: Problem, failure_pks: set[int], actor: str) -> Problem:
    _lock(problem)
    member_pks = set(problem.failures.filter(SHAPING).values_list("pk", flat=True))
    if not failure_pks <= member_pks:
        raise Conflict("Some of these failures are not among this problem's examples.")
    if failure_pks == member_pks:
        raise UserError("Leave at least one failure in this problem.")

    project = problem.project
    new = project.problems.create(reason=f"{actor} split it from problem {problem.pk}.")
    for batch in in_batches(sorted(failure_pks)):
        problem.failures.filter(pk__in=batch).update(problem=new)
    _forget_rates(problem)
    # A name that was made for the whole may not suit what is left.
    generated = Problem.objects.filter(pk=problem.pk).exclude(named_by=NamedBy.PERSON)
    generated.update(named_by="")
    audit(project, actor, "problem.split", problem=problem.pk, into=new.pk)
    restart_search(project=project)
    return new
