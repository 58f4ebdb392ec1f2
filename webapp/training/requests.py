"""What an admin asks of a run or a schedule, by form or by API."""

from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from learning.training.config import TrainingConfig
from webapp.traces.filters import TraceFilter

_Name = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]


def _known_fields_only(value: object) -> object:
    """Refuse a misspelt field, which would make a run train on every trace."""
    if isinstance(value, dict) and (unknown := value.keys() - TraceFilter.model_fields.keys()):
        raise ValueError(f"a filter has no field {min(unknown)!a}")
    return value


_Filter = Annotated[
    TraceFilter | None,
    BeforeValidator(_known_fields_only),
    Field(description="Train and validate on these traces only. Its split is ignored."),
]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class Teacher(_Request):
    model: _Name = Field(min_length=1, description="Whose replies to imitate, as traces name it.")
    keep: Literal["good", "rubric", "all"] = Field(
        "good", description="Those flagged good, that pass the rubric, or all that are not bad."
    )


class RunRequest(_Request):
    config: TrainingConfig = TrainingConfig()
    gate: bool = Field(True, description="Whether the result goes on to the gate by itself.")
    teacher: Teacher | None = None
    filter: _Filter = None
    own_loop: bool = Field(False, description="Your code samples the policy and sends episodes.")
    base_model: _Name = Field("", description="Start from this model, not from the champion.")
    upstream: _Name = Field("", description="Where that model is served. Empty: built in.")

    @model_validator(mode="after")
    def _upstream_needs_a_model(self) -> Self:
        if self.upstream and not self.base_model:
            raise ValueError("name the base model that this upstream serves")
        return self


class Timetable(_Request):
    """With neither an interval nor a cron expression, no run starts by itself."""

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
        try:
            if cron:
                next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            cause = str(error) or "no date"
            raise ValueError(f"the cron expression is not valid ({cause})") from error
        return cron

    @model_validator(mode="after")
    def _can_be_followed(self) -> Self:
        if self.every_minutes and self.cron:
            raise ValueError("give an interval or a cron expression, not both")
        window = [it for it in (self.window_start, self.window_end) if it is not None]
        if any(it.tzinfo for it in window):
            raise ValueError("the window's times are in the time zone, and take no offset")
        if window and len(set(window)) < 2:
            raise ValueError("a window needs a start and a different end")
        return self

    def turn_after(self, moment: datetime) -> datetime | None:
        if self.cron:
            return next(CronSim(self.cron, moment.astimezone(ZoneInfo(self.time_zone))))
        return moment + timedelta(minutes=self.every_minutes) if self.every_minutes else None

    def closed_until(self, moment: datetime) -> datetime | None:
        """None inside the window."""
        start = self.window_start
        end = self.window_end
        if start is None or end is None:
            return None
        local = moment.astimezone(ZoneInfo(self.time_zone))
        now = local.time()
        if start <= now < end if start < end else not end <= now < start:
            return None
        return datetime.combine(local.date() + timedelta(days=now > start), start, local.tzinfo)
