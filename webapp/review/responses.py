"""What the API and the agreement page say about queues, raters and comparisons."""

from typing import Any

from pydantic import Field

from learning.types.records import Record
from webapp.review.evaluation_needs import LabelsWanted


class Rater(Record):
    """A reviewer or a judge."""

    name: str
    source: str


class RaterAgreement(Record):
    """How far two raters agree. Intervals are at 95%."""

    raters: list[Rater]
    items: int
    errors: int = Field(description="Items left out because a rater gave no usable answer.")
    choices: list[str]
    confusion: list[list[int]] = Field(description="The first rater's choices are the rows.")
    share: float | None = Field(description="The share of items with the same answer.")
    share_interval: tuple[float, float] | None
    kappa: float | None = Field(description="Cohen's kappa. Null if all answers are the same.")
    kappa_interval: tuple[float, float] | None

    @property
    def may_be_chance(self) -> bool:
        return self.kappa_interval is not None and self.kappa_interval[0] <= 0

    @property
    def counts_by_choice(self) -> list[tuple[str, list[int]]]:
        """Return each of the first rater's choices, with its row of `confusion`."""
        return list(zip(self.choices, self.confusion, strict=True))


class AuthorPreference(Record):
    """How the first author's replies fared against the second's, by reviewers' votes."""

    authors: tuple[str, str]
    interval: tuple[float, float] | None = Field(description="Of the share won, without ties.")
    wins: int
    losses: int
    ties: int


class AgreementResponse(Record):
    flags: list[RaterAgreement]
    comparisons: list[RaterAgreement]
    preferences: list[AuthorPreference]


class ComparisonIdsResponse(Record):
    ids: list[str] = Field(description="The id of each comparison, in the order of the request.")


class GatheredResponse(Record):
    added: int = Field(description="The number of new pairs.")


class QueueResponse(Record):
    """A review queue."""

    id: int
    name: str
    priority: str
    filter: dict[str, Any]
    random_percent: int
    overlap_percent: int
    closed: bool
    default: bool = Field(description="Whether it is the queue of all traces.")
    answered: int
    left: int
    labels_wanted: LabelsWanted


class QueueList(Record):
    items: list[QueueResponse]


class RankingResponse(Record):
    current: bool = Field(description="Whether the order has all that came before the first poll.")
    error: str | None = Field(description="Why the latest ranking failed. The queue still works.")


class ItemResponse(Record):
    """A trace that is reserved for the key, with what the queue asks about it."""

    id: int
    asks: str = Field(description="flag, or correction if a wrong reply should be corrected.")
    at_random: bool
    split: str = Field(description="train, validation or held-out.")
    trace_id: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]


class ItemList(Record):
    items: list[ItemResponse] = Field(description="Fewer than were asked for, if no more wait.")


class ItemStateResponse(Record):
    id: int
    state: str = Field(description="answered, skipped or, after an undo, reserved.")
