"""A logged request whose reply stands beside its messages, and not at their end."""

from learning.formats.free_form import read_free_form
from learning.formats.native import TraceRecord
from learning.formats.pairs import record_of_logged_call
from learning.formats.parts import Json, first_present, without_keys

NAME = "a request with its reply"

_REPLY_KEYS = ("response", "output", "completion", "reply")
_CALL_KEYS = (*_REPLY_KEYS, "choices", "messages", "system", "tools", "functions")


def recognises(raw: Json) -> bool:
    """Tell whether a record has messages that end before the reply, and a reply beside them."""
    messages = raw.get("messages")
    if not (isinstance(messages, list) and messages):
        return False
    last_message = messages[-1]
    if not isinstance(last_message, dict):
        return False
    if str(last_message.get("role")).lower() == "assistant":
        return False
    return bool(first_present(raw, *_REPLY_KEYS, "choices"))


def read(raw: Json) -> list[TraceRecord]:
    """Read the record as one call."""
    # A record with `choices` is the response as well as the request.
    response = first_present(raw, *_REPLY_KEYS) or raw
    call = read_free_form(raw, response)
    return [record_of_logged_call(call, raw, without_keys(raw, _CALL_KEYS))]
