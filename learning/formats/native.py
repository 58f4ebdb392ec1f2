"""Tracewheel's own form of a trace and of feedback. Every other format is read into it."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from learning.errors import RecordError
from learning.formats.legacy_functions import with_tool_calls
from learning.formats.request_settings import read_settings
from learning.types import Conversation, Message, RequestSettings, digest
from learning.types.json_values import as_text, storable

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
SPLITS = ("train", "validation", "held-out")
UNNAMED_CALL = "?"
"""As `follows`: the call may continue its session, whose history the provider keeps."""
Source = Literal["reviewer", "user", "judge", "simulated"]
Name = Annotated[str, Field(max_length=200, coerce_numbers_to_str=True)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
_Model = TypeVar("_Model", bound=BaseModel)


def _normalise(message: dict[str, Any]) -> dict[str, Any]:
    role = str(message.get("role")).strip().lower()
    content = message.get("content")
    if role not in ROLES:
        raise ValueError(f"role must be one of {', '.join(ROLES)}, not {role[:30]!r}")
    if not isinstance(content, str | None) and not _is_list_of_objects(content):
        raise ValueError("content must be text, a list of parts, or null")
    if not isinstance(message.get("refusal"), str | None):
        raise ValueError("refusal must be text or null")
    calls = message.get("tool_calls") or []
    if not _is_list_of_objects(calls):
        raise ValueError("tool_calls must be a list of objects")
    written = {"tool_calls": [*map(_with_arguments_as_text, calls)]} if calls else {}
    return message | {"role": role} | written


def _with_arguments_as_text(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function")
    if isinstance(function, dict) and "arguments" in function:
        return call | {"function": function | {"arguments": as_text(function["arguments"])}}
    return call


def _is_list_of_objects(value: object, having: str | None = None) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, dict) and (having is None or having in item) for item in value
    )


def _is_list_of_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _are_scores(value: object) -> bool:
    return isinstance(value, dict) and all(type(v) in (int, float) for v in value.values())


def _are_settings(value: object) -> bool:
    return isinstance(value, dict) and value.keys() <= RequestSettings.model_fields.keys()


def _are_settings_by_turn(value: object) -> bool:
    return isinstance(value, dict) and all(
        re.fullmatch("[0-9]{1,9}", turn) and _are_settings(settings)
        for turn, settings in value.items()
    )


def _valid_settings(value: object) -> RequestSettings | None:
    return value if isinstance(value, RequestSettings) else read_settings([value], set())


def _valid_settings_by_turn(history: dict[str, object]) -> dict[str, RequestSettings]:
    valid = {turn: _valid_settings(settings) for turn, settings in history.items()}
    return {turn: settings for turn, settings in valid.items() if settings}


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _in_utc(moment: datetime) -> datetime:
    if not 1 < moment.year < 9999:
        raise ValueError("the year is out of range")
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]
Messages = Annotated[
    list[Annotated[dict[str, Any], AfterValidator(_normalise)]], Field(min_length=1)
]
# OpenAPI inlines a record's definitions one level deep, so these must refer to no other.
_AN_OBJECT = WithJsonSchema({"type": "object"})
CallSettings = Annotated[RequestSettings | None, BeforeValidator(_valid_settings), _AN_OBJECT]
SettingsByTurn = Annotated[
    dict[int, RequestSettings], BeforeValidator(_valid_settings_by_turn), _AN_OBJECT
]
# An export adds these fields. A sender's own field of the same name has another shape.
_EXPORTED: dict[str, Callable[[Any], bool]] = {
    "labels": lambda value: _is_list_of_objects(value, having="verdict"),
    "calls": lambda value: _is_list_of_objects(value, having="turn"),
    "scores": _are_scores,
    "warnings": _is_list_of_texts,
    "linked": _is_list_of_texts,
    "proposed_wrong_turn": lambda value: isinstance(value, dict) and "judge_error" in value,
    "split": lambda value: value in SPLITS,
    "incomplete": lambda value: isinstance(value, bool),
    "request_settings": _are_settings,
    "request_settings_history": _are_settings_by_turn,
}


class CorrectedCall(BaseModel):
    name: Name = Field(min_length=1)
    arguments: dict[str, Any] = Field(default_factory=dict)


class _Judgement(BaseModel):
    id: Name | None = None
    verdict: Annotated[Literal["good", "bad"], BeforeValidator(_lower)]
    turn: Count | None = Field(
        None, description="The position of an assistant message in `messages`."
    )
    note: str | None = None
    reason: Annotated[str, Field(max_length=60)] | None = None
    correction: str | None = None
    corrected_call: CorrectedCall | None = Field(None, description="The tool call that was due.")
    source: Source = "user"
    evidence: bool = Field(False, description="A live test's feedback, which never trains.")
    at_random: bool = Field(False, description="The reply was chosen for labelling by chance.")


class LabelRecord(_Judgement):
    author: Annotated[str, Field(max_length=160)] = ""
    created_at: Moment | None = None
    last_turn: Count | None = Field(
        None, description="The last that a verdict on the whole covers."
    )


class FeedbackRecord(_Judgement):
    trace_id: Name = Field(min_length=1)


class CallRecord(BaseModel):
    """The model call that wrote one assistant message."""

    turn: Count
    id: Name = Field("", description="The provider's id for the reply.")
    model: Name = ""
    candidate: Annotated[str, Field(max_length=100)] = ""
    adapter: Name = ""
    arm: Literal["", "champion", "challenger"] = Field("", description="In a live test.")
    error: str = Field("", description="Why the call failed.")
    usage: dict[str, Any] = Field(default_factory=dict)
    latency_ms: Count | None = None
    timestamp: Moment | None = None
    request_settings: CallSettings = Field(None, description="By the names of OpenAI's chat API.")

    # What joins calls into conversations.
    key: Name = Field("", description="The id of the record that brought the call.")
    aliases: list[Name] = Field(default_factory=list)
    thread: Name = Field("", description="The trace id in OpenTelemetry, Langfuse or LiteLLM.")
    span: Name = ""
    parent_span: Name = ""
    follows: Name = Field("", description="The reply whose history the provider supplied.")
    names_trace: bool = Field(False, description="Whether `key` names more than this turn.")
    tags: list[Name] | None = Field(None, description="Its own, in a trace of several calls.")
    metadata: dict[str, Any] | None = None
    start: Count = Field(0, description="The first message that the call itself held.")
    incomplete: bool = False


class TraceRecord(BaseModel):
    id: Name = ""
    messages: Messages
    tools: list[dict[str, Any]] = Field(default_factory=list)
    model: Name = ""
    session_id: Name = ""
    user_id: Name = ""
    group: Name = ""
    timestamp: Moment | None = None
    tags: Annotated[list[Name], AfterValidator(lambda tags: list(dict.fromkeys(tags)))] = Field(
        default_factory=list
    )
    metadata: dict[str, Any] = Field(default_factory=dict)
    labels: list[LabelRecord] = Field(default_factory=list)
    scores: dict[Name, float] = Field(default_factory=dict)
    calls: list[CallRecord] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    split: Literal["train", "validation", "held-out"] | None = None
    incomplete: bool = Field(False, description="Messages are missing, so it never trains.")
    request_settings_history: SettingsByTurn = Field(
        default_factory=dict,
        description="The settings of each record of the whole conversation, by its last turn.",
    )

    @model_validator(mode="before")
    @classmethod
    def _keep_foreign_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Fields that are not ours go into metadata."""
        kept = dict[str, Any]()
        foreign = dict[str, Any]()
        for name, value in with_tool_calls(fields).items():
            ours = _EXPORTED[name](value) if name in _EXPORTED else name in _TRACE_FIELDS
            (kept if ours else foreign)[name] = value
        if foreign and isinstance(metadata := kept.get("metadata", {}), dict):
            kept["metadata"] = foreign | metadata
        return kept

    @field_validator("messages")
    @classmethod
    def _ends_in_the_output(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not any(message["role"] == "assistant" for message in messages):
            raise ValueError("there is no assistant message; send the model's output last")
        return messages

    @model_validator(mode="after")
    def _calls_are_turns(self) -> Self:
        earliest = 0
        for call in self.calls:
            said = self.messages[call.turn : call.turn + 1]
            if not (said and said[0]["role"] == "assistant" and call.turn >= earliest):
                raise ValueError("calls must name assistant messages, in order and once each")
            if call.start > call.turn:
                raise ValueError("a call's start must not be after its turn")
            earliest = call.turn + 1
        return self

    @property
    def conversation(self) -> Conversation:
        return Conversation(cast(list[Message], self.messages), self.tools)

    def settings_in(self, *requests: Any) -> RequestSettings | None:
        """Read a request's settings, and add a warning to this record for each invalid one."""
        warnings: set[str] = set()
        settings = read_settings(requests, warnings)
        if warnings:
            self.warnings = sorted(warnings.union(self.warnings))
        return settings

    def keep_settings(self, *requests: Any) -> None:
        """Keep a request's settings as those of the whole conversation so far."""
        if not self.request_settings_history and (settings := self.settings_in(*requests)):
            self.request_settings_history = {self.conversation.turns[-1]: settings}


_TRACE_FIELDS = frozenset(TraceRecord.model_fields)


def read_trace(raw: Any) -> TraceRecord:
    warnings: set[str] = set()
    record = read_as(TraceRecord, raw, warnings)
    if not record.id:
        record.id = digest(raw)
    if warnings or record.warnings:
        record.warnings = sorted(warnings.union(record.warnings))
    return record


def requests_in(fields: dict[str, Any]) -> list[Any]:
    """Return the places where a record in our own form can have its request's settings."""
    exported = fields.get("request_settings")
    return [exported, fields] if _are_settings(exported) else [fields]


def read_call(call: dict[str, Any], /, **trace: Any) -> TraceRecord:
    """One model call, as a trace that ends in its reply and has that call alone."""
    known = {name: value for name, value in call.items() if value is not None}
    known["turn"] = len(trace["messages"]) - 1
    shared = {"id": known["key"], "model": known.get("model"), "timestamp": known.get("timestamp")}
    return read_trace(shared | trace | {"calls": [known]})


def read_as(model: type[_Model], raw: Any, warnings: set[str] | None = None) -> _Model:
    if not isinstance(raw, dict):
        raise RecordError("A record must be a JSON object.")
    given = {name: value for name, value in raw.items() if value is not None}
    try:
        return model.model_validate(storable(given, set() if warnings is None else warnings))
    except ValidationError as error:
        raise RecordError(describe(error)) from error


def describe(error: ValidationError) -> str:
    causes = [
        (".".join(map(str, cause["loc"]))[:200], cause["msg"].removeprefix("Value error, "))
        for cause in error.errors(include_input=False)[:3]
    ]
    return " ".join(f"{place}: {text}." if place else f"{text}." for place, text in causes)
