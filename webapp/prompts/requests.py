"""What an admin asks for, by form or by API."""

from typing import Literal, Self

from pydantic import Field, model_validator

from learning.rewards.terms import NonEmptyText
from learning.sampling.best_of_n import Selection
from webapp.core.requests import Plain, StrictRequest


class CandidateRequest(StrictRequest):
    candidate: Plain = Field("", max_length=100, description="Empty: the champion.")


class PromptRequest(CandidateRequest):
    app_prompt: Plain | None = Field(
        None,
        max_length=200_000,
        description="What the app sends, with {{name}} where it varies. Unset: learnt from traces.",
    )


class VariantRequest(PromptRequest):
    """That candidate, with what is given here changed."""

    name: str = Field("", pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,59})?$")
    system_prompt: Plain | None = Field(None, max_length=200_000, description="Empty: the app's.")
    selection: Selection | Literal["none"] | None = None
    base_model: Plain = Field("", max_length=500, description="Another model, with no adapter.")
    upstream: Plain = Field("", max_length=500, description="Where it is served. Empty: built in.")

    @model_validator(mode="after")
    def _upstream_needs_a_model(self) -> Self:
        if self.upstream and not self.base_model:
            raise ValueError("name the base model that this upstream serves")
        return self


class TrialRequest(PromptRequest):
    system_prompt: NonEmptyText = Field(max_length=200_000)


class OptimisationRequest(CandidateRequest):
    budget: int = Field(600, ge=60, le=100_000, description="The most replies to ask it for.")
    prompt_tokens: int = Field(4000, ge=50, le=50_000, description="For each prompt written.")
