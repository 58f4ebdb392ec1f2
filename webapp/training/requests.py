"""What users ask of a run or a schedule, by form or by API."""

from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from learning.formats.native import Name
from learning.training.config import TrainingConfig
from webapp.core.requests import StrictRequest
from webapp.traces.filters import TraceFilter, known_fields_only

_Name = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]
_Filter = Annotated[
    TraceFilter | None,
    BeforeValidator(known_fields_only),
    Field(description="Train and validate on these traces only. Its split is ignored."),
]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class Teacher(_Request):
    """A stronger model, whose recorded replies the warm start imitates."""

    model: _Name = Field(min_length=1, description="Whose replies to imitate, as traces name it.")
    keep: Literal["good", "rubric", "all"] = Field(
        "good", description="Those flagged good, that pass the rubric, or all that are not bad."
    )


class RunRequest(_Request):
    """What a run, or its forecast, is to train on."""

    config: TrainingConfig = TrainingConfig()
    gate: bool = Field(True, description="Whether the result goes on to the gate by itself.")
    teacher: Teacher | None = None
    filter: _Filter = None
    own_loop: bool = Field(False, description="Your code samples the policy and sends episodes.")
    parent: _Name = Field("", description="Start from this candidate, not from the champion.")
    base_model: _Name = Field("", description="Start from this model, not from the champion.")
    upstream: _Name = Field("", description="Where that model is served. Empty: built in.")

    @model_validator(mode="after")
    def _upstream_needs_a_model(self) -> Self:
        if self.upstream and not self.base_model:
            raise ValueError("name the base model that this upstream serves")
        return self

    @model_validator(mode="after")
    def _has_one_starting_point(self) -> Self:
        if self.parent and self.base_model:
            raise ValueError("start from a parent or from a base model, not both")
        return self


class Confirmation(BaseModel):
    """The suspect replies that are hacks."""

    model_config = ConfigDict(extra="forbid")

    honest: dict[int, str] = Field(
        description="By a suspect's position, the reply that should beat it. Empty: its own."
    )


class Restart(BaseModel):
    """The settings of the run that replaces one that was stopped for a hack."""

    model_config = ConfigDict(extra="forbid")

    config: TrainingConfig | None = Field(None, description="Unset: the paused run's.")


class SentEpisode(StrictRequest):
    """One episode that an own loop has played."""

    completions: list[Name] = Field(min_length=1, max_length=200, description="Ids, in order.")
    reward: float | None = Field(None, ge=-1e6, le=1e6, description="Unset: the rubric scores it.")


class SentGroup(StrictRequest):
    """Several episodes of one task."""

    episodes: list[SentEpisode] = Field(min_length=2, max_length=1024)
    reference: str | None = Field(None, description="A right last reply, for the rubric.")

    @model_validator(mode="after")
    def _is_scored_one_way(self) -> Self:
        has_reward = [episode.reward is not None for episode in self.episodes]
        if any(has_reward) and not all(has_reward):
            raise ValueError("give a reward for every episode of a group, or for none")
        return self


class Groups(StrictRequest):
    """The groups of one step."""

    groups: list[SentGroup] = Field(min_length=1, max_length=1024)


class Timetable(_Request):
    """When runs start by themselves. With neither an interval nor a cron expression, none does."""

    every_minutes: int | None = Field(None, ge=1, le=600_000)
    cron: _Name = ""
    time_zone: _Name = "UTC"
    min_new_labels: int = Field(50, ge=0, le=10**9)
    window_start: time | None = Field(None, description="Any run works only from this time of day.")
    window_end: time | None = None
    config: TrainingConfig = TrainingConfig()
    filter: _Filter = None

    @field_validator("time_zone")
    @classmethod
    def _is_a_time_zone(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError("the time zone is unknown: write it like Europe/Paris")
        return name

    @field_validator("cron")
    @classmethod
    def _gives_a_date(cls, cron: str) -> str:
        if not cron:
            return cron
        try:
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            cause = str(error) or "no date"
            raise ValueError(f"the cron expression is not valid ({cause})") from error
        return cron

    @model_validator(mode="after")
    def _can_be_followed(self) -> Self:
        if self.every_minutes and self.cron:
            raise ValueError("give an interval or a cron expression, not both")

        window = [edge for edge in (self.window_start, self.window_end) if edge is not None]
        if any(edge.tzinfo for edge in window):
            raise ValueError("the window's times are in the time zone, and take no offset")
        if window and len(set(window)) < 2:
            raise ValueError("a window needs a start and a different end")
        return self

    def next_due_after(self, moment: datetime) -> datetime | None:
        """Return when a run is next due, or None if runs do not start by themselves."""
        if self.cron:
            return next(CronSim(self.cron, self._local(moment)))
        if self.every_minutes:
            return moment + timedelta(minutes=self.every_minutes)
        return None

    def closed_until(self, moment: datetime) -> datetime | None:
        """Return when the training window next opens, or None if it is open at this moment."""
        start = self.window_start
        end = self.window_end
        if start is None or end is None:
            return None

        local = self._local(moment)
        time_of_day = local.time()
        spans_midnight = end < start
        if spans_midnight:
            is_open = time_of_day >= start or time_of_day < end
        else:
            is_open = start <= time_of_day < end
        if is_open:
            return None

        day = local.date()
        if time_of_day > start:
            day += timedelta(days=1)
        return datetime.combine(day, start, local.tzinfo)

    def _local(self, moment: datetime) -> datetime:
        return moment.astimezone(ZoneInfo(self.time_zone))
