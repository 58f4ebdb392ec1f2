"""What the API and the agreement page say about raters and comparisons."""

from pydantic import Field

from learning.types.records import Record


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
