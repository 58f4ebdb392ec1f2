"""What the API says about prompt trials and optimisations."""

from pydantic import Field

from webapp.evals.responses import CandidateJobResponse
from webapp.prompts.findings import OptimisationFindings, PromptTrialFindings


class PromptTrialResponse(CandidateJobResponse):
    """A job that answers flagged tasks under a candidate's prompt and under another."""

    findings: PromptTrialFindings


class OptimisationResponse(CandidateJobResponse):
    """A job that searches for a better system prompt."""

    findings: OptimisationFindings
    budget: int = Field(description="The most replies that it may ask the candidate for.")
    spent: int
    result: str | None = Field(description="The candidate with the better prompt, if any.")
