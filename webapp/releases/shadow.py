"""The shadow stage: the challenger answers live requests too, and nobody gets its replies.

The gateway asks the challenger, and passes both replies to `record_shadow`.
"""

from typing import Any, NamedTuple, cast

from django.db import transaction
from django.db.models import Avg, Count

from learning.stats.intervals import proportion_interval
from learning.stats.tally import is_uneven
from learning.types import Message, text_of
from learning.types.json_values import parse_if_json, storable
from webapp.core.indented_json import indented_json
from webapp.projects.models import Project
from webapp.releases import blind_review
from webapp.releases.evidence import ShadowEvidence
from webapp.releases.models import Release
from webapp.releases.status import GateDecision, Status
from webapp.traces.lookups import find_trace, traces_by_id

_MIN_FAILURES_TO_REJECT = 5
_VOTE_ALPHA = 0.05


class _ReviewQuota(NamedTuple):
    order: int
    """Reviewers get the pairs with the lowest order first."""
    max_pairs: int


_QUOTA_BY_DIFFERENCE = {
    "tools": _ReviewQuota(order=1, max_pairs=200),
    "text": _ReviewQuota(order=2, max_pairs=100),
}


@transaction.atomic
def record_shadow(*, project: int, number: int, case: dict[str, Any]) -> None:
    """Store how the two replies to one request differ, and offer them for review if they do.

    `case` is the gateway's spooled entry. It has the reply's `id`, the request's `messages`, the
    `champion`, and the `challenger` or its `error`. Each side has a `message` and a `latency_ms`.
    """
    release = Release.objects.filter(project=project, number=number, status=Status.SHADOW).first()
    if release is None:
        return

    case = storable(case, set())
    champion = case["champion"]
    challenger = case.get("challenger")
    difference = "failed"
    challenger_ms = None
    if challenger:
        difference = _difference(champion["message"], challenger["message"])
        challenger_ms = challenger["latency_ms"]

    quota = _QUOTA_BY_DIFFERENCE.get(difference)
    wanted_quota = quota if quota and _has_room(release, quota) else None
    if wanted_quota:
        release.project.lock()
    else:
        # Nearly every call comes this way, and must not make the project's other writers wait.
        release.project.lock_shared()

    error = case.get("error", "")
    if error and _may_be_erased(release.project, case["id"]):
        # A provider's error may quote the request.
        error = ""

    release.shadow_replies.get_or_create(
        reply_id=case["id"],
        defaults={
            "difference": difference,
            "error": error,
            "champion_ms": champion["latency_ms"],
            "challenger_ms": challenger_ms,
        },
    )
    if wanted_quota:
        _offer_for_review(release, case, wanted_quota)


def _may_be_erased(project: Project, call_id: str) -> bool:
    """Say whether a call may have been erased while its shadow reply was on its way."""
    return project.erased_users.exists() and not traces_by_id(project, [call_id])


def _has_room(release: Release, quota: _ReviewQuota) -> bool:
    return blind_review.pairs_of(release, f"shadow-{quota.order}").count() < quota.max_pairs


def _offer_for_review(release: Release, case: dict[str, Any], quota: _ReviewQuota) -> None:
    # Another process may have taken the last place before the lock was held.
    if not _has_room(release, quota):
        return
    trace, _ = find_trace(release.project, case["id"])
    if trace is None:
        # With no trace, the pair would outlive its user's deletion.
        return
    blind_review.add_pair(
        release,
        name=f"shadow-{quota.order}-{case['id']}",
        trace=trace,
        messages=case["messages"],
        champion_reply=_as_markdown(case["champion"]["message"]),
        challenger_reply=_as_markdown(case["challenger"]["message"]),
    )


def _difference(champion: dict[str, Any], challenger: dict[str, Any]) -> str:
    if _tool_calls(champion) != _tool_calls(challenger):
        return "tools"
    if _as_markdown(champion) != _as_markdown(challenger):
        return "text"
    return "same"


def _tool_calls(message: dict[str, Any]) -> list[str]:
    """Return a message's tool calls as JSON, in which ids, order and spacing make no difference."""
    calls = []
    for call in message.get("tool_calls") or []:
        function = call.get("function") or call
        essentials = {
            "name": function.get("name"),
            "arguments": parse_if_json(function.get("arguments")),
        }
        calls.append(indented_json(essentials, sort_keys=True))
    return sorted(calls)


def _as_markdown(message: dict[str, Any]) -> str:
    text = text_of(cast(Message, message)).strip()
    code_blocks = [f"```json\n{call}\n```" for call in _tool_calls(message)]
    return "\n\n".join([text, *code_blocks]).strip()


def decide_shadow(release: Release) -> GateDecision[ShadowEvidence]:
    """Decide on LIVE once the stage has its requests and nothing speaks against the challenger."""
    evidence = _gather_evidence(release)
    if objection := _objection(release, evidence):
        return GateDecision(Status.REJECTED, objection, evidence)

    # Calls go on arriving between two checks, so the count can pass the rule's.
    wanted = release.rule.shadow_requests
    progress = f"{evidence.requests} of {wanted} requests"
    if evidence.requests > wanted:
        progress = f"{evidence.requests} requests, where the rule asks for {wanted}"
    reason = (
        f"The challenger has shadowed {progress}: {evidence.other_tools} differ in their tool "
        f"calls, and {evidence.other_text} in their text."
    )
    status = Status.LIVE if evidence.done else Status.SHADOW
    return GateDecision(status, reason, evidence)


def _gather_evidence(release: Release) -> ShadowEvidence:
    replies = release.shadow_replies.all()
    counts = dict(replies.values_list("difference").annotate(Count("pk")))
    requests = sum(counts.values())
    latency = replies.aggregate(champion=Avg("champion_ms"), challenger=Avg("challenger_ms"))
    return ShadowEvidence(
        requests=requests,
        done=requests >= release.rule.shadow_requests,
        same=counts.get("same", 0),
        other_text=counts.get("text", 0),
        other_tools=counts.get("tools", 0),
        failed=counts.get("failed", 0),
        champion_ms=latency["champion"],
        challenger_ms=latency["challenger"],
    )


def _objection(release: Release, evidence: ShadowEvidence) -> str:
    """Return the reason to reject the challenger, or "" if there is none."""
    if evidence.failed >= _MIN_FAILURES_TO_REJECT:
        lowest_failure_rate, _ = proportion_interval(evidence.failed, evidence.requests)
        if lowest_failure_rate > release.rule.max_error_rise:
            last_failure = release.shadow_replies.filter(difference="failed").latest("pk")
            return (
                f"In the shadow, the challenger failed {evidence.failed} of {evidence.requests} "
                f"requests. {last_failure.error}"
            )

    votes = blind_review.count_votes(release, "shadow")
    champion_leads = votes.champion > votes.challenger
    if champion_leads and is_uneven(votes.champion, votes.challenger, _VOTE_ALPHA):
        return (
            f"In the shadow, reviewers prefer the champion's reply {votes.champion} times "
            f"to {votes.challenger}."
        )
    return ""
