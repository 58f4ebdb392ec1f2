from typing import Any, Literal
from urllib.parse import urlencode

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel, Field

from learning.formats.native import read_as
from learning.rewards.terms import Text
from learning.types.json_values import parse_json
from webapp.deployments.actions import set_promotion_paused
from webapp.deployments.models import candidate_named
from webapp.projects.access import KeyAuth, KeyRequest
from webapp.projects.models import Scope
from webapp.releases import actions
from webapp.releases.models import Pin, Release
from webapp.releases.pins import PinRequest, pin_case, unpin_case
from webapp.releases.ratings import OutcomeRecord, add_outcome
from webapp.releases.status import Status
from webapp.releases.time_estimate import outlook_of
from webapp.traces.api import documented_body

router = Router(tags=["releases"])


class ReleaseRequest(BaseModel):
    challenger: Text


class OverrideRequest(BaseModel):
    to: Literal["live", "promoted"] = "promoted"
    reason: Text = Field(max_length=2000)


class ChampionRequest(BaseModel):
    candidate: Text


class PromotionRequest(BaseModel):
    paused: bool


def _describe(release: Release) -> dict[str, Any]:
    own = ["number", "status", "reason", "offline", "shadow", "live", "holdback", "overrides"]
    return model_to_dict(release, own) | {
        "champion": release.champion.name,
        "challenger": release.challenger.name,
        "rule": release.rule.model_dump() | {"sentence": release.rule.sentence()},
        "conversations": f"/api/v1/traces?{urlencode({'adapter': release.challenger.name})}",
    }


def _describe_pin(pin: Pin) -> dict[str, Any]:
    return model_to_dict(pin, ["id", "trace_id", "messages", "expected", "match", "author"])


def _release(request: KeyRequest, number: int) -> Release:
    return get_object_or_404(request.auth.project.releases, number=number)


@router.get("/releases")
def list_releases(request: KeyRequest) -> dict[str, Any]:
    return {"items": [_describe(release) for release in request.auth.project.releases.all()]}


@router.post("/releases")
def post_release(request: KeyRequest, body: ReleaseRequest) -> dict[str, Any]:
    """Sends a candidate to the gate."""
    challenger = get_object_or_404(request.auth.project.candidates, name=body.challenger)
    return _describe(actions.open_release(challenger=challenger, actor=request.auth.actor))


@router.get("/releases/{int:number}")
def get_release(request: KeyRequest, number: int) -> dict[str, Any]:
    release = _release(request, number)
    return _describe(release) | {"outlook": outlook_of(release)}


@router.post("/releases/{int:number}/check")
def post_check(request: KeyRequest, number: int) -> dict[str, Any]:
    """Reads the live evidence now, as the scheduler does every few seconds."""
    release = _release(request, number)
    actions.check(release=release)
    return _describe(release)


@router.post("/releases/{int:number}/promote")
def post_promote(request: KeyRequest, number: int) -> dict[str, Any]:
    """Approves a release that has passed the gate."""
    release = _release(request, number)
    actions.promote(release=release, actor=request.auth.actor)
    return _describe(release)


@router.post("/releases/{int:number}/stop")
def post_stop(request: KeyRequest, number: int) -> dict[str, Any]:
    release = _release(request, number)
    actions.stop_release(release=release, actor=request.auth.actor)
    return _describe(release)


@router.post("/releases/{int:number}/live")
def post_live(request: KeyRequest, number: int) -> dict[str, Any]:
    """Ends the shadow stage, and starts the live test."""
    release = _release(request, number)
    actions.end_shadow(release=release, actor=request.auth.actor)
    return _describe(release)


@router.post("/releases/{int:number}/override")
def post_override(request: KeyRequest, number: int, body: OverrideRequest) -> dict[str, Any]:
    release = _release(request, number)
    actions.override(
        release=release, to=Status(body.to), reason=body.reason, actor=request.auth.actor
    )
    return _describe(release)


@router.post("/releases/{int:number}/rollback")
def post_rollback(request: KeyRequest, number: int) -> dict[str, Any]:
    """Brings the old champion back, and pauses automatic promotion."""
    release = _release(request, number)
    actions.roll_back(release=release, actor=request.auth.actor)
    return _describe(release)


@router.put("/promotion")
def put_promotion(request: KeyRequest, body: PromotionRequest) -> dict[str, Any]:
    """Pauses or resumes automatic promotion."""
    set_promotion_paused(project=request.auth.project, paused=body.paused, actor=request.auth.actor)
    return body.model_dump()


@router.put("/champion")
def put_champion(request: KeyRequest, body: ChampionRequest) -> dict[str, Any]:
    """Names the model to start from, before any promotion."""
    candidate = candidate_named(request.auth.project, body.candidate)
    actions.start_from(candidate=candidate, actor=request.auth.actor)
    return body.model_dump()


@router.post("/outcomes", auth=KeyAuth(*Scope), openapi_extra=documented_body(OutcomeRecord))
def post_outcome(request: KeyRequest) -> dict[str, Any]:
    """What came of a session. A repeat changes nothing."""
    record = read_as(OutcomeRecord, parse_json(request.body))
    return {"duplicate": not add_outcome(project=request.auth.project, record=record)}


@router.get("/pins")
def list_pins(request: KeyRequest) -> dict[str, Any]:
    return {"items": [*map(_describe_pin, request.auth.project.pins.all())]}


@router.post("/pins", openapi_extra=documented_body(PinRequest))
def post_pin(request: KeyRequest) -> dict[str, Any]:
    """Pins a case that every challenger must pass."""
    asked = read_as(PinRequest, parse_json(request.body))
    return _describe_pin(
        pin_case(project=request.auth.project, asked=asked, actor=request.auth.actor)
    )


@router.delete("/pins/{int:pin}")
def delete_pin(request: KeyRequest, pin: int) -> dict[str, Any]:
    unpin_case(pin=get_object_or_404(request.auth.project.pins, pk=pin), actor=request.auth.actor)
    return {}
