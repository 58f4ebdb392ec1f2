"""The API's routes for releases, promotion, outcomes and pinned cases."""

from typing import Literal
from urllib.parse import urlencode

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel, Field

from learning.formats.validation import read_as
from learning.rewards.terms import NonEmptyText
from webapp.core.api_bodies import parse_body
from webapp.deployments.actions import set_promotion_paused
from webapp.deployments.api import describe_candidate
from webapp.deployments.models import candidate_named
from webapp.deployments.requests import ModelCorrection
from webapp.deployments.responses import CandidateRemovedResponse, CandidateResponse
from webapp.projects.access import KeyAuth, KeyRequest
from webapp.projects.models import Scope
from webapp.releases import actions, blind_review, candidates, first_champion, stages
from webapp.releases.live.time_estimate import estimate_for_release
from webapp.releases.models import Pin, Release
from webapp.releases.outcomes import OutcomeRecord, add_outcome
from webapp.releases.pins import PinRequest, pin_case, unpin_case
from webapp.releases.responses import (
    BlindReviewResponse,
    ChampionResponse,
    OutcomeResponse,
    PinList,
    PinRemoved,
    PinResponse,
    PromotionResponse,
    ReleaseDetailResponse,
    ReleaseList,
    ReleaseResponse,
    ReleaseRuleResponse,
)
from webapp.releases.status import Status
from webapp.traces.api import documented_body

router = Router(tags=["releases"], exclude_unset=True, by_alias=True)


class ReleaseRequest(BaseModel):
    challenger: NonEmptyText
    offline_only: bool = Field(False, description="Stop after the offline comparison.")


class OverrideRequest(BaseModel):
    to: Literal["live", "promoted"] = "promoted"
    reason: NonEmptyText = Field(max_length=actions.MAX_OVERRIDE_REASON_LENGTH)


class ChampionRequest(BaseModel):
    candidate: NonEmptyText


class PromotionRequest(BaseModel):
    paused: bool


def _release_or_404(request: KeyRequest, number: int) -> Release:
    return get_object_or_404(request.auth.project.releases, number=number)


def _release_response(release: Release) -> ReleaseResponse:
    rule = release.rule
    challengers_traces = urlencode({"adapter": release.challenger.name})
    return ReleaseResponse(
        number=release.number,
        status=Status(release.status),
        reason=release.reason,
        champion=release.champion.name,
        challenger=release.challenger.name,
        offline_only=release.offline_only,
        rule=ReleaseRuleResponse(**rule.model_dump(), in_words=rule.sentence()),
        offline=release.offline_evidence,
        shadow=release.shadow_evidence,
        live=release.live_evidence,
        holdback=release.holdback_evidence,
        overrides=release.gate_overrides,
        conversations=f"/api/v1/traces?{challengers_traces}",
    )


def _pin_response(pin: Pin) -> PinResponse:
    return PinResponse(
        id=pin.pk,
        trace_id=pin.trace_id,
        messages=pin.messages,
        expected=pin.expected,
        match=pin.match,
        author=pin.author,
    )


@router.get("/releases", response=ReleaseList)
def list_releases(request: KeyRequest) -> ReleaseList:
    """List the project's releases, the newest first."""
    releases = request.auth.project.releases.all()
    return ReleaseList(items=[_release_response(release) for release in releases])


@router.post("/releases", response=ReleaseResponse)
def post_release(request: KeyRequest, body: ReleaseRequest) -> ReleaseResponse:
    """Send a candidate to the gate."""
    challenger = candidate_named(request.auth.project, body.challenger)
    release = actions.open_release(
        challenger=challenger, offline_only=body.offline_only, actor=request.auth.actor
    )
    return _release_response(release)


@router.get("/releases/{int:number}", response=ReleaseDetailResponse)
def get_release(request: KeyRequest, number: int) -> ReleaseDetailResponse:
    """Get a release with its evidence, and an estimate of how long its live test will take."""
    release = _release_or_404(request, number)
    fields = dict(_release_response(release))
    return ReleaseDetailResponse(**fields, time_estimate=estimate_for_release(release))


@router.post("/releases/{int:number}/check", response=ReleaseResponse)
def post_check(request: KeyRequest, number: int) -> ReleaseResponse:
    """Read the live evidence now, as the scheduler does every few seconds."""
    release = _release_or_404(request, number)
    stages.advance_release(release=release)
    return _release_response(release)


@router.post("/releases/{int:number}/promote", response=ReleaseResponse)
def post_promote(request: KeyRequest, number: int) -> ReleaseResponse:
    """Approve a release that has passed the gate."""
    release = _release_or_404(request, number)
    actions.promote(release=release, actor=request.auth.actor)
    return _release_response(release)


@router.post("/releases/{int:number}/stop", response=ReleaseResponse)
def post_stop(request: KeyRequest, number: int) -> ReleaseResponse:
    """Stop a release that is under way."""
    release = _release_or_404(request, number)
    actions.stop_release(release=release, actor=request.auth.actor)
    return _release_response(release)


@router.post("/releases/{int:number}/live", response=ReleaseResponse)
def post_live(request: KeyRequest, number: int) -> ReleaseResponse:
    """End the shadow stage, and start the live test."""
    release = _release_or_404(request, number)
    actions.end_shadow(release=release, actor=request.auth.actor)
    return _release_response(release)


@router.post("/releases/{int:number}/override", response=ReleaseResponse)
def post_override(request: KeyRequest, number: int, body: OverrideRequest) -> ReleaseResponse:
    """Start the live test, or promote, in spite of the gate. The reason is kept."""
    release = _release_or_404(request, number)
    actions.override(
        release=release,
        to=Status(body.to),
        reason=body.reason,
        actor=request.auth.actor,
    )
    return _release_response(release)


@router.post("/releases/{int:number}/rollback", response=ReleaseResponse)
def post_rollback(request: KeyRequest, number: int) -> ReleaseResponse:
    """Bring the old champion back, and pause automatic promotion."""
    release = _release_or_404(request, number)
    actions.roll_back(release=release, actor=request.auth.actor)
    return _release_response(release)


@router.post("/releases/{int:number}/blind-review", response=BlindReviewResponse)
def post_blind_review(request: KeyRequest, number: int) -> BlindReviewResponse:
    """Offer the offline comparison's regressions to reviewers, as blind side-by-side pairs."""
    release = _release_or_404(request, number)
    blind_review.offer_regressions(release=release)
    return BlindReviewResponse(pairs=blind_review.pairs_of(release, "").count())


@router.put("/promotion", response=PromotionResponse)
def put_promotion(request: KeyRequest, body: PromotionRequest) -> PromotionResponse:
    """Pause or resume automatic promotion."""
    key = request.auth
    set_promotion_paused(project=key.project, paused=body.paused, actor=key.actor)
    return PromotionResponse(paused=body.paused)


@router.put("/champion", response=ChampionResponse)
def put_champion(request: KeyRequest, body: ChampionRequest) -> ChampionResponse:
    """Name the model to start from, before any promotion."""
    candidate = candidate_named(request.auth.project, body.candidate)
    first_champion.set_first_champion(candidate=candidate, actor=request.auth.actor)
    return ChampionResponse(candidate=body.candidate)


@router.patch("/candidates/{name}", response=CandidateResponse)
def patch_candidate(request: KeyRequest, name: str, body: ModelCorrection) -> CandidateResponse:
    """Correct the model of a candidate and its variants, or a provider's address or key."""
    candidate = candidate_named(request.auth.project, name)
    candidates.correct_model(candidate=candidate, correction=body, actor=request.auth.actor)
    return describe_candidate(candidate)


@router.delete("/candidates/{name}", response=CandidateRemovedResponse)
def delete_candidate(request: KeyRequest, name: str) -> CandidateRemovedResponse:
    """Remove a candidate that nothing needs any more."""
    candidate = candidate_named(request.auth.project, name)
    candidates.remove_candidate(candidate=candidate, actor=request.auth.actor)
    return CandidateRemovedResponse()


@router.post(
    "/outcomes",
    response=OutcomeResponse,
    auth=KeyAuth(Scope.INGEST, Scope.INFERENCE, Scope.ADMIN),
    openapi_extra=documented_body(OutcomeRecord),
)
def post_outcome(request: KeyRequest) -> OutcomeResponse:
    """Report what came of a session. A repeat changes nothing."""
    record = read_as(OutcomeRecord, parse_body(request))
    is_new = add_outcome(project=request.auth.project, record=record)
    return OutcomeResponse(duplicate=not is_new)


@router.get("/pins", response=PinList)
def list_pins(request: KeyRequest) -> PinList:
    """List the cases that every challenger must pass."""
    pins = request.auth.project.pins.all()
    return PinList(items=[_pin_response(pin) for pin in pins])


@router.post("/pins", response=PinResponse, openapi_extra=documented_body(PinRequest))
def post_pin(request: KeyRequest) -> PinResponse:
    """Pin a case that every challenger must pass."""
    body = read_as(PinRequest, parse_body(request))
    pin = pin_case(project=request.auth.project, request=body, actor=request.auth.actor)
    return _pin_response(pin)


@router.delete("/pins/{int:pin}", response=PinRemoved)
def delete_pin(request: KeyRequest, pin: int) -> PinRemoved:
    """Remove a pinned case."""
    pinned_case = get_object_or_404(request.auth.project.pins, pk=pin)
    unpin_case(pin=pinned_case, actor=request.auth.actor)
    return PinRemoved()
