"""The filter that says which traces to list, export or act on."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, model_validator

from learning.errors import RecordError, UserError
from learning.formats.native import Moment, Source
from learning.formats.validation import read_as
from learning.types.json_values import storable

NO_MODEL = "(none)"
"""As a filter's model, this selects the traces that name none."""

_Text = Annotated[str, Field(max_length=1000)]
_REPEATABLE_FIELDS = ("tag", "metadata")


def _end_of_day(value: object) -> object:
    """Read a date with no time as the last moment of that day."""
    if isinstance(value, str) and len(value) == len("2026-01-01") and "-" in value:
        day = date.fromisoformat(value)
        return datetime.combine(day, time.max, UTC)
    return value


class TraceFilter(BaseModel):
    """Conditions that a trace must all meet. The fields are also the parameters of URLs."""

    q: _Text = Field("", description="Words that must all occur in the conversation.")
    since: Moment | None = None
    until: Annotated[Moment, BeforeValidator(_end_of_day)] | None = None
    model: _Text = Field("", description=f"`{NO_MODEL}` selects the traces that name no model.")
    adapter: _Text = Field("", description="The candidate that the gateway served, such as run-2.")
    release: _Text = Field("", description="The number of a release whose test it was part of.")
    tag: list[_Text] = Field([], max_length=20)
    metadata: list[_Text] = Field([], max_length=20, description="`key=value`, or only `key`.")
    user: _Text = ""
    session: _Text = ""
    split: Literal["train", "validation", "held-out"] | None = None
    label: Literal["good", "bad", "any", "none"] | None = None
    source: Source | None = Field(None, description="Whose labels count.")
    score: _Text = Field("", description="The name of a score.")
    score_min: FiniteFloat | None = None
    score_max: FiniteFloat | None = None
    saved_list: str = Field(
        "",
        max_length=100,
        pattern=r"^[a-z0-9_-]*$",
        description="The name of a fixed list, such as the traces that a run left out.",
    )

    @model_validator(mode="after")
    def _bounds_need_a_score(self) -> "TraceFilter":
        has_bounds = self.score_min is not None or self.score_max is not None
        if has_bounds and not self.score:
            raise ValueError("name the score that must lie within these bounds")
        return self

    @property
    def has_period(self) -> bool:
        return self.since is not None or self.until is not None

    def given(self) -> dict[str, Any]:
        """Return the conditions that are set, as JSON."""
        return self.model_dump(mode="json", exclude_defaults=True)


def known_fields_only(value: object) -> object:
    """Refuse a misspelt field, which would make a filter match every trace."""
    if isinstance(value, dict):
        unknown = value.keys() - TraceFilter.model_fields.keys()
        if unknown:
            raise ValueError(f"a filter has no field {min(unknown)!a}")
    return value


def _is_blank(value: object) -> bool:
    if isinstance(value, list):
        return not value or any(_is_blank(item) for item in value)
    return value is None or (isinstance(value, str) and not value.strip())


def _filled_fields_only(value: object) -> object:
    """Refuse a blank condition, such as a script's unset variable gives, which would be ignored."""
    if not isinstance(value, dict):
        return value
    for name, condition in value.items():
        if _is_blank(condition):
            raise ValueError(f"the filter's {name!a} is empty: give it a value, or leave it out")
    return storable(value, set())


StrictFilter = Annotated[
    TraceFilter, BeforeValidator(_filled_fields_only), BeforeValidator(known_fields_only)
]
"""A filter in a request's body, which a slip cannot make wider than it was meant to be."""


def read_filter(parameters: Mapping[str, list[str]]) -> TraceFilter:
    """Read a filter from a URL's parameters. Empty and unknown ones are ignored."""
    fields: dict[str, Any] = {}
    for name, values in parameters.items():
        filled = [value.strip() for value in values if value.strip()]
        if not filled or name not in TraceFilter.model_fields:
            continue
        if name in _REPEATABLE_FIELDS:
            fields[name] = filled
        else:
            fields[name] = filled[-1]

    try:
        return read_as(TraceFilter, fields)
    except RecordError as error:
        raise UserError(f"The filter is not valid. {error}") from error
