"""What an admin asks of synthetic tasks, by form or by API."""

from typing import Literal

from pydantic import Field

from learning.rewards.terms import NonEmptyText
from webapp.core.requests import Plain, StrictRequest
from webapp.prompts.requests import CandidateRequest

LONGEST_DOCUMENT = 1_000_000


class GenerationRequest(CandidateRequest):
    count: int = Field(40, ge=1, le=2000, description="To write. Fewer are kept.")
    document: Plain = Field("", max_length=LONGEST_DOCUMENT, description="Empty: like failures.")
    document_name: Plain = Field("", max_length=200)


class ReviewRequest(StrictRequest):
    verdict: Literal["accepted", "rejected"]
    reference: NonEmptyText | None = None
