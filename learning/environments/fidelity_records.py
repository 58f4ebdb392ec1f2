"""The measurements of how closely an environment matches real tools and users."""

from pydantic import Field

from learning.types.records import Record, TraceExcerpt


class ReplayCoverage(Record):
    """How many of one tool's held-out calls the results of other conversations can answer."""

    calls: int
    answered: int
    right: int = Field(description="The calls that were answered with their real result.")


class SimulatedToolCase(TraceExcerpt):
    """One call, with its real and its simulated result."""

    call: str
    real: str
    simulated: str
    overlap: float = Field(description="The share of words that the two results have in common.")
    copy_overlap: float = Field(description="The same for the most similar recorded call's result.")
    same_shape: bool = Field(description="Whether both have the same JSON keys, or the same type.")


class ToolFidelity(Record):
    """One tool's cases, and their means, which are null if the simulation failed in all."""

    overlap: float | None
    copy_overlap: float | None
    same_shape: float | None
    cases: list[SimulatedToolCase]
    error: str


class SimulatedUserCase(TraceExcerpt):
    """A message of the agent's, with the real and the simulated user's answer."""

    agent_message: str = Field(alias="asked")
    real: str
    simulated: str


class MessageStyle(Record):
    """How long and how varied some users' messages are."""

    words: float = Field(description="The mean number of words.")
    spread: float = Field(description="The standard deviation of the number of words.")
    openings: int = Field(description="The number of different pairs of first words.")
    similarity: float = Field(alias="sameness", description="The mean cosine of word counts.")


class UserStyles(Record):
    real: MessageStyle | None = None
    simulated: MessageStyle | None = None


class UserFidelity(Record):
    """Simulated users' messages beside real ones."""

    cases: list[SimulatedUserCase]
    styles: UserStyles
    error: str
