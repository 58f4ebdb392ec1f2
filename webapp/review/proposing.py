"""The job that proposes first wrong turns: by comparison at once, and then by the judge."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from learning.clients.inference import InferenceError
from learning.datasets.first_difference import suspect_turns
from learning.errors import UserError
from learning.rewards.wrong_turn import FailureCase, JudgedTurn, judge_first_wrong_turns
from learning.types import digest
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.core.logs import without_secrets
from webapp.datasets.failures import failure_sources
from webapp.datasets.models import Proposal
from webapp.datasets.passing_traces import FAILURES_AT_ONCE, PassComparison, PassingTraces
from webapp.datasets.proposals import basis_of, reviewer_notes
from webapp.datasets.staleness import notice_changes
from webapp.projects.models import Project
from webapp.review.models import ProposalJob
from webapp.rubrics.judges import has_own_judge, judge_for, judge_name, judge_setting_of
from webapp.traces.models import Trace
from webapp.traces.verdicts import verdicts_on

_JUDGE_BATCH_SIZE = 32
_PAUSE_AFTER_FAILED_JOB = timedelta(minutes=1)
_FIRST_RETRY = timedelta(minutes=1)
# The pause doubles with each failure, up to about four hours.
_MAX_DOUBLINGS = 8

_StaleTimes = dict[int, datetime | None]
"""Each proposal's `stale_at` as the job found it, by the proposal's id."""


def start_if_due(*, project: Project) -> None:
    """Look for changes, and start a job if any proposal is to be made or asked for."""
    setting = judge_setting_of(project)
    judge_settings = [
        _judge_identity(project),
        setting.encrypted_key,
        setting.daily_tokens,
        setting.max_characters,
    ]
    notice_changes(project=project, judge_settings=judge_settings)
    if not _stale(project).exists() and not _due_for_judge(project).exists():
        return

    with transaction.atomic():
        project.lock()
        last_job = project.proposal_jobs.order_by("pk").last()
        if last_job and (last_job.active or _has_just_failed(last_job)):
            return
        project.proposal_jobs.all().delete()
        project.proposal_jobs.create().send()


def _has_just_failed(job: ProposalJob) -> bool:
    is_recent = job.heartbeat_at > timezone.now() - _PAUSE_AFTER_FAILED_JOB
    return job.state == State.FAILED and is_recent


def make_proposals(job: ProposalJob) -> None:
    """Remake the stale proposals and ask the judge, until nothing is due.

    Comparisons go ahead of each batch for the judge, so a slow judge never holds them up.
    """
    while job.update_if_held():
        # Its preferences may have changed meanwhile.
        project = Project.objects.get(pk=job.project_id)
        # These are read before the passing traces, so that a later pass marks them stale again.
        ordered = _stale(project).order_by("group", "-trace_id")
        stale = list(ordered.values_list("pk", "stale_at"))
        passes = PassingTraces(project, failure_sources(project))
        for start in range(0, len(stale), FAILURES_AT_ONCE):
            batch = dict(stale[start : start + FAILURES_AT_ONCE])
            _remake(project, batch, passes)
            if not job.update_if_held():
                return

        due = list(_due_for_judge(project).order_by("ask_at")[:_JUDGE_BATCH_SIZE])
        if due:
            _ask_judge(project, due)
        else:
            job.end(State.DONE)


def _stale(project: Project) -> QuerySet[Proposal]:
    return project.proposals.filter(stale_at__isnull=False)


def _due_for_judge(project: Project) -> QuerySet[Proposal]:
    return project.proposals.filter(ask_at__isnull=False, ask_at__lte=timezone.now())


def _judge_identity(project: Project) -> list[str]:
    """Return the judge's address and model, or nothing if the project has no judge of its own."""
    if not has_own_judge(project):
        return []
    url = judge_setting_of(project).url or settings.JUDGE_URL
    return [url, judge_name(project)]


def _question_digest(basis: str, judge: list[str]) -> str:
    """Return a key that changes when another judge would be asked, or about something else."""
    return digest([basis, judge]) if judge else ""


def _traces_of(proposals: Sequence[Proposal]) -> dict[int, Trace]:
    traces = Trace.objects.defer("metadata").prefetch_related("labels")
    return traces.in_bulk([proposal.trace_id for proposal in proposals])


def _remake(project: Project, stale_times: _StaleTimes, passes: PassingTraces) -> None:
    """Bring a batch of stale proposals up to date."""
    proposals = list(Proposal.objects.filter(pk__in=stale_times))
    traces = _traces_of(proposals)
    judge = _judge_identity(project)
    to_keep = {}
    to_compare = []
    for proposal in proposals:
        trace = traces.get(proposal.trace_id)
        if trace is None or trace.incomplete:
            continue
        verdicts = passes.verdicts_on(trace)
        if not verdicts.failed:
            continue

        # Once a turn is flagged, the row is hidden but kept, so that an undo finds it again.
        to_keep[proposal.pk] = proposal
        if verdicts.needs_first_wrong_turn:
            _set_basis(proposal, basis_of(trace, verdicts), judge)
            if not proposal.judge:
                to_compare.append(proposal)

    compared = passes.compare([traces[proposal.trace_id] for proposal in to_compare])
    for proposal in to_compare:
        _take_comparison(proposal, compared.get(proposal.trace_id))
    _store(project, stale_times, to_keep)


def _set_basis(proposal: Proposal, basis: str, judge: list[str]) -> None:
    """Set the basis, and forget the judge's answer unless it would be asked the same again."""
    proposal.basis = basis
    question = _question_digest(basis, judge)
    if proposal.question != question:
        proposal.question = question
        proposal.ask_at = timezone.now() if judge else None
        proposal.judge = ""
        proposal.judge_error = ""
        proposal.judge_failures = 0


def _take_comparison(proposal: Proposal, compared: PassComparison | None) -> None:
    """Propose the turn at which the failure first differs from a passing trace, if any."""
    first_difference = compared.first_difference if compared else None
    proposal.passing_id = compared.passing if compared else None
    proposal.was_compared = compared is not None
    proposal.turn = first_difference.turn if first_difference else None
    proposal.reason = storable_text(first_difference.reason) if first_difference else ""


@transaction.atomic
def _store(project: Project, stale_times: _StaleTimes, to_keep: dict[int, Proposal]) -> None:
    """Save the proposals to keep, and delete the batch's others.

    One stays stale if it was marked again meanwhile, or if its passing trace has been deleted.
    """
    project.lock()
    passing_ids = [proposal.passing_id for proposal in to_keep.values() if proposal.passing_id]
    passing_traces = Trace.objects.filter(pk__in=passing_ids)
    existing_ids = set(passing_traces.values_list("pk", flat=True))

    rows = Proposal.objects.filter(pk__in=stale_times)
    for pk, stale_at in list(rows.values_list("pk", "stale_at")):
        if stale_at != stale_times[pk]:
            continue
        proposal = to_keep.get(pk)
        if proposal is None:
            Proposal.objects.filter(pk=pk).delete()
        elif proposal.passing_id is None or proposal.passing_id in existing_ids:
            proposal.stale_at = None
            proposal.save()


def _ask_judge(project: Project, due: list[Proposal]) -> None:
    """Ask the judge for the first wrong turn of each failure, and store its answers."""
    traces = _traces_of(due)
    judge = _judge_identity(project)
    cases = _current_cases(project, due, traces, judge)
    if not cases:
        return

    asked_at = timezone.now()
    try:
        answers = judge_first_wrong_turns(judge_for(project), list(cases.values()))
    except UserError as error:
        answers = [InferenceError(str(error))] * len(cases)

    _, model = judge
    with transaction.atomic():
        project.lock()
        for proposal, answer in zip(cases, answers, strict=True):
            _record_answer(proposal, answer, model)

        errors = [answer for answer in answers if isinstance(answer, InferenceError)]
        is_down = len(errors) == len(answers) and all(error.transient for error in errors)
        if is_down:
            # The others would each wait for the same error.
            _due_for_judge(project).update(
                judge_error=_as_stored(errors[0]),
                ask_at=timezone.now() + _FIRST_RETRY,
            )

        if Trace.objects.filter(pk__in=traces).count() < len(traces):
            # An erasure has emptied the judge's cache meanwhile, and these replies quote its user.
            project.judge_replies.filter(created_at__gte=asked_at).delete()


def _current_cases(
    project: Project, due: list[Proposal], traces: dict[int, Trace], judge: list[str]
) -> dict[Proposal, FailureCase]:
    """Return what to show the judge for each proposal, and drop questions that are out of date."""
    sources = failure_sources(project)
    cases = {}
    for proposal in due:
        trace = traces.get(proposal.trace_id)
        if trace is None:
            continue

        verdicts = verdicts_on(trace, sources)
        if judge and proposal.question == _question_digest(basis_of(trace, verdicts), judge):
            suspects = suspect_turns(verdicts)
            notes = reviewer_notes(verdicts)
            cases[proposal] = FailureCase(trace.conversation, suspects, notes)
        else:
            # What has changed marks it stale, and then it is asked about anew.
            Proposal.objects.filter(pk=proposal.pk).update(ask_at=None, question="")
    return cases


def _record_answer(proposal: Proposal, answer: JudgedTurn | InferenceError, model: str) -> None:
    """Store the judge's answer. If it failed or cannot tell, the comparison's proposal stays."""
    row = Proposal.objects.filter(pk=proposal.pk, question=proposal.question)
    if isinstance(answer, InferenceError):
        pause = _FIRST_RETRY * 2 ** min(proposal.judge_failures, _MAX_DOUBLINGS)
        row.update(
            judge_error=_as_stored(answer),
            judge_failures=proposal.judge_failures + 1,
            ask_at=timezone.now() + pause,
        )
        return

    row.update(judge_error="", judge_failures=0, ask_at=None)
    if answer.turn is not None:
        row.update(
            turn=answer.turn,
            reason=storable_text(answer.reason),
            judge=model,
            passing=None,
            was_compared=False,
        )


def _as_stored(error: InferenceError) -> str:
    return without_secrets(storable_text(str(error)))
