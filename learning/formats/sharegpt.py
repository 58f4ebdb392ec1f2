"""ShareGPT conversations, with the tool turns that LLaMA-Factory adds."""

from learning.formats.chat_records import read_chat_record
from learning.formats.messages.turns import read_messages
from learning.formats.native import TraceRecord, requests_in
from learning.formats.parts import Json, without_keys
from learning.types import digest

NAME = "a ShareGPT conversation"


def recognises(raw: Json) -> bool:
    """Tell whether a record lists its turns under `conversations`."""
    return "messages" not in raw and isinstance(raw.get("conversations"), list)


def read(raw: Json) -> list[TraceRecord]:
    """Read the record as one whole conversation."""
    messages = read_messages(raw["conversations"])
    if raw.get("system"):
        messages.insert(0, {"role": "system", "content": raw["system"]})

    other_fields = without_keys(raw, ("conversations", "system"))
    trace = other_fields | {"messages": messages}
    if raw.get("id") in (None, ""):
        trace["id"] = digest(raw)

    record = read_chat_record(trace)
    record.keep_settings(*requests_in(other_fields))
    return [record]
