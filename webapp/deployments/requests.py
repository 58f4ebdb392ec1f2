"""What an admin gives to add a replica or a candidate."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from learning.clients.inference import DEFAULT_TIMEOUT_SECONDS
from learning.rewards.terms import NonEmptyText
from webapp.core.requests import Plain, StrictRequest

CandidateName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,59}$")]
_Price = Annotated[float, Field(ge=0, le=1e6, description="For a million tokens.")]


class ReplicaRequest(StrictRequest):
    """A model server to add to a deployment."""

    url: NonEmptyText = Field(
        max_length=500, description="An OpenAI-compatible base that ends in /v1."
    )
    api_key: Plain = Field("", max_length=2000, repr=False)
    adapter_folder: str = Field(
        "",
        max_length=500,
        pattern=r"^(/[^\x00]*)?$",
        description="Where it sees the adapters. Empty for the installation's default.",
    )


class Prices(StrictRequest):
    """What a model costs, by which releases compare candidates."""

    input_price: _Price | None = None
    output_price: _Price | None = None


class ProviderRequest(Prices):
    """Another provider's model."""

    name: CandidateName
    model: NonEmptyText = Field(max_length=200)
    url: NonEmptyText = Field(max_length=500)
    api_key: Plain = Field("", max_length=2000, repr=False)
    system_prompt: Plain = Field("", description="In place of the request's own.")
    decoding: dict[str, Any] = Field(
        {}, description="Fields that overrule the request's. A null leaves the field out."
    )


class ModelCorrection(StrictRequest):
    """What to change about a candidate's model. An empty field stays as it is."""

    model: Plain = Field("", max_length=500)
    url: Plain = Field("", max_length=500, description="A provider's. A new one needs its key too.")
    api_key: Plain = Field("", max_length=2000, repr=False)


class FallbackRequest(BaseModel):
    """The candidate that answers when the champion fails."""

    candidate: str | None
    seconds: float | None = Field(
        None,
        gt=0,
        le=DEFAULT_TIMEOUT_SECONDS,
        description="How long the champion may take before the fallback is asked. Unset: as it is.",
    )
