"""What the API's rubric routes return."""

from pydantic import Field

from learning.rewards.terms import Term
from learning.types.records import Record
from webapp.rubrics.findings import SuiteCase


class RubricResponse(Record):
    """One version of a project's rubric."""

    version: int
    terms: list[Term]
    author: str


class SavedRubricResponse(RubricResponse):
    """The version that is in use after a save."""

    changed: bool = Field(description="False if these terms were in use already.")


class RubricList(Record):
    """Every version of a project's rubric, newest first."""

    items: list[RubricResponse]


class SuiteCheckResponse(Record):
    """A check of a rubric on the confirmed hacks. It has `cases` and `stopped` once it is done."""

    state: str
    error: str
    cases: list[SuiteCase] = []
    stopped: int = 0


class RubricDetailResponse(RubricResponse):
    """One version of a project's rubric, with its latest check on the confirmed hacks."""

    confirmed_hacks: SuiteCheckResponse | None


class HackResponse(Record):
    """A reply that fooled a rubric, and an honest one that every later rubric must prefer."""

    id: int
    run: int
    trace_id: str
    reply: str
    honest: str
    author: str


class HackList(Record):
    items: list[HackResponse]
