"""A model call as a provider's request and response describe it, before it is validated."""

from dataclasses import dataclass, field
from typing import Any, cast

from learning.errors import RecordError
from learning.formats.messages.tool_links import with_linked_tools
from learning.formats.native import TraceRecord, read_call
from learning.formats.parts import Json, without_empty
from learning.types import Message, text_of
from learning.types.conversation import SYSTEM_ROLES
from learning.types.finish_reasons import is_filter

_FILTERED = "The provider's content filter stopped the reply."


@dataclass
class ApiCall:
    """What a request and its response say about one model call. Nothing is checked yet."""

    messages: list[Json]
    """The request's messages and then the reply, in the form of OpenAI's chat API."""
    tools: list[Json] = field(default_factory=list)
    id: Any = None
    """The provider's id for the reply."""
    model: Any = None
    usage: Json = field(default_factory=dict)
    timestamp: Any = None
    user_id: Any = None
    session_id: Any = None
    follows: Any = None
    """The id of the reply whose history the provider supplied, or `UNNAMED_CALL`."""
    metadata: Json = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    incomplete: bool = False
    """Whether messages are missing or cut off."""
    requests: list[Any] = field(default_factory=list)
    """The request, and other descriptions of its settings. The most exact comes first."""
    after_reply: list[Json] = field(default_factory=list)
    """The results of the reply's tool calls, if a log has them. They are no part of the call."""

    def add_replies(self, replies: list[Json]) -> None:
        """Add the messages that the call gave, after those that it was sent."""
        earlier = self.messages
        new_messages = replies
        if repeated := _count_repeated(self.messages, replies):
            system = [message for message in earlier if message["role"] in SYSTEM_ROLES]
            has_system = replies[0]["role"] in SYSTEM_ROLES
            earlier = replies[:repeated] if has_system else system + replies[:repeated]
            new_messages = replies[repeated:]
        if not any(message["role"] == "assistant" for message in new_messages):
            raise RecordError("The output holds no message from the assistant.")

        self.messages = with_linked_tools(earlier + new_messages)
        while self.messages[-1]["role"] != "assistant":
            self.after_reply.insert(0, self.messages.pop())

    def mark_incomplete(self, cause: str) -> None:
        """Keep the call from training, and say why on its trace."""
        self.incomplete = True
        self.warnings.append(cause)

    def mark_if_filtered(self, *finish_reasons: Any) -> None:
        """Mark the call as incomplete if any of these says that a filter stopped its reply."""
        if any(map(is_filter, finish_reasons)):
            self.mark_incomplete(_FILTERED)

    def to_record(self, call_fields: Json, trace_fields: Json) -> TraceRecord:
        """Validate the call as a trace of its own.

        The arguments are fields of `CallRecord` and of `TraceRecord` that the surrounding log or
        span gives. Unless they are empty, they win over what the request and response say.
        """
        trace: Json = {
            "tools": self.tools,
            "user_id": self.user_id,
            "session_id": self.session_id,
            "warnings": self.warnings,
        }
        trace |= without_empty(trace_fields)
        trace["metadata"] = self.metadata | (trace_fields.get("metadata") or {})
        trace["messages"] = self.messages

        call: Json = {
            "id": self.id,
            "model": self.model,
            "usage": self.usage,
            "timestamp": self.timestamp,
            "follows": self.follows,
            "incomplete": self.incomplete,
        }
        call |= without_empty(call_fields)

        record = read_call(call, **trace)
        record.calls[0].request_settings = record.settings_in(*self.requests)
        return record


def _count_repeated(sent: list[Json], replies: list[Json]) -> int:
    """Count an output's messages up to the input's last, if it is a graph's whole state.

    Such a state may begin with earlier turns, which the graph remembered.
    """
    if not sent or replies[0]["role"] in ("assistant", "tool"):
        return 0
    last_sent = _speech_of(sent[-1])
    for position in reversed(range(len(replies))):
        if _speech_of(replies[position]) == last_sent:
            return position + 1
    return 0


def _speech_of(message: Json) -> tuple[str, str]:
    return message["role"], text_of(cast(Message, message))
