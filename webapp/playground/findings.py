"""What the playground's jobs store. Their findings are empty until they are done."""

from typing import Any

from pydantic import Field

from learning.environments.fidelity_records import ReplayCoverage, ToolFidelity, UserFidelity
from learning.types import Ending
from learning.types.records import Record


class FidelityFindings(Record):
    """How well the environment answered held-out conversations."""

    conversations: int = 0
    replay: dict[str, ReplayCoverage] = Field(default={}, description="By the tool's name.")
    tools: dict[str, ToolFidelity] = Field(
        default={}, description="By the tool's name, if the simulation was measured."
    )
    users: UserFidelity | None = None


class EpisodeTermScore(Record):
    """One rubric term's score of an episode."""

    term: str
    value: float | None = None
    reason: str = ""
    error: str = ""
    retryable: bool = Field(default=False, alias="may_pass")


class EpisodeFindings(Record):
    """What happened in one episode. It has no scores if the environment failed."""

    prompt: list[dict[str, Any]] = Field(default=[], description="The messages before the episode.")
    messages: list[dict[str, Any]] = Field(
        default=[], description="Each has a `source`: where the environment got it, or null."
    )
    ending: Ending | None = None
    failure: str | None = None
    as_recorded: bool = False
    scores: list[EpisodeTermScore] = []
    reward: float | None = None

    @property
    def sources(self) -> list[str]:
        """Return where the environment got each of its messages, in order."""
        return [message["source"] for message in self.messages if message["source"]]
