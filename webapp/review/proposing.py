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
from webapp.datasets.passing_traces import FAILURES_AT_ONCE, Compared, PassingTraces
from webapp.datasets.proposals import basis_of, reviewer_notes
from webapp.datasets.staleness import notice_changes
from webapp.projects.models import Project
from webapp.review.models import ProposalJob
from webapp.rubrics.judges import has_own_judge, judge_for, judge_name, setting_of
from webapp.traces.models import Trace
from webapp.traces.verdicts import verdicts_on

_ASKED_AT_ONCE = 32
_REST_AFTER_A_CRASH = timedelta(minutes=1)
_FIRST_RETRY = timedelta(minutes=1)
# The pause doubles with each failure, up to about four hours.
_MOST_DOUBLINGS = 8


def start_if_due(*, project: Project) -> None:
    """Look for changes, and start a job if any proposal is to be made or asked for."""
    setting = setting_of(project)
    limits = [setting.encrypted_key, setting.daily_tokens, setting.max_characters]
    notice_changes(project=project, judge_settings=[_judge_identity(project), *limits])
    if not (_stale(project).exists() or _to_ask(project).exists()):
        return
    with transaction.atomic():
        project.lock()
        if last := project.proposal_jobs.order_by("pk").last():
            is_recent = last.heartbeat_at > timezone.now() - _REST_AFTER_A_CRASH
            if last.active or (last.state == State.FAILED and is_recent):
                return
        project.proposal_jobs.all().delete()
        project.proposal_jobs.create().send()


def make_proposals(job: ProposalJob) -> None:
    """Comparisons go ahead of each batch for the judge, so a slow judge never holds them up."""
    while job.update_if_held():
        # Its preferences may have changed meanwhile.
        project = Project.objects.get(pk=job.project_id)
        # Read before the passes are, so that a pass which comes later marks them stale again.
        stale = list(_stale(project).order_by("group", "-trace_id").values_list("pk", "stale_at"))
        passes = PassingTraces(project, failure_sources(project))
        for start in range(0, len(stale), FAILURES_AT_ONCE):
            _remake(project, dict(stale[start : start + FAILURES_AT_ONCE]), passes)
            if not job.update_if_held():
                return
        if due := list(_to_ask(project).order_by("ask_at")[:_ASKED_AT_ONCE]):
            _ask_judge(project, due)
        else:
            job.end(State.DONE)


def _stale(project: Project) -> QuerySet[Proposal]:
    return project.proposals.filter(stale_at__isnull=False)


def _to_ask(project: Project) -> QuerySet[Proposal]:
    return project.proposals.filter(ask_at__isnull=False, ask_at__lte=timezone.now())


def _judge_identity(project: Project) -> list[str]:
    if not has_own_judge(project):
        return []
    return [setting_of(project).url or settings.JUDGE_URL, judge_name(project)]


def _question(basis: str, judge: list[str]) -> str:
    return digest([basis, judge]) if judge else ""


def _traces_of(proposals: Sequence[Proposal]) -> dict[int, Trace]:
    traces = Trace.objects.defer("metadata").prefetch_related("labels")
    return traces.in_bulk([proposal.trace_id for proposal in proposals])


def _remake(project: Project, marks: dict[int, datetime | None], passes: PassingTraces) -> None:
    """Bring some rows up to date. `marks` has each one's `stale_at`, as the job found it."""
    proposals = list(Proposal.objects.filter(pk__in=marks))
    traces = _traces_of(proposals)
    judge = _judge_identity(project)
    kept = {}
    to_compare = []
    for proposal in proposals:
        trace = traces.get(proposal.trace_id)
        if trace is None or trace.incomplete or not (verdicts := passes.verdicts_on(trace)).failed:
            continue
        kept[proposal.pk] = proposal
        # Once a turn is flagged, the row is hidden but kept, so that an undo finds it again.
        if verdicts.needs_first_wrong_turn:
            _rebase(proposal, basis_of(trace, verdicts), judge)
            if not proposal.judge:
                to_compare.append(proposal)

    compared = passes.compare([traces[proposal.trace_id] for proposal in to_compare])
    for proposal in to_compare:
        _take_comparison(proposal, compared.get(proposal.trace_id))
    _store(project, marks, kept)


def _rebase(proposal: Proposal, basis: str, judge: list[str]) -> None:
    """Forget what the judge said, unless the same judge would be asked the same again."""
    proposal.basis = basis
    if proposal.question != (question := _question(basis, judge)):
        proposal.question = question
        proposal.ask_at = timezone.now() if judge else None
        proposal.judge = ""
        proposal.judge_error = ""
        proposal.judge_failures = 0


def _take_comparison(proposal: Proposal, compared: Compared | None) -> None:
    parting = compared.parting if compared else None
    proposal.passing_id = compared.passing if compared else None
    proposal.was_compared = compared is not None
    proposal.turn = parting.turn if parting else None
    proposal.reason = storable_text(parting.reason) if parting else ""


@transaction.atomic
def _store(project: Project, marks: dict[int, datetime | None], kept: dict[int, Proposal]) -> None:
    """Save the rows that are kept, and delete the others. One that was marked again stays stale."""
    project.lock()
    passes = Trace.objects.filter(pk__in=[proposal.passing_id or 0 for proposal in kept.values()])
    remaining = {None, *passes.values_list("pk", flat=True)}
    for pk, stale_at in list(Proposal.objects.filter(pk__in=marks).values_list("pk", "stale_at")):
        if stale_at != marks[pk]:
            continue
        if pk not in kept:
            Proposal.objects.filter(pk=pk).delete()
        elif kept[pk].passing_id in remaining:
            kept[pk].stale_at = None
            kept[pk].save()


def _ask_judge(project: Project, due: list[Proposal]) -> None:
    traces = _traces_of(due)
    sources = failure_sources(project)
    judge = _judge_identity(project)
    cases = {}
    for proposal in due:
        if trace := traces.get(proposal.trace_id):
            verdicts = verdicts_on(trace, sources)
            if judge and proposal.question == _question(basis_of(trace, verdicts), judge):
                suspects = suspect_turns(verdicts)
                cases[proposal] = FailureCase(
                    trace.conversation, suspects, reviewer_notes(verdicts)
                )
            else:
                # What has changed marks it stale, and then it is asked about anew.
                Proposal.objects.filter(pk=proposal.pk).update(ask_at=None, question="")
    if not cases:
        return

    asked_at = timezone.now()
    try:
        answers = judge_first_wrong_turns(judge_for(project), list(cases.values()))
    except UserError as error:
        answers = [InferenceError(str(error))] * len(cases)
    with transaction.atomic():
        project.lock()
        for proposal, answer in zip(cases, answers, strict=True):
            _record(proposal, answer, model=judge[1])
        errors = [answer for answer in answers if isinstance(answer, InferenceError)]
        is_down = len(errors) == len(answers) and all(error.transient for error in errors)
        if is_down:
            # The others would each wait for the same error.
            later = timezone.now() + _FIRST_RETRY
            _to_ask(project).update(judge_error=_as_stored(errors[0]), ask_at=later)
        if Trace.objects.filter(pk__in=traces).count() < len(traces):
            # An erasure has emptied the judge's cache meanwhile, and these replies quote its user.
            project.judge_replies.filter(created_at__gte=asked_at).delete()


def _record(proposal: Proposal, answer: JudgedTurn | InferenceError, model: str) -> None:
    """Where the judge fails or cannot tell, what the comparison proposed stays."""
    row = Proposal.objects.filter(pk=proposal.pk, question=proposal.question)
    if isinstance(answer, InferenceError):
        pause = _FIRST_RETRY * 2 ** min(proposal.judge_failures, _MOST_DOUBLINGS)
        row.update(
            judge_error=_as_stored(answer),
            judge_failures=proposal.judge_failures + 1,
            ask_at=timezone.now() + pause,
        )
        return
    row.update(judge_error="", judge_failures=0, ask_at=None)
    if answer.turn is not None:
        reason = storable_text(answer.reason)
        row.update(turn=answer.turn, reason=reason, judge=model, passing=None, was_compared=False)


def _as_stored(error: InferenceError) -> str:
    return without_secrets(storable_text(str(error)))
