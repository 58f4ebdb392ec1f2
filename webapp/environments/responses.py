"""What the API says about a project's environment."""

from typing import Any, Literal

from pydantic import Field

from learning.environments.settings import EpisodeSettings, Mode, Protocol
from learning.types.records import Record


class ToolResponse(Record):
    """How one tool's calls are answered."""

    name: str
    mode: Mode
    read_only: bool
    safe: bool
    url: str
    protocol: Protocol


class ObservedToolResponse(ToolResponse):
    """A tool's settings, with what recent traces show of it."""

    calls: int
    definition: dict[str, Any] = Field(description="A function, as OpenAI's chat API defines one.")
    inferred: bool = Field(description="Whether no recent trace came with its definition.")


class EnvironmentResponse(Record):
    settings: EpisodeSettings
    trains_on: Literal["episodes", "next_action"]
    tools: list[ObservedToolResponse]
