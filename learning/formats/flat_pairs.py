"""A logged request whose reply stands beside its messages, and not at their end."""

from learning.formats.chat_records import messages_field
from learning.formats.errors import UnknownShape
from learning.formats.free_form import read_free_form
from learning.formats.messages.replies import has_reply
from learning.formats.messages.turns import role_of
from learning.formats.native import TraceRecord
from learning.formats.pairs import record_of_logged_call
from learning.formats.parts import Json, first_present, without_keys
from learning.types.json_values import parse_if_json

NAME = "a request with its reply"

_REPLY_KEYS = ("response", "output", "completion", "reply")
_CALL_KEYS = (*_REPLY_KEYS, "choices", "messages", "contents", "system", "tools", "functions")


def recognises(raw: Json) -> bool:
    """Tell whether a record has messages that end before the reply, and a reply beside them."""
    if raw.keys().isdisjoint(_REPLY_KEYS) and "choices" not in raw:
        return False
    messages = parse_if_json(raw.get(messages_field(raw) or ""))
    if not (isinstance(messages, list) and messages):
        return False
    if role_of(messages[-1]) == "assistant":
        return False
    return bool(first_present(raw, *_REPLY_KEYS, "choices"))


def read(raw: Json) -> list[TraceRecord]:
    """Read the record as one call."""
    response = first_present(raw, *_REPLY_KEYS)
    if not response:
        # A record with `choices` is the response as well as the request.
        response = without_keys(raw, ("messages", "contents"))
        if not has_reply(response):
            raise UnknownShape("Its `choices`", raw["choices"])
    call = read_free_form(raw, response)
    return [record_of_logged_call(call, raw, without_keys(raw, _CALL_KEYS))]
