"""What the routes that read traces answer.

A trace has the shape that `webapp.traces.export.export_trace` gives it. What a sender wrote, such
as messages and metadata, may be any JSON, and is given back untouched.
"""

from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from learning.types.records import Record

JsonObject = dict[str, Any]
# It stays text, since Django would cut a datetime's microseconds.
Timestamp = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]


class TraceCallResponse(Record):
    """The model call that wrote one assistant message. A field that has its default is absent."""

    turn: int = Field(description="The position of that message in `messages`.")
    id: str = Field(default="", description="The provider's id for the reply.")
    model: str = ""
    candidate: str = ""
    adapter: str = ""
    arm: str = Field(default="", description="In a live test: champion or challenger.")
    error: str = Field(default="", description="Why the call failed.")
    usage: JsonObject = {}
    latency_ms: int | None = None
    timestamp: Timestamp | None = None
    request_settings: JsonObject | None = None
    key: str = Field(default="", description="The id of the record that brought the call.")
    aliases: list[str] = []
    thread: str = ""
    span: str = ""
    parent_span: str = ""
    follows: str = ""
    names_trace: bool = False
    tags: list[str] | None = None
    metadata: JsonObject | None = None
    own_user_id: str | None = None
    own_session_id: str | None = None
    start: int = 0
    incomplete: bool = False


class TraceLabelResponse(Record):
    """A verdict on one turn, or on the whole conversation."""

    id: str
    verdict: str = Field(description="good or bad.")
    turn: int | None = Field(description="Null for a verdict on the whole conversation.")
    note: str | None
    reason: str | None
    correction: str | None
    corrected_call: JsonObject | None = Field(description="The tool call that was due.")
    source: str = Field(description="reviewer, simulated, user or judge.")
    evidence: bool = Field(description="Whether it is a live test's feedback, which never trains.")
    author: str
    created_at: Timestamp
    at_random: bool = Field(default=False, description="Whether the reply was chosen by chance.")
    last_turn: int | None = Field(
        default=None,
        description="The last turn that it covers, if the conversation has grown since.",
    )


class ProposedWrongTurnResponse(Record):
    """A model's guess at where a failed conversation went wrong."""

    turn: int | None
    reason: str | None
    judge: str | None = Field(description="Null where a comparison proposed the turn.")
    passing_trace_id: str | None = Field(description="The conversation that it was compared with.")
    judge_error: str | None


class TraceResponse(Record):
    """A conversation with its calls, scores and labels."""

    id: str
    timestamp: Timestamp
    messages: list[JsonObject] = Field(description="In the format of OpenAI's chat API.")
    tools: list[JsonObject]
    model: str
    session_id: str
    user_id: str
    group: str
    tags: list[str]
    metadata: JsonObject
    warnings: list[str]
    split: str = Field(description="train, validation or held-out.")
    incomplete: bool = Field(description="Whether messages are missing, so that it never trains.")
    request_settings: JsonObject = {}
    request_settings_history: dict[str, JsonObject] = Field(
        default={},
        description="The settings of each record of the whole conversation, by its last turn.",
    )
    calls: list[TraceCallResponse]
    scores: dict[str, float]
    labels: list[TraceLabelResponse]
    proposed_wrong_turn: ProposedWrongTurnResponse | None = None


class TraceDetailResponse(TraceResponse):
    """A trace that was asked for by its id."""

    linked: list[str] = Field(
        default=[],
        description="The ids of the other conversations of the same request, if there are any.",
    )


class TracePage(Record):
    """One page of traces, newest first."""

    items: list[TraceResponse]
    next_cursor: str | None = Field(description="Null on the last page.")
