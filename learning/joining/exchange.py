"""One model call with its messages, and the hashes by which calls recognise each other."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import blake2b
from typing import Any, cast

from learning.formats.native import CallRecord, TraceRecord
from learning.formats.parts import Json, without_keys
from learning.types import Message, text_of
from learning.types.conversation import SYSTEM_ROLES
from learning.types.json_values import parse_if_json

_UNDATED = datetime.min.replace(tzinfo=UTC)
_HASH_BYTES = 16
_PART_SEPARATOR = "\x1f"
_MESSAGE_END = "\x00"
_MAX_CACHED_CALL_LENGTH = 1000
_encode_sorted = json.JSONEncoder(sort_keys=True).encode


@dataclass(eq=False)
class Exchange:
    """One model call: the messages that were sent, and the reply."""

    record: TraceRecord
    """The call as a trace. Its messages are those that the call held, and end in the reply."""
    call: CallRecord
    prefix_hashes: list[str]
    """For each assistant message, a hash of the messages up to and including it.

    The last one stands for the whole call. This call can continue any call that ends in another.
    """
    stored: bool = False
    """Whether it was taken from a stored trace, and has not just arrived."""
    without_messages: bool = False
    """Whether the call was reported without its messages, by an SDK that captures no content."""
    stored_history: TraceRecord | None = None
    """The whole conversation up to the reply, for a stored call that held only its end."""
    merged_from: list["Exchange"] = field(default_factory=list)
    """The duplicate reports that were merged into this one. It is empty if there was only one."""

    @classmethod
    def of(cls, record: TraceRecord, without_messages: bool = False) -> "Exchange":
        """Make the exchange of a call that has just arrived."""
        return cls(
            record=record,
            call=record.calls[-1],
            prefix_hashes=prefix_hashes_of(record.messages),
            without_messages=without_messages,
        )

    @property
    def user_and_session(self) -> tuple[str, str]:
        """Return the ids of the user and of the session. Either may be empty."""
        return self.record.user_id, self.record.session_id

    @property
    def sort_key(self) -> tuple[datetime, str]:
        """Order calls by their times, and break ties by their keys and not by their arrival."""
        return self.call.timestamp or _UNDATED, self.call.key


def split_into_exchanges(trace: TraceRecord) -> list[Exchange]:
    """Take a joined conversation apart into its calls."""
    hashes = prefix_hashes_of(trace.messages)
    turns = trace.conversation.turns
    shared_tags, shared_metadata = _shared_details(trace)

    exchanges = []
    for call in trace.calls:
        # A tag that has since been taken off the trace stays off.
        own_tags = [tag for tag in call.tags or () if tag in trace.tags]
        user_id, session_id = user_and_session_of(call, trace)
        record = trace.model_copy(
            update={
                "messages": trace.messages[: call.turn + 1],
                "model": call.candidate or call.model or trace.model,
                "timestamp": call.timestamp or trace.timestamp,
                "user_id": user_id,
                "session_id": session_id,
                "tags": own_tags + shared_tags,
                "metadata": (call.metadata or {}) | shared_metadata,
            }
        )
        if call.start:
            exchanges.append(_without_history(record, call))
        else:
            turn_count = turns.index(call.turn) + 1
            exchanges.append(Exchange(record, call, hashes[:turn_count], stored=True))
    return exchanges


def user_and_session_of(call: CallRecord, trace: TraceRecord) -> tuple[str, str]:
    """Return the user and the session that one of a trace's calls named. Either may be empty."""
    user_id = trace.user_id if call.own_user_id is None else call.own_user_id
    session_id = trace.session_id if call.own_session_id is None else call.own_session_id
    return user_id, session_id


def _shared_details(trace: TraceRecord) -> tuple[list[str], Json]:
    """Return the tags and metadata that no call brought.

    They were given to the whole trace, so each of its calls takes them along.
    """
    call_tags: set[str] = set()
    call_keys: set[str] = set()
    for call in trace.calls:
        call_tags.update(call.tags or ())
        call_keys.update(call.metadata or ())

    tags = [tag for tag in trace.tags if tag not in call_tags]
    return tags, without_keys(trace.metadata, call_keys)


def _without_history(record: TraceRecord, call: CallRecord) -> Exchange:
    """Return a stored call to a stateful API with only the messages that it held itself."""
    messages = record.messages[call.start :]
    if not leading_system_messages(messages):
        messages = leading_system_messages(record.messages) + messages
    return Exchange(
        record=record.model_copy(update={"messages": messages}),
        call=call,
        prefix_hashes=prefix_hashes_of(messages),
        stored=True,
        stored_history=record,
    )


def leading_system_messages(messages: list[Json]) -> list[Json]:
    """Return the system and developer messages that a conversation begins with."""
    count = 0
    for message in messages:
        if message["role"] not in SYSTEM_ROLES:
            break
        count += 1
    return messages[:count]


def prefix_hashes_of(messages: list[Json], after: str = "") -> list[str]:
    """Hash the messages up to each assistant message. The hashes are a stored format.

    To go on from earlier messages, give their last hash as `after`.
    """
    hashes = []
    hasher = blake2b(after.encode(), digest_size=_HASH_BYTES)
    for message in messages:
        hasher.update(message_fingerprint(message).encode())
        if message["role"] == "assistant":
            prefix_hash = hasher.hexdigest()
            hashes.append(prefix_hash)
            hasher = blake2b(prefix_hash.encode(), digest_size=_HASH_BYTES)
    return hashes


def message_fingerprint(message: Json) -> str:
    """Return what stays the same when a client echoes a message: not its reasoning or spacing."""
    content = message.get("content")
    if content and isinstance(content, str) and "tool_calls" not in message:
        # Most messages are plain text, and each call brings all of them again.
        return f"{message['role']}{_PART_SEPARATOR}{content.strip()}{_MESSAGE_END}"

    text = text_of(cast(Message, message))
    parts = [message["role"], text.strip()]
    if isinstance(content, list):
        parts += [_sorted_json(part) for part in content if "text" not in part]

    for call in message.get("tool_calls") or []:
        function = call.get("function")
        if not isinstance(function, dict):
            function = call
        fields = (call.get("id") or "", function.get("name"), function.get("arguments") or "{}")
        if _are_short_texts(*fields):
            parts.append(_cached_call_fingerprint(*fields))
        else:
            parts.append(_call_fingerprint(*fields))
    return _PART_SEPARATOR.join(parts) + _MESSAGE_END


def _are_short_texts(call_id: Any, name: Any, arguments: Any) -> bool:
    if not (isinstance(call_id, str) and isinstance(name, str) and isinstance(arguments, str)):
        return False
    return len(call_id) + len(name) + len(arguments) <= _MAX_CACHED_CALL_LENGTH


def _call_fingerprint(call_id: Any, name: Any, arguments: Any) -> str:
    return _sorted_json([call_id, name, parse_if_json(arguments)])


# Each call of an agent repeats all its earlier tool calls.
_cached_call_fingerprint = lru_cache(maxsize=4096)(_call_fingerprint)


def _sorted_json(value: object) -> str:
    try:
        return _encode_sorted(value)
    except RecursionError:
        return ""
