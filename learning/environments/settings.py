"""How an environment answers each tool, who plays the user, and where episodes stop."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Mode = Literal["replay", "live", "simulated"]
Protocol = Literal["http", "mcp"]


class EpisodeSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    enabled: bool = Field(True, description="Otherwise, conversations with tools give no tasks.")
    train_on: Literal["auto", "next_action", "episodes"] = Field(
        "auto", description="With auto, the next action until tools are set up for episodes."
    )
    user: Literal["none", "recorded", "simulated"] = Field(
        "none", description="With none, an episode ends at its first reply to the user."
    )
    branch: Literal["flagged", "all"] = Field(
        "flagged", description="The turns at which episodes start, beside the first."
    )
    max_turns: int = Field(12, ge=1, le=200, description="In answer to one user message.")
    max_tokens: int = Field(4096, ge=1, le=10**6, description="Sampled, in all turns together.")
    max_seconds: int = Field(1200, ge=1, le=86_400)


@dataclass(frozen=True)
class ToolSetting:
    """How one tool's calls are answered. The defaults suit a tool that nobody has set up."""

    mode: Mode = "replay"
    read_only: bool = False
    safe: bool = False
    url: str = ""
    protocol: Protocol = "http"
    api_key: str = field(default="", repr=False)
