"""What the API says about synthetic tasks, and the jobs that generate them."""

from typing import Any, Literal

from pydantic import Field

from learning.types.records import Record
from webapp.evals.responses import CandidateJobResponse
from webapp.synthetic.findings import GenerationFindings
from webapp.synthetic.models import ReviewStatus


class GenerationJobResponse(CandidateJobResponse):
    """A job that has tasks written, and keeps those worth training on."""

    findings: GenerationFindings


class SyntheticTaskResponse(Record):
    """A model-written training task."""

    id: int
    trace_id: str = Field(description="The trace on which it is modelled.")
    document_name: str
    question: str
    reference: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    solved: float = Field(description="The share of the candidate's samples that passed.")
    verdict: ReviewStatus
    synthetic: Literal[True]


class SyntheticTaskPage(Record):
    items: list[SyntheticTaskResponse]
    next_cursor: str | None
