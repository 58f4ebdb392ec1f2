from datetime import timedelta
from typing import Any

from django.shortcuts import get_object_or_404
from django.utils import timezone
from ninja import Router

from learning.formats.native import read_as
from learning.types.json_values import parse_json
from webapp.evals import actions
from webapp.evals.forms import RuleRecord
from webapp.evals.models import Rule
from webapp.evals.pass_rates import pass_rates
from webapp.projects.access import KeyRequest
from webapp.rubrics.models import current_rubric

router = Router(tags=["online evals"])


def _describe(rule: Rule) -> dict[str, Any]:
    fields = {name: getattr(rule, name) for name in ("name", "filter", "sample_percent", "paused")}
    rates = pass_rates(rule, timezone.now() - timedelta(days=30))
    return fields | {"rubric_version": rule.rubric_version.number, "last_30_days": rates}


@router.get("/rules")
def list_rules(request: KeyRequest) -> dict[str, Any]:
    return {"items": [_describe(rule) for rule in request.auth.project.rules.all()]}


@router.post("/rules")
def post_rule(request: KeyRequest) -> dict[str, Any]:
    """Takes `{name, filter?, sample_percent?, rubric_version?, alert_url?, backfill?}`."""
    key = request.auth
    asked = read_as(RuleRecord, parse_json(request.body))
    number = asked.rubric_version or current_rubric(key.project).number
    rule = Rule(
        project=key.project,
        filter=asked.filter.given(),
        rubric_version=get_object_or_404(key.project.rubric_versions, number=number),
        **asked.model_dump(include={"name", "sample_percent", "alert_url"}),
    )
    actions.create_rule(rule=rule, actor=key.actor)
    if asked.backfill:
        actions.start_backfill(rule=rule, actor=key.actor)
    return _describe(rule)
