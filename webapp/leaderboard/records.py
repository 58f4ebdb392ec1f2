"""A leaderboard's request and rows, as they are stored and served."""

from pydantic import Field

from learning.rewards.terms import NonEmptyText
from learning.types.records import Record
from webapp.core.requests import StrictRequest
from webapp.releases.status import MIN_TASKS


class LeaderboardRequest(StrictRequest):
    """Which candidates to compare, and on how many tasks."""

    candidates: list[NonEmptyText] = Field(min_length=1, max_length=20)
    tasks: int = Field(200, ge=MIN_TASKS, le=1000, description="The most held-out tasks to use.")
    samples: int = Field(4, ge=0, le=32, description="The k of pass@k. 0 skips sampling.")
    hourly_price: float | None = Field(
        None,
        gt=0,
        le=1e6,
        description="The price of your own model server for an hour.",
    )


class LeaderboardRate(Record):
    """A mean in [0, 1] with its 95% interval. Each conversation or group counts once."""

    mean: float
    interval: tuple[float, float]
    tasks: int
    units: int | None = None

    @property
    def low(self) -> float:
        return self.interval[0]

    @property
    def high(self) -> float:
        return self.interval[1]


class LeaderboardRow(Record):
    """One candidate's results. If it could not be measured, it has an `error` and no metrics."""

    name: str
    external: bool
    """Whether a provider serves it."""
    basis: str
    """What says that a reply is right: "drawn references", "picked references" or "the rubric"."""
    error: str = ""

    # Quality
    accuracy: LeaderboardRate | None = None
    """The pass rate with each request's own settings."""
    pass_1: LeaderboardRate | None = None
    """The pass rate of one sample at temperature 1."""
    pass_k: LeaderboardRate | None = None
    """The share of tasks on which any of the samples passes."""
    rubric: LeaderboardRate | None = None
    own_references: int = 0
    """The number of tasks whose reference is this candidate's own reply."""
    dropped: int = 0
    """The number of episodes that the environment could not finish."""

    # Speed and cost
    latency_ms: int = 0
    """The median, for one request at a time."""
    prompt_tokens: float = 0
    completion_tokens: float = 0
    judge_calls: int = 0
    """The most that choosing one reply among several samples takes."""
    cost: float | None = None
    """The cost of 1,000 requests."""
    max_requests_per_day: int = Field(default=0, alias="most_a_day")
    break_even: int | None = None
    """The requests a day at which this provider costs as much as a server that is always on."""
