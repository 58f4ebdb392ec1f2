"""What the API says about candidates and deployments."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from learning.types.records import Record


class CandidateAdapterResponse(Record):
    """A candidate's LoRA adapter, and what made it."""

    name: str
    base_revision: str
    rubric_version: int = Field(description="0 for an imported adapter.")
    config: dict[str, Any] = Field(
        description="Its run's resolved config, or its origin under `imported`."
    )
    seed: int
    path: str = Field(description="Its folder: a path, or a URL in the object store.")
    parent: str | None = Field(description="The adapter from which that run started.")
    tasks: int = Field(description="The number of tasks on which it was trained.")


class CandidateSelectionResponse(Record):
    """How a candidate picks its reply among several samples."""

    method: Literal["majority", "best"]
    samples: int
    temperature: float


class CandidateResponse(Record):
    """A model, with its adapter, prompt and settings, that can answer a project's requests."""

    name: str
    model: str
    system_prompt: str
    app_prompt: str | None = Field(description="The template from which its variables are read.")
    prompt_variables: list[str] = Field(description="The app's variables that its prompt keeps.")
    decoding: dict[str, Any] = Field(description="Fields that overrule a request's.")
    thinking: bool | None
    input_price: float | None
    output_price: float | None
    champion: bool
    fallback: bool
    based_on: str | None = Field(description="The candidate of which this is a variant.")
    selection: CandidateSelectionResponse | None
    deployment: int
    adapter: CandidateAdapterResponse | None
    tainted_by: str | None = Field(description="A rolled-back candidate from which it descends.")


class CandidateListResponse(Record):
    items: list[CandidateResponse]


class PricesResponse(Record):
    """The prices of a million tokens."""

    input_price: float | None
    output_price: float | None


class FallbackResponse(Record):
    candidate: str | None
    seconds: float


class CandidateRemovedResponse(Record):
    """An empty object."""


class PlacementResponse(Record):
    """What the probe found about one adapter on a replica."""

    name: str
    fit: bool | None = Field(description="Null if it was loaded with no probe.")
    finding: str
    retired_at: datetime | None


class ReplicaResponse(Record):
    """One model server."""

    id: int
    url: str = Field(description="Empty for the built-in server.")
    adapter_folder: str
    error: str = Field(description="Why its latest health check failed. Empty while it is healthy.")
    checked_at: datetime | None
    adapters: list[PlacementResponse]


class ReplicaRemovedResponse(Record):
    """An empty object."""


class DeploymentResponse(Record):
    """The replicas of one base model, or another provider's API."""

    id: int
    external: bool
    replicas: list[ReplicaResponse]


class DeploymentListResponse(Record):
    items: list[DeploymentResponse]
