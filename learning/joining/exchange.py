"""One model call with its messages, and the hashes by which calls recognise each other."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, cast

from learning.formats.native import CallRecord, TraceRecord
from learning.types import Message, text_of
from learning.types.json_values import unwrap

Json = dict[str, Any]
_UNDATED = datetime.min.replace(tzinfo=UTC)


@dataclass(eq=False)
class Exchange:
    record: TraceRecord
    """Its messages are the ones that the call held, and end in the reply."""
    call: CallRecord
    marks: list[str]
    """A hash of the messages up to each assistant message."""
    stored: bool = False
    hollow: bool = False
    """The call came without its messages."""
    remembered: TraceRecord | None = None
    """The whole conversation up to the reply, for a stored call that held only its end."""
    absorbed: list["Exchange"] = field(default_factory=list)
    """The reports of this same call that it was made from."""

    @classmethod
    def of(cls, record: TraceRecord, hollow: bool = False) -> "Exchange":
        return cls(record, record.calls[-1], marks_of(record.messages), hollow=hollow)

    @property
    def people(self) -> tuple[str, str]:
        return self.record.user_id, self.record.session_id

    @property
    def order(self) -> tuple[datetime, str]:
        return self.call.timestamp or _UNDATED, self.call.key


def exchanges_in(trace: TraceRecord) -> list[Exchange]:
    """Takes a joined conversation apart again."""
    marks = marks_of(trace.messages)
    turns = trace.conversation.turns
    exchanges = []
    tags = {tag for call in trace.calls for tag in call.tags or ()}
    keys = {key for call in trace.calls for key in call.metadata or ()}
    for call in trace.calls:
        own = {
            "messages": trace.messages[: call.turn + 1],
            "model": call.candidate or call.model or trace.model,
            "timestamp": call.timestamp or trace.timestamp,
        }
        record = trace.model_copy(update=own | _details_of(call, trace, tags, keys))
        exchange = Exchange(record, call, marks[: turns.index(call.turn) + 1], stored=True)
        if call.start:
            held = record.messages[call.start :]
            held = held if instructions_of(held) else instructions_of(trace.messages) + held
            exchange.record = record.model_copy(update={"messages": held})
            exchange.marks = marks_of(held)
            exchange.remembered = record
        exchanges.append(exchange)
    return exchanges


def _details_of(call: CallRecord, trace: TraceRecord, tags: set[str], keys: set[str]) -> Json:
    """The call's own, and those that were given to the trace and not by any call."""
    own = [tag for tag in call.tags or () if tag in trace.tags]
    given = {key: value for key, value in trace.metadata.items() if key not in keys}
    return {
        "tags": own + [tag for tag in trace.tags if tag not in tags],
        "metadata": (call.metadata or {}) | given,
    }


def instructions_of(messages: list[Json]) -> list[Json]:
    count = 0
    while count < len(messages) and messages[count]["role"] in ("system", "developer"):
        count += 1
    return messages[:count]


def marks_of(messages: list[Json], after: str = "") -> list[str]:
    """Part of the stored format. `after` is the last mark of the messages before these."""
    marks = []
    running = blake2b(after.encode(), digest_size=16)
    for message in messages:
        running.update(gist(message).encode())
        if message["role"] == "assistant":
            marks.append(running.hexdigest())
            running = blake2b(marks[-1].encode(), digest_size=16)
    return marks


def gist(message: Json) -> str:
    """What stays the same when a client echoes a message: not its reasoning or its spacing."""
    content = message.get("content")
    calls = message.get("tool_calls")
    said = [message["role"], text_of(cast(Message, message)).strip()]
    if isinstance(content, list):
        said += [_sorted_json(part) for part in content if "text" not in part]
    for call in calls or []:
        function = call["function"] if isinstance(call.get("function"), dict) else call
        arguments = unwrap(function.get("arguments") or "{}")
        said.append(_sorted_json([call.get("id") or "", function.get("name"), arguments]))
    return "\x1f".join(said) + "\x00"


def _sorted_json(value: object) -> str:
    try:
        return json.dumps(value, sort_keys=True)
    except RecursionError:
        return ""
