from dataclasses import dataclass, field
from typing import Any

from learning.formats.native import TraceRecord, read_call
from learning.formats.parts import Json


@dataclass
class ApiCall:
    """What a request and its response say about one model call. Nothing is checked yet."""

    messages: list[Json]
    """These end in the reply."""
    tools: list[Json] = field(default_factory=list)
    id: Any = None
    model: Any = None
    usage: Json = field(default_factory=dict)
    timestamp: Any = None
    user_id: Any = None
    session_id: Any = None
    follows: Any = None
    metadata: Json = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    incomplete: bool = False
    requests: list[Any] = field(default_factory=list)
    """The request, and other descriptions of its settings. The most exact comes first."""

    def record(self, call: Json, trace: Json) -> TraceRecord:
        """`call` and `trace` hold what the surrounding log knows, which comes first."""
        own_call = ("id", "model", "usage", "timestamp", "follows", "incomplete")
        own_trace = ("tools", "user_id", "session_id", "warnings")
        fields = {name: getattr(self, name) for name in own_trace} | _given(trace)
        fields["metadata"] = self.metadata | (trace.get("metadata") or {})
        known = {name: getattr(self, name) for name in own_call} | _given(call)
        record = read_call(known, **fields | {"messages": self.messages})
        record.calls[0].request_settings = record.settings_in(*self.requests)
        return record


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
