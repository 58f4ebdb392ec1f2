"""What the API says about prompt trials and optimisations."""

from pydantic import Field

from learning.types.records import Record
from webapp.core.jobs import State
from webapp.prompts.findings import OptimisationFindings, PromptTrialFindings


class PromptTrialResponse(Record):
    """A job that answers flagged tasks under a candidate's prompt and under another."""

    id: int
    state: State
    error: str
    findings: PromptTrialFindings
    candidate: str


class OptimisationResponse(Record):
    """A job that searches for a better system prompt."""

    id: int
    state: State
    error: str
    findings: OptimisationFindings
    budget: int = Field(description="The most replies that it may ask the candidate for.")
    spent: int
    result: str | None = Field(description="The candidate with the better prompt, if any.")
    candidate: str
