"""The tools that try a rubric draft on the project's labels, and read the result."""

from datetime import UTC, datetime, time
from typing import Annotated

from django.db import transaction
from django.utils import timezone
from pydantic import Field, SkipValidation

from learning.errors import UserError
from learning.formats.validation import read_as
from learning.rewards.schema_cost import cost_error
from learning.rewards.terms import CheckTerm, Rubric, Term, WebhookTerm
from learning.types.json_values import storable
from webapp.core.jobs import ACTIVE
from webapp.mcp_server.results import (
    NextStart,
    Number,
    Result,
    Shown,
    Start,
    ToolContext,
    cut,
    key_of,
    next_start,
    one_page,
    project_of,
)
from webapp.mcp_server.rubrics import HIDDEN_URL
from webapp.mcp_server.visibility import hidden_ids
from webapp.projects.actions import audit
from webapp.projects.models import ApiKey, Project
from webapp.rubrics.findings import CalibrationRow, TrialFindings, TrialVerdict, VerdictCounts
from webapp.rubrics.models import AGENT_AUTHOR, Trial, current_rubric

TRIALS_PER_DAY = 20
_AUDIT_ACTION = "mcp.try_rubric"
_VERDICTS_SHOWN = 5
_ERROR_CHARACTERS = 1000


class VerdictView(Shown):
    trace_id: str | None
    label: str
    """The reviewer's verdict."""
    verdict: str
    """The draft's verdict."""
    previous_verdict: str | None
    """The verdict of the rubric in use, in the list of changes."""
    untrusted_question: str
    untrusted_reason: str


class AgreementView(Shown):
    term: str | None
    """Null for the whole draft."""
    counts: VerdictCounts
    kappa: float | None
    auc: float | None
    auc_interval: tuple[float, float] | None
    may_be_chance: bool
    disagreements: list[VerdictView]
    """The first few."""


class Findings(Shown):
    labels: int
    """How many labels the draft was measured on."""
    agreement: list[AgreementView]
    changed_count: int
    """The verdicts that differ from those of the rubric in use."""
    changed: list[VerdictView]
    rollout_groups: int
    reordered_groups: int
    """Those of the latest training groups in which the draft would prefer another reply."""
    next_start: NextStart


class TrialView(Result):
    trial_id: int | None
    state: str
    """valid (nothing was started), queued, running, done, failed or cancelled."""
    trials_left_today: int
    untrusted_error: str = ""
    findings: Findings | None = None


def try_rubric(
    context: ToolContext,
    # They are validated below, since compiling their patterns would block the event loop.
    terms: Annotated[SkipValidation[list[Term]], Field(description="All terms of the draft.")],
    validate_only: Annotated[bool, Field(description="Only check the draft. It is free.")] = False,
) -> TrialView:
    """Check a rubric draft, and start measuring how well it agrees with reviewers' labels.

    The draft is not saved. Call get_trial every few seconds until the state is done or failed.
    A trial can call a paid judge, so a project gets one at a time, and a limited number a day.
    """
    key = key_of(context)
    draft = read_as(Rubric, {"terms": storable(terms, set())})
    for term in draft.terms:
        schema = term.json_schema if isinstance(term, CheckTerm) else None
        if schema and (error := cost_error(schema)):
            raise UserError(f"The JSON schema of {term.name} cannot be used: {error}.")
    draft = _with_saved_webhooks(key.project, draft)
    if validate_only:
        return TrialView(trial_id=None, state="valid", trials_left_today=_trials_left(key.project))
    return _view(_start_trial(key=key, draft=draft))


def get_trial(
    context: ToolContext,
    trial_id: Annotated[Number, Field(description="The id that try_rubric gave.")],
    start: Start = 0,
) -> TrialView:
    """Read a trial's state and, once it is done, how the draft and each term agree with labels.

    An AUC of 0.5 is chance. Read the disagreements with get_trace before you change a term.
    """
    # People's drafts may hold what an agent must not see.
    trials = project_of(context).trials.filter(author__startswith=AGENT_AUTHOR)
    trial = trials.filter(pk=trial_id).first()
    if trial is None:
        raise UserError(f"There is no trial {trial_id}. Start one with try_rubric.")
    return _view(trial, start)


def _with_saved_webhooks(project: Project, draft: Rubric) -> Rubric:
    """Give webhook terms their saved addresses. An agent cannot have traces sent anywhere else."""
    saved = current_rubric(project).rubric
    urls = {term.name: term.url for term in saved.terms if isinstance(term, WebhookTerm)}
    terms: list[Term] = []
    for term in draft.terms:
        if isinstance(term, WebhookTerm):
            if term.name not in urls or term.url != HIDDEN_URL:
                raise UserError(
                    f"The webhook term {term.name} must have the name and url that get_rubric "
                    "gives. Only a person can add one, or change its address."
                )
            term = term.model_copy(update={"url": urls[term.name]})
        terms.append(term)
    return Rubric(terms=terms)


@transaction.atomic
def _start_trial(*, key: ApiKey, draft: Rubric) -> Trial:
    """Start a trial, or return an equal one that is active, as after a repeated request."""
    project = key.project
    project.lock()
    terms = draft.terms_as_json()
    active = project.trials.filter(author__startswith=AGENT_AUTHOR, state__in=ACTIVE).first()
    if active and active.terms == terms:
        return active
    if active:
        raise UserError(f"Trial {active.pk} has not ended. Wait for it with get_trial.")
    if not _trials_left(project):
        raise UserError(
            f"This project's agents have had their {TRIALS_PER_DAY} trials for today. Wait until "
            "midnight UTC, or ask a person to try the draft on the Rubric page."
        )

    trial = project.trials.create(terms=terms, author=AGENT_AUTHOR + key.actor)
    audit(project, key.actor, _AUDIT_ACTION, trial=trial.pk)
    trial.send()
    return trial


def _trials_left(project: Project) -> int:
    # They are counted in the audit log, since an erasure deletes trials.
    midnight = datetime.combine(timezone.now().date(), time(), UTC)
    today = project.audit_log.filter(action=_AUDIT_ACTION, created_at__gte=midnight)
    return max(0, TRIALS_PER_DAY - today.count())


def _view(trial: Trial, start: int = 0) -> TrialView:
    result = trial.result
    return TrialView(
        trial_id=trial.pk,
        state=trial.state,
        trials_left_today=_trials_left(trial.project),
        untrusted_error=cut(trial.error, _ERROR_CHARACTERS),
        findings=_findings(trial.project, result, start) if result else None,
    )


def _findings(project: Project, result: TrialFindings, start: int) -> Findings:
    rows = one_page(_agreement(project, row) for row in result.calibrations[start:])
    return Findings(
        labels=result.label_count,
        agreement=rows,
        changed_count=result.change_count,
        changed=_verdicts(project, result.changed_verdicts),
        rollout_groups=result.group_count,
        reordered_groups=len(result.reversals),
        next_start=next_start(start, len(rows), len(result.calibrations)),
    )


def _agreement(project: Project, row: CalibrationRow) -> AgreementView:
    return AgreementView(
        term=row.term,
        counts=row.counts,
        kappa=row.agreement.kappa,
        auc=row.auc,
        auc_interval=row.auc_interval,
        may_be_chance=row.may_be_chance,
        disagreements=_verdicts(project, row.disagreements),
    )


def _verdicts(project: Project, verdicts: list[TrialVerdict]) -> list[VerdictView]:
    hidden = hidden_ids(project, [verdict.trace_id for verdict in verdicts])
    visible = [verdict for verdict in verdicts if verdict.trace_id not in hidden]
    return [
        VerdictView(
            trace_id=verdict.trace_id,
            label=verdict.label,
            verdict=verdict.verdict,
            previous_verdict=verdict.previous_verdict,
            untrusted_question=verdict.question,
            untrusted_reason=verdict.reason,
        )
        for verdict in visible[:_VERDICTS_SHOWN]
    ]
