"""What the API says about prompt trials and optimisations."""

from pydantic import Field

from learning.types.records import Record
from webapp.evals.responses import CandidateJobResponse
from webapp.prompts.findings import OptimisationFindings, PromptTrialFindings


class AppPromptResponse(Record):
    """The template of the app's system prompt, as learnt from a sample of recent traces."""

    app_prompt: str
    variables: list[str]
    traces: int
    misfits: int = Field(description="How many of those traces have another prompt.")


class PromptTrialResponse(CandidateJobResponse):
    """A job that answers flagged tasks under a candidate's prompt and under another."""

    findings: PromptTrialFindings


class OptimisationResponse(CandidateJobResponse):
    """A job that searches for a better system prompt."""

    findings: OptimisationFindings
    budget: int = Field(description="The most replies that it may ask the candidate for.")
    spent: int
    result: str | None = Field(description="The candidate with the better prompt, if any.")
