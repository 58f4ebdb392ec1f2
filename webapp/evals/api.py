"""The API's routes for online evals."""

from datetime import timedelta

from django.shortcuts import get_object_or_404
from django.utils import timezone
from ninja import Router

from learning.formats.validation import read_as
from webapp.core.api_bodies import parse_body
from webapp.core.responses import Empty
from webapp.evals import actions
from webapp.evals.forms import RuleRequest
from webapp.evals.models import Alert, Rule, RuleKind
from webapp.evals.pass_rates import pass_rates
from webapp.evals.responses import AlertList, AlertResponse, EvalRuleList, EvalRuleResponse
from webapp.projects.access import KeyRequest
from webapp.rubrics.models import current_rubric

router = Router(tags=["online evals"], exclude_unset=True, by_alias=True)


def _response(rule: Rule) -> EvalRuleResponse:
    return EvalRuleResponse(
        id=rule.pk,
        name=rule.name,
        kind=RuleKind(rule.kind),
        filter=rule.filter,
        sample_percent=rule.sample_percent,
        paused=rule.paused,
        rubric_version=rule.rubric_version.number if rule.rubric_version else None,
        last_30_days=pass_rates(rule, since=timezone.now() - timedelta(days=30)),
        calibration=rule.calibration,
    )


@router.get("/rules", response=EvalRuleList)
def list_rules(request: KeyRequest) -> EvalRuleList:
    """List the project's online evals, with their pass rates."""
    rules = request.auth.project.rules.all()
    return EvalRuleList(items=[_response(rule) for rule in rules])


@router.post("/rules", response=EvalRuleResponse)
def post_rule(request: KeyRequest) -> EvalRuleResponse:
    """Start an online eval.

    The body is `{name, kind?, filter?, sample_percent?, rubric_version?, alert_url?, backfill?}`.
    """
    key = request.auth
    body = read_as(RuleRequest, parse_body(request))
    version = None
    if body.kind == "rubric":
        number = body.rubric_version or current_rubric(key.project).number
        version = get_object_or_404(key.project.rubric_versions, number=number)
    rule = Rule(
        project=key.project,
        name=body.name,
        kind=body.kind,
        filter=body.filter.given(),
        sample_percent=body.sample_percent,
        rubric_version=version,
        alert_url=body.alert_url,
    )
    actions.create_rule(rule=rule, actor=key.actor)
    if body.backfill:
        actions.start_backfill(rule=rule, actor=key.actor)
    return _response(rule)


@router.post("/rules/{int:pk}/pause", response=EvalRuleResponse)
def post_rule_pause(request: KeyRequest, pk: int) -> EvalRuleResponse:
    """Pause an online eval, and end its back-fill."""
    rule = get_object_or_404(request.auth.project.rules, pk=pk)
    actions.set_paused(rule=rule, paused=True, actor=request.auth.actor)
    rule.refresh_from_db()
    return _response(rule)


@router.post("/rules/{int:pk}/resume", response=EvalRuleResponse)
def post_rule_resume(request: KeyRequest, pk: int) -> EvalRuleResponse:
    """Resume an online eval."""
    rule = get_object_or_404(request.auth.project.rules, pk=pk)
    actions.set_paused(rule=rule, paused=False, actor=request.auth.actor)
    rule.refresh_from_db()
    return _response(rule)


@router.post("/rules/{int:pk}/backfill", response=EvalRuleResponse)
def post_rule_backfill(request: KeyRequest, pk: int) -> EvalRuleResponse:
    """Have an online eval score the old traffic too. This resumes it."""
    rule = get_object_or_404(request.auth.project.rules, pk=pk)
    actions.start_backfill(rule=rule, actor=request.auth.actor)
    rule.refresh_from_db()
    return _response(rule)


@router.get("/alerts", response=AlertList)
def list_alerts(request: KeyRequest) -> AlertList:
    """List the alerts that nobody has dismissed, the newest first."""
    alerts = Alert.objects.filter(rule__project=request.auth.project, dismissed=False)
    items = [
        AlertResponse(
            id=alert.pk, rule=alert.rule_id, text=alert.text, since=alert.since, until=alert.until
        )
        for alert in alerts.order_by("-pk")
    ]
    return AlertList(items=items)


@router.post("/alerts/{int:pk}/dismiss", response=Empty)
def post_alert_dismiss(request: KeyRequest, pk: int) -> Empty:
    """Take an alert off the home page."""
    actions.dismiss_alert(alert=get_object_or_404(Alert, rule__project=request.auth.project, pk=pk))
    return Empty()
