"""Tracewheel's own form of a trace and of feedback. Every other format is read into it.

These records are the public ingest format, so their fields keep their names.
"""

from datetime import MAXYEAR, MINYEAR, UTC, datetime
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from learning.formats.exported_fields import EXPORTED_SHAPES, are_settings
from learning.formats.legacy_functions import with_tool_calls
from learning.formats.messages.plain_parts import has_unknown_parts
from learning.formats.native_messages import normalise_message
from learning.formats.parts import without_nulls
from learning.formats.request_settings import read_settings
from learning.formats.scores import read_scores
from learning.formats.validation import read_as
from learning.types import Conversation, Message, RequestSettings, digest

SPLITS = ("train", "validation", "held-out")
"""The splits, from the nearest to training to the furthest from it."""
UNNAMED_CALL = "?"
"""As a call's `follows`, this says that it may continue its session.

The provider keeps the session's history, and the request does not name the reply that it ends in.
"""
MAX_NAME_LENGTH = 200

_UNKNOWN_PART = "A part of an unknown kind is kept as it came. No turn from there on trains."
_EXPORTED_SHAPES = EXPORTED_SHAPES | {"split": lambda value: value in SPLITS}


# The types of the records' fields.


def _valid_settings(value: object) -> RequestSettings | None:
    """Keep the valid ones among a call's settings, so that one bad value refuses no trace."""
    if isinstance(value, RequestSettings):
        return value
    return read_settings([value], warnings=set())


def _valid_settings_by_turn(history: dict[str, object]) -> dict[str, RequestSettings]:
    valid = {}
    for turn, value in history.items():
        if settings := _valid_settings(value):
            valid[turn] = settings
    return valid


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _without_repeats(tags: list[str]) -> list[str]:
    return list(dict.fromkeys(tags))


def _in_utc(moment: datetime) -> datetime:
    """Convert a time to UTC. One that has no zone is taken to be in UTC."""
    # In the first and the last year, converting could overflow.
    if not MINYEAR < moment.year < MAXYEAR:
        raise ValueError("the year is out of range")
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


Source = Literal["reviewer", "user", "judge", "simulated"]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, coerce_numbers_to_str=True)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Moment = Annotated[datetime, AfterValidator(_in_utc)]
_Message = Annotated[dict[str, Any], AfterValidator(normalise_message)]
# A list stops at its first bad item, since an error takes a thousand times the memory of a `0,`.
Messages = Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
_Tags = Annotated[list[Name], Field(fail_fast=True), AfterValidator(_without_repeats)]

# OpenAPI inlines a record's definitions one level deep, so these must refer to no other.
_AN_OBJECT = WithJsonSchema({"type": "object"})
CallSettings = Annotated[RequestSettings | None, BeforeValidator(_valid_settings), _AN_OBJECT]
SettingsByTurn = Annotated[
    dict[int, RequestSettings], BeforeValidator(_valid_settings_by_turn), _AN_OBJECT
]


# The records.


class CorrectedCall(BaseModel):
    """The tool call that the model should have made."""

    name: Name = Field(min_length=1)
    arguments: dict[str, Any] = Field(default_factory=dict)


class _Judgement(BaseModel):
    """What a label and feedback have in common."""

    id: Name | None = None
    verdict: Annotated[Literal["good", "bad"], BeforeValidator(_lower_case)]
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
    """A verdict on a conversation or on one of its turns, sent inside its trace."""

    author: Annotated[str, Field(max_length=160)] = ""
    created_at: Moment | None = None
    last_turn: Count | None = Field(
        None, description="The last that a verdict on the whole covers."
    )


class FeedbackRecord(_Judgement):
    """A verdict that is sent by itself, and names its trace."""

    trace_id: Name = Field(min_length=1)


class CallRecord(BaseModel):
    """The model call that wrote one assistant message."""

    turn: Count
    """The position of that message in its trace."""
    id: Name = Field("", description="The provider's id for the reply.")
    model: Name = ""
    candidate: Annotated[str, Field(max_length=100)] = ""
    """The name of the candidate that served it. Only the gateway's records have one."""
    adapter: Name = ""
    """The adapter that served it."""
    arm: Literal["", "champion", "challenger"] = Field("", description="In a live test.")
    error: str = Field("", description="Why the call failed.")
    usage: dict[str, Any] = Field(default_factory=dict)
    latency_ms: Count | None = None
    timestamp: Moment | None = None
    request_settings: CallSettings = Field(None, description="By the names of OpenAI's chat API.")

    # The rest is what `learning.joining` needs to join calls, and to take them apart again.
    key: Name = Field("", description="The id of the record that brought the call.")
    aliases: list[Name] = Field(default_factory=list, fail_fast=True)
    """The keys of the duplicate reports that were merged into it."""
    thread: Name = Field("", description="The trace id in OpenTelemetry, Langfuse or LiteLLM.")
    span: Name = ""
    """The id of the span or observation that reported it."""
    parent_span: Name = ""
    """The id of the span above that one, or of the span that called the gateway."""
    follows: Name = Field("", description="The reply whose history the provider supplied.")
    names_trace: bool = Field(False, description="Whether `key` names more than this turn.")
    tags: Annotated[list[Name], Field(fail_fast=True)] | None = Field(
        None, description="Its own, in a trace of several calls."
    )
    metadata: dict[str, Any] | None = None
    """Its own metadata, in a trace of several calls."""
    own_user_id: Name | None = Field(None, description="Where it differs from the trace's.")
    own_session_id: Name | None = Field(None, description="Where it differs from the trace's.")
    start: Count = Field(0, description="The first message that the call itself held.")
    incomplete: bool = False
    """Whether the call itself has messages that are missing or cut off."""


class TraceRecord(BaseModel):
    """A conversation, with the calls that wrote it and the labels that it was given."""

    id: Name = ""
    messages: Messages
    tools: list[dict[str, Any]] = Field(default_factory=list, fail_fast=True)
    model: Name = ""
    session_id: Name = ""
    user_id: Name = ""
    group: Name = ""
    """The sender's name for related traces, which stay in one split."""
    timestamp: Moment | None = None
    tags: _Tags = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)
    labels: list[LabelRecord] = Field(default_factory=list, fail_fast=True)
    scores: dict[Name, float] = Field(default_factory=dict)
    calls: list[CallRecord] = Field(default_factory=list, fail_fast=True)
    warnings: list[str] = Field(default_factory=list)
    """What had to be changed or left out while the record was read."""
    split: Literal["train", "validation", "held-out"] | None = None
    incomplete: bool = Field(False, description="Messages are missing, so it never trains.")
    request_settings_history: SettingsByTurn = Field(
        default_factory=dict,
        description="The settings of each record of the whole conversation, by its last turn.",
    )

    @model_validator(mode="before")
    @classmethod
    def _keep_foreign_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Move the fields that are not ours into the metadata."""
        our_fields = {}
        foreign_fields = {}
        for name, value in with_tool_calls(fields).items():
            has_our_shape = _EXPORTED_SHAPES.get(name)
            is_ours = has_our_shape(value) if has_our_shape else name in _TRACE_FIELDS
            if is_ours:
                our_fields[name] = value
            else:
                foreign_fields[name] = value

        if our_fields.get("scores"):
            scores = read_scores(our_fields["scores"])
            our_fields["scores"] = scores.numbers
            our_fields["warnings"] = [*our_fields.get("warnings", []), *scores.warnings]
            if scores.others:
                foreign_fields["scores"] = scores.others

        metadata = our_fields.get("metadata", {})
        if foreign_fields and isinstance(metadata, dict):
            our_fields["metadata"] = foreign_fields | metadata
        return our_fields

    @field_validator("messages")
    @classmethod
    def _check_has_reply(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not any(message["role"] == "assistant" for message in messages):
            raise ValueError("there is no assistant message; send the model's output last")
        return messages

    @model_validator(mode="after")
    def _check_calls_are_turns(self) -> Self:
        """Check that each call names an assistant message after that of the call before it."""
        earliest = 0
        for call in self.calls:
            is_in_order = earliest <= call.turn < len(self.messages)
            if not is_in_order or self.messages[call.turn]["role"] != "assistant":
                raise ValueError("calls must name assistant messages, in order and once each")
            if call.start > call.turn:
                raise ValueError("a call's start must not be after its turn")
            earliest = call.turn + 1
        return self

    @property
    def conversation(self) -> Conversation:
        """Return the messages and tools alone."""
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
        if self.request_settings_history:
            return
        if settings := self.settings_in(*requests):
            last_turn = self.conversation.turns[-1]
            self.request_settings_history = {last_turn: settings}


_TRACE_FIELDS = frozenset(TraceRecord.model_fields)


def read_trace(raw: Any) -> TraceRecord:
    """Validate a native record. If it has no id, it gets a hash of itself."""
    warnings: set[str] = set()
    record = read_as(TraceRecord, raw, warnings)
    if not record.id:
        record.id = digest(raw)
    if any(map(has_unknown_parts, record.messages)):
        warnings.add(_UNKNOWN_PART)
    if warnings or record.warnings:
        record.warnings = sorted(warnings.union(record.warnings))
    return record


def requests_in(fields: dict[str, Any]) -> list[Any]:
    """Return the places where a native record can have its request's settings."""
    exported = fields.get("request_settings")
    if are_settings(exported):
        return [exported, fields]
    return [fields]


def read_call(call: dict[str, Any], /, **trace: Any) -> TraceRecord:
    """Validate one model call, as a trace that ends in its reply and has that call alone.

    `call` has the fields of a `CallRecord`, and the keywords are those of a `TraceRecord`.
    """
    call = without_nulls(call)
    call["turn"] = len(trace["messages"]) - 1
    defaults = {
        "id": call["key"],
        "model": call.get("model"),
        "timestamp": call.get("timestamp"),
    }
    return read_trace(defaults | trace | {"calls": [call]})
