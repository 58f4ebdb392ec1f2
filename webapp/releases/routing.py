"""The gateway's database side: whose call it is, and who answers it."""

from dataclasses import dataclass, field

from learning.conversation import Conversation
from webapp.deployments.models import champion_of
from webapp.deployments.serving import Served
from webapp.projects.bare_routes import Refusal
from webapp.projects.models import ApiKey, Scope
from webapp.releases import live
from webapp.releases.models import Status
from webapp.traces.models import Arm
from webapp.traces.records import StoredCall


@dataclass(frozen=True)
class Routing:
    first: Served
    fallback: Served | None = None
    call: StoredCall | None = field(default_factory=lambda: StoredCall(turn=0))
    """The record to fill in, or None where nothing is recorded."""


def route(key: ApiKey, pinned: str | None, user: str, conversation: Conversation) -> Routing:
    project = key.project
    if pinned is not None:
        if Scope.ADMIN not in key.scopes:
            raise Refusal(403, "X-Tracewheel-Candidate needs a key with the scope admin.")
        named = project.candidates.select_related("endpoint", "adapter").filter(name=pinned).first()
        if named is None:
            raise Refusal(404, f"The project {project} has no candidate named {pinned}.")
        return Routing(Served.of(named), call=None)

    champion = Served.of(champion_of(project))
    release = project.releases.filter(status=Status.LIVE).first()
    if release is None:
        return Routing(champion)
    unit, arm = live.assign(release, user, conversation)
    source = release.rule.live_source
    call = StoredCall(
        turn=0, experiment=release.number, arm=arm.value, unit=unit, evidence_source=source
    )
    if arm == Arm.CHAMPION:
        return Routing(champion, call=call)
    return Routing(Served.of(release.challenger), champion, call)
