"""What the API's routes for releases, pins and outcomes return."""

from typing import Any

from pydantic import Field

from learning.types.records import Record
from webapp.releases.evidence import GateOverride, LiveEvidence, OfflineEvidence, ShadowEvidence
from webapp.releases.live.time_estimate import LiveTestEstimate
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import Status


class ReleaseRuleResponse(ReleaseRule):
    """The rule that a release was opened with."""

    in_words: str = Field(serialization_alias="sentence")


class ReleaseResponse(Record):
    """A release. The evidence of a stage that has not run is an empty object."""

    number: int
    status: Status
    reason: str
    champion: str
    challenger: str
    offline_only: bool
    rule: ReleaseRuleResponse
    offline: OfflineEvidence
    shadow: ShadowEvidence
    live: LiveEvidence
    holdback: LiveEvidence
    overrides: list[GateOverride]
    conversations: str
    """The address that lists the conversations which the challenger served."""


class ReleaseDetailResponse(ReleaseResponse):
    """A release, with an estimate for its live test until that is over."""

    time_estimate: LiveTestEstimate | None = Field(alias="outlook")


class ReleaseList(Record):
    items: list[ReleaseResponse]


class BlindReviewResponse(Record):
    pairs: int = Field(description="The number of this release's pairs, voted on or not.")


class PromotionResponse(Record):
    paused: bool


class ChampionResponse(Record):
    candidate: str


class OutcomeResponse(Record):
    duplicate: bool


class PinResponse(Record):
    """A case that every challenger must pass."""

    id: int
    trace_id: str
    messages: list[dict[str, Any]]
    expected: str
    match: str
    author: str


class PinList(Record):
    items: list[PinResponse]


class PinRemoved(Record):
    """An empty object."""
