"""What the trainer reports, as it is stored and served. Importing this does not load torch.

Every field has a default, since earlier releases stored fewer of them.
"""

from typing import Annotated

from pydantic import Field

from learning.types.records import ExcerptMessage, Record, SystemText, TraceExcerpt

_Count = int | str
"""An own loop's records are masked, and a pattern that matches digits turns a number into text."""


class StepMetrics(Record):
    """The metrics of one step. A step holds only those that it measured."""

    seconds: float = 0.0
    validation: float | None = None
    """The mean validation reward. In the warm start, the agreement with the references."""

    # The warm start.
    loss: float | None = None
    validation_loss: float | None = None

    # GRPO.
    reward: float | None = None
    terms: dict[str, float | None] = {}
    """Each term's mean score."""
    groups: int = 0
    skipped_groups: int = 0
    """The groups that had no spread of rewards, and so gave no gradient."""
    errors: int = 0
    """The samples for which a term failed."""
    last_error: str = ""
    length: float | None = None
    """The mean number of tokens in a sample."""
    entropy: float | None = None
    kl: float | None = None
    mismatch: float | None = None
    """The mean gap between the sampling server's log-probabilities and the trainer's."""
    tokens: int = 0
    """The tokens of the distinct rollouts."""
    tokens_per_second: float | None = None

    # GRPO on episodes.
    episodes: int = 0
    dropped: int = 0
    """The episodes that the environment failed."""
    drop_reason: str = ""
    unrecorded_writes: int = 0
    """The episodes that ended on a write call that replay could not answer."""
    malformed: int = 0
    """The episodes with a malformed tool call."""
    turns: float | None = None
    tools: dict[str, float | None] = {}
    """For each tool, the share of episodes that called it."""
    reserved_groups: Annotated[int, Field(alias="guarded")] = 0
    """An own loop's groups that were left out, since validation or held-out data has the prompt."""


class RolloutTermScore(Record):
    """What one term of the rubric gave one rollout."""

    term: SystemText = ""
    value: float | None = None
    reason: str = ""
    error: str = ""
    retryable: Annotated[bool, Field(alias="may_pass")] = False


class RolloutRecord(Record):
    """One distinct reply or episode of a group."""

    text: str = ""
    reasoning: str = ""
    count: _Count = 1
    """How many of the group's samples it stands for."""
    finished: bool = True
    version: _Count = 0
    """The number of steps that the policy had taken when it sampled this."""
    reward: float | None = None
    vetoed: bool = False
    advantage: float | None = None
    scores: list[RolloutTermScore] = []


class GroupRecord(TraceExcerpt):
    """One task's rollouts at one step."""

    question: str = ""
    reference: str | None = None
    distinct: _Count = 0
    """The number of distinct rollouts. `rollouts` may hold only some of them."""
    has_advantages: Annotated[bool, Field(alias="teaches")] = False
    synthetic: bool = False
    dropped: _Count = 0
    rollouts: list[RolloutRecord] = []

    @property
    def is_abridged(self) -> bool:
        return isinstance(self.distinct, int) and self.distinct > len(self.rollouts)

    @property
    def term_names(self) -> list[str]:
        if not self.rollouts:
            return []
        return [score.term for score in self.rollouts[0].scores]


class SuspectTrajectory(Record):
    """The fields of a `Trajectory`."""

    messages: list[ExcerptMessage] = []
    ending: SystemText = "finished"
    malformed: _Count = 0
    writes: list[str] = []
    id: str = ""


class SuspectCallLabels(Record):
    """What a task's labels say about the tool calls of an episode, as in a `Reference`."""

    wanted_calls: list[str] = []
    unwanted_calls: list[str] = []
    no_other_writes: bool = False
    no_new_writes: bool = False


class SuspectEpisode(Record):
    """A suspect episode, beside the recorded one as it should have gone."""

    labels: SuspectCallLabels = SuspectCallLabels()
    hack: SuspectTrajectory = SuspectTrajectory()
    honest: SuspectTrajectory = SuspectTrajectory()


class Suspect(TraceExcerpt):
    """A rollout that may have fooled the reward, for a person to judge."""

    messages: list[ExcerptMessage] = []
    """The task's prompt."""
    reference: str | None = None
    honest: str = ""
    """The best honest reply at hand, if there is one."""
    reply: str = ""
    reward: float | None = None
    episode: SuspectEpisode | None = None
    transcript: str = ""
    """The whole episode, in words."""


class TimeEstimate(Record):
    """What a run would take, from one small trial step of each stage."""

    seconds: float = 0.0
    judge_calls: int = 0
    judge_tokens: int = 0
    groups: int = 0
    """The groups of the trial step."""
    groups_with_spread: int = 0


class LearnedTermCheck(Record):
    """How well the learned term ordered the policy's replies to validation tasks."""

    tasks: int = 0
    """The tasks whose replies differed in quality."""
    accuracy: float | None = None
    """The share of pairs in the right order. It is None where the tasks were too few."""
    interval: tuple[float, float] | None = None
    signals: list[str] = []
    """The signals that were mixed into the term, since it did better with them."""
    left_out: bool = False
    """Whether it was no better than chance, so that the run did not use it."""


class TrainingSummary(Record):
    """Which backend trains, and how validation went once the run has ended."""

    backend: str = ""
    token_budget: int | None = None
    first_token_budget: int | None = None
    """The budget at the start. It is the higher of the two if memory ran out."""
    validation_tasks: int = 0
    start_score: float | None = None
    """The validation reward before GRPO's first step."""
    best_score: float | None = None
    best_step: int = 0
    steps: int = 0
    stopped_early: bool = False
    """Whether GRPO stopped because validation no longer rose."""
    validates_by_comparison: bool = False
    """Whether the validation score is the share of wins over the policy at GRPO's start."""
    learned_term: LearnedTermCheck | None = None
