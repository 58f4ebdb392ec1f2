"""Tracewheel's own form of a trace and of feedback."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from learning.conversation import Message, digest
from learning.formats.json_records import RecordError, storable

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
Source = Literal["reviewer", "user", "judge", "simulated"]
Name = Annotated[str, Field(max_length=200, coerce_numbers_to_str=True)]
_Model = TypeVar("_Model", bound=BaseModel)


def _normalise(message: dict[str, Any]) -> dict[str, Any]:
    role, content = str(message.get("role")).strip().lower(), message.get("content")
    if role not in ROLES:
        raise ValueError(f"role must be one of {', '.join(ROLES)}")
    if not isinstance(content, str | None) and not _is_list_of_objects(content):
        raise ValueError("content must be text, a list of parts, or null")
    if not isinstance(message.get("refusal"), str | None):
        raise ValueError("refusal must be text or null")
    calls = message.get("tool_calls") or []
    if not _is_list_of_objects(calls):
        raise ValueError("tool_calls must be a list of objects")
    for call in calls:
        function = call.get("function")
        if isinstance(function, dict) and not isinstance(function.get("arguments", ""), str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return message | {"role": role}


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_label(value: object) -> bool:
    return isinstance(value, dict) and "verdict" in value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Messages = Annotated[
    list[Annotated[dict[str, Any], AfterValidator(_normalise)]], Field(min_length=1)
]


class LabelRecord(BaseModel):
    id: Name | None = None
    verdict: Annotated[Literal["good", "bad"], BeforeValidator(_lower)]
    turn: int | None = Field(
        None, ge=0, lt=2**31, description="The position of an assistant message in `messages`."
    )
    note: str | None = None
    correction: str | None = None
    source: Source = "user"
    evidence: bool = Field(False, description="A live test's feedback, which never trains.")


class FeedbackRecord(LabelRecord):
    trace_id: Name = Field(min_length=1)


class TraceRecord(BaseModel):
    id: Name = ""
    messages: Messages
    tools: list[dict[str, Any]] = []
    model: Name = ""
    session_id: Name = ""
    user_id: Name = ""
    group: Name = ""
    timestamp: datetime | None = None
    tags: list[Name] = []
    metadata: dict[str, Any] = {}
    labels: list[LabelRecord] = []
    warnings: list[str] = []
    split: Literal["train", "validation", "held-out"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _keep_foreign_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Unknown fields go into metadata, as do a sender's own that an export also names."""
        labels, warnings = fields.get("labels"), fields.get("warnings")
        ours = dict.fromkeys(cls.model_fields, True) | {
            "labels": isinstance(labels, list) and all(_is_label(label) for label in labels),
            "warnings": isinstance(warnings, list) and all(isinstance(w, str) for w in warnings),
            "split": fields.get("split") in ("train", "validation", "held-out"),
        }
        kept = {name: value for name, value in fields.items() if ours.get(name)}
        if isinstance(metadata := kept.get("metadata", {}), dict):
            kept["metadata"] = {k: v for k, v in fields.items() if k not in kept} | metadata
        return kept

    @field_validator("messages")
    @classmethod
    def _ends_in_the_output(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not any(message["role"] == "assistant" for message in messages):
            raise ValueError("there is no assistant message; send the model's output last")
        return messages

    @field_validator("timestamp")
    @classmethod
    def _in_utc(cls, moment: datetime | None) -> datetime | None:
        if moment and not 1 < moment.year < 9999:
            raise ValueError("the year is out of range")
        return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)

    @property
    def typed_messages(self) -> list[Message]:
        return cast(list[Message], self.messages)


def read_trace(raw: Any) -> TraceRecord:
    warnings: set[str] = set()
    record = read_as(TraceRecord, raw, warnings)
    record.id = record.id or digest(raw)
    record.warnings = sorted(warnings.union(record.warnings))
    return record


def read_as(model: type[_Model], raw: Any, warnings: set[str] | None = None) -> _Model:
    if isinstance(raw, RecordError):
        raise raw
    if not isinstance(raw, dict):
        raise RecordError("A record must be a JSON object.")
    fields = storable(raw, set() if warnings is None else warnings)
    try:
        return model.model_validate({k: v for k, v in fields.items() if v is not None})
    except ValidationError as error:
        raise RecordError(describe(error)) from error


def describe(error: ValidationError) -> str:
    causes = [
        (".".join(map(str, cause["loc"])), cause["msg"].removeprefix("Value error, "))
        for cause in error.errors()[:3]
    ]
    return " ".join(f"{place}: {text}." if place else f"{text}." for place, text in causes)
