"""A model call as a provider's request and response describe it, before it is validated."""

from dataclasses import dataclass, field
from typing import Any

from learning.formats.native import TraceRecord, read_call
from learning.formats.parts import Json, without_empty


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
