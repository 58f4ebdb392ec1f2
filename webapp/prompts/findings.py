"""What prompt trials and optimisations store. Their findings are empty until they are done."""

from pydantic import Field

from learning.types.records import Record, TraceExcerpt


class PromptTrialReply(Record):
    """The reply under one of the two prompts, and its grade."""

    reply: str
    reward: float | None = None
    reason: str = ""


class PromptTrialCase(TraceExcerpt):
    """A flagged task, answered under the old and the new prompt. A failed reply is null."""

    question: str
    reference: str | None = None
    old: PromptTrialReply | None = None
    new: PromptTrialReply | None = None


class PromptTrialFindings(Record):
    cases: list[PromptTrialCase] = []
    scored: int = Field(default=0, description="The cases that have a reward under both prompts.")
    rewards: list[float] = Field(
        default=[], description="Their mean reward under the old prompt, and under the new one."
    )

    @property
    def old_reward(self) -> float | None:
        return self.rewards[0] if self.rewards else None

    @property
    def new_reward(self) -> float | None:
        return self.rewards[1] if self.rewards else None


class OptimisationFindings(Record):
    before: float | None = Field(default=None, description="The first prompt's mean reward.")
    after: float | None = Field(default=None, description="The best prompt's mean reward.")
    prompts_tried: int = 0
    stopped_by: str = Field(default="", description="The error that ended the search early.")
    tasks: int = Field(default=0, description="The validation tasks behind the two rewards.")
