"""The challenger answers live requests too, and nobody gets its replies."""

import json
from typing import Any, cast

from django.db import transaction
from django.db.models import Avg, Count

from learning.stats.agreement import wilson_interval
from learning.stats.tally import is_uneven
from learning.types import Message, text_of
from learning.types.json_values import storable, unwrap
from webapp.releases import blind
from webapp.releases.models import Release
from webapp.releases.status import GateDecision, Status
from webapp.traces.lookups import find

# By kind of difference: its place in the review, and how many are offered.
_OFFERED = {"tools": (1, 200), "text": (2, 100)}


def _calls(message: dict[str, Any]) -> list[str]:
    functions = [call.get("function") or call for call in message.get("tool_calls") or []]
    described = (
        {"name": function.get("name"), "arguments": unwrap(function.get("arguments"))}
        for function in functions
    )
    return sorted(json.dumps(it, sort_keys=True, ensure_ascii=False, indent=2) for it in described)


def _shown(message: dict[str, Any]) -> str:
    blocks = (f"```json\n{call}\n```" for call in _calls(message))
    return "\n\n".join([text_of(cast(Message, message)).strip(), *blocks]).strip()


@transaction.atomic
def record_shadow(*, project: int, number: int, case: dict[str, Any]) -> None:
    if not (
        release := Release.objects.filter(
            project=project, number=number, status=Status.SHADOW
        ).first()
    ):
        return
    release.project.lock()
    case = storable(case, set())
    old = case["champion"]
    new = case.get("challenger")
    difference = "failed"
    if new:
        difference = "same" if _shown(old["message"]) == _shown(new["message"]) else "text"
        difference = difference if _calls(old["message"]) == _calls(new["message"]) else "tools"
    facts = {"difference": difference, "error": case.get("error", "")}
    facts |= {"champion_ms": old["latency_ms"], "challenger_ms": new and new["latency_ms"]}
    release.shadow_replies.get_or_create(reply_id=case["id"], defaults=facts)
    place, most = _OFFERED.get(difference, (0, 0))
    wanted = new and blind.pairs_of(release, f"shadow-{place}").count() < most
    # With no trace, the pair would outlive its user's deletion.
    if wanted and (trace := find(release.project, case["id"])[0]):
        replies = {"first": _shown(old["message"]), "second": _shown(new["message"])}
        name = f"shadow-{place}-{case['id']}"
        blind.add_pair(release, name, trace.pk, messages=case["messages"], **replies)


def read(release: Release) -> GateDecision:
    """LIVE once it has its requests and nothing speaks against the challenger."""
    rule = release.rule
    replies = release.shadow_replies.all()
    counts = dict.fromkeys(("same", "text", "tools", "failed"), 0)
    counts |= dict(replies.values_list("difference").annotate(Count("pk")))
    total = sum(counts.values())
    votes = blind.votes_on(release, "shadow")
    evidence = {"requests": total, "done": total >= rule.shadow_requests, **counts}
    evidence |= replies.aggregate(champion=Avg("champion_ms"), challenger=Avg("challenger_ms"))
    if (
        counts["failed"] >= 5
        and wilson_interval(counts["failed"] / total, total)[0] > rule.max_error_rise
    ):
        cause = replies.filter(difference="failed").latest("pk").error
        reason = (
            f"In the shadow, the challenger failed {counts['failed']} of {total} requests. {cause}"
        )
        return GateDecision(Status.REJECTED, reason, evidence)
    old = votes["champion"]
    new = votes["challenger"]
    if old > new and is_uneven(old, new, 0.05):
        reason = f"In the shadow, reviewers prefer the champion's reply {old} times to {new}."
        return GateDecision(Status.REJECTED, reason, evidence)
    reason = (
        f"The challenger has shadowed {total} of {rule.shadow_requests} requests: "
        f"{counts['tools']} differ in their tool calls, and {counts['text']} in their text."
    )
    return GateDecision(Status.LIVE if evidence["done"] else Status.SHADOW, reason, evidence)
