"""A logged request whose reply stands beside its messages, and not at their end."""

from learning.formats.loose import read_loosely
from learning.formats.native import TraceRecord
from learning.formats.pairs import logged
from learning.formats.parts import Json, first

NAME = "a request with its reply"
_REPLY = ("response", "output", "completion", "reply")
_READ = (*_REPLY, "choices", "messages", "system", "tools", "functions")


def recognises(raw: Json) -> bool:
    messages = raw.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    unanswered = isinstance(last, dict) and str(last.get("role")).lower() != "assistant"
    return unanswered and bool(first(raw, *_REPLY, "choices"))


def read(raw: Json) -> list[TraceRecord]:
    call = read_loosely(raw, first(raw, *_REPLY) or raw)
    return [logged(call, {name: value for name, value in raw.items() if name not in _READ}, raw)]
