"""What the API says of runs, forecasts, the schedule and an own loop's requests."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from learning.datasets.coverage import Kind
from learning.training.records import GroupRecord, StepMetrics
from learning.types.records import Record
from webapp.training.records import RunAlarm, RunSummary
from webapp.training.requests import Teacher

_Config = Annotated[dict[str, Any], Field(description="The fields of a `TrainingConfig`.")]
_Filter = Annotated[dict[str, Any], Field(description="The fields of a `TraceFilter`.")]


class CoverageCount(Record):
    """How many traces or labels the training split has, and how many of them are used."""

    total: int
    used: int


class CoverageLeftOut(Record):
    """The traces or labels that are left out for one reason."""

    reason: str
    count: int
    of: Kind
    code: str
    remedy: str
    query: str | None = Field(description="Lists their traces. Null once that list is removed.")
    all_listed: bool


class CoverageResponse(Record):
    """How much of the training split a run uses."""

    traces: CoverageCount
    labels: CoverageCount
    left_out: list[CoverageLeftOut]


class RunResponse(Record):
    """A training run."""

    number: int
    state: str
    paused_for: str | None
    stage: str
    missed_gate: str = Field(description="Why the finished run was kept from the gate, if it was.")
    step: int
    steps: int
    error: str
    started_by: str
    parent: str
    rubric_version: int
    config: _Config
    filter: _Filter
    teacher: Teacher | None
    own_loop: bool
    summary: RunSummary
    coverage: CoverageResponse | None
    candidate: str | None
    warm_start: str | None


class RunListResponse(Record):
    """A project's runs, the latest first."""

    items: list[RunResponse]


class RunStepResponse(Record):
    """One step of a run's warm start or GRPO."""

    stage: str
    step: int
    metrics: Annotated[StepMetrics, Field(alias="figures")]


class RunDetailResponse(RunResponse):
    """A training run, with its steps and warnings."""

    history: list[RunStepResponse]
    notices: list[str]
    alarm: RunAlarm | None


class StepGroupsResponse(Record):
    """The groups of one GRPO step."""

    groups: list[GroupRecord]


class ForecastDoubtfulTerm(Record):
    """A term that may be no better than chance. One that was measured has its calibration too."""

    name: str
    kind: str


class ForecastResponse(Record):
    """What a run would use and take."""

    id: int
    state: str
    error: str
    config: _Config
    filter: _Filter
    summary: RunSummary
    coverage: CoverageResponse | None
    notices: list[str]
    doubtful_terms: list[ForecastDoubtfulTerm]


class TimetableResponse(Record):
    """When runs start by themselves, and with which settings."""

    every_minutes: int | None
    cron: str
    time_zone: str
    min_new_labels: int
    window_start: str | None
    window_end: str | None
    config: _Config
    filter: _Filter | None


class ScheduleSkip(Record):
    """A time at which the schedule was due, and no run started."""

    at: datetime
    reason: str


class ScheduleResponse(Record):
    """A project's schedule."""

    timetable: TimetableResponse
    next_at: datetime | None
    new_labels: int
    skips: list[ScheduleSkip]


class OwnLoopUsage(Record):
    """The tokens of one sampled turn."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class OwnLoopCompletion(Record):
    """A chat completion in OpenAI's format, with the version of the policy that sampled it."""

    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    policy_version: int | None
    choices: list[dict[str, Any]]
    usage: OwnLoopUsage


class OwnLoopGroupsAccepted(Record):
    """The step that will train on the groups, and the run's number of steps."""

    step: int
    steps: int


class OwnLoopFinished(Record):
    """An empty object."""
