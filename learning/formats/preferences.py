"""Preference pairs. The rejected reply is the trace, and the chosen one is its correction."""

from typing import Any, cast

from learning.errors import RecordError
from learning.formats.chat_records import read_chat_record
from learning.formats.data_set_columns import PAIR_FIELDS
from learning.formats.errors import UnknownShape
from learning.formats.messages.logged_text import is_damaged_envelope, parse_logged, split_dialogue
from learning.formats.messages.replies import read_reply
from learning.formats.messages.requests import system_messages
from learning.formats.messages.tool_links import with_linked_tools
from learning.formats.messages.turns import read_messages
from learning.formats.native import TraceRecord, requests_in
from learning.formats.parts import Json, first_present, without_keys
from learning.types import Message, digest, is_text, text_of
from learning.types.conversation import SYSTEM_ROLES
from learning.types.json_values import as_text, parse_if_json

NAME = "a preference pair"

_PROMPT_FIELDS = ("messages", "conversations")
# In the last two, the record's own messages end in the chosen reply.
_PAIR_FIELDS = (*PAIR_FIELDS, ("messages", "rejected_response"), ("messages", "rejected_messages"))


def recognises(raw: Json) -> bool:
    """Tell whether a record has a pair beside its messages. Any other pair is read as a row."""
    return not raw.keys().isdisjoint(_PROMPT_FIELDS) and _pair_fields_of(raw) is not None


def read(raw: Json) -> list[TraceRecord]:
    """Read the record as one whole conversation, with its label."""
    names = _pair_fields_of(raw)
    assert names
    items = parse_logged(first_present(raw, *_PROMPT_FIELDS)) or []
    prompt = read_messages([*system_messages(raw, items), *items])
    messages, label = read_pair(prompt, chosen=raw[names[0]], rejected=raw[names[1]])

    fields = without_keys(raw, (*names, *_PROMPT_FIELDS, "system"))
    fields |= {"id": raw.get("id") or digest(raw), "messages": messages, "labels": [label]}
    record = read_chat_record(fields)
    record.keep_settings(*requests_in(fields))
    return [record]


def read_pair(prompt: list[Json], *, chosen: Any, rejected: Any) -> tuple[list[Json], Json]:
    """Return the rejected conversation, and the label that corrects its first differing reply."""
    better = _conversation(prompt, chosen, "chosen")
    worse = _conversation(prompt, rejected, "rejected")
    for turn, (good, bad) in enumerate(zip(better, worse, strict=False)):
        if _substance_of(good) == _substance_of(bad):
            continue
        if not good["role"] == bad["role"] == "assistant":
            raise RecordError("The chosen and the rejected conversation have different prompts.")
        return worse, {"verdict": "bad", "turn": turn} | _correction(good)
    raise RecordError("The chosen and the rejected conversation have no reply that differs.")


def _pair_fields_of(raw: Json) -> tuple[str, str] | None:
    for chosen, rejected in _PAIR_FIELDS:
        if rejected in raw and all(_may_be_reply(raw.get(name)) for name in (chosen, rejected)):
            return chosen, rejected
    return None


def _may_be_reply(value: Any) -> bool:
    return isinstance(value, str | list | dict)


def _conversation(prompt: list[Json], side: Any, name: str) -> list[Json]:
    """Return one side of a pair as a whole conversation. It may repeat the prompt, or follow it."""
    if side is None:
        raise RecordError(f"Its {name} reply is empty.")
    parsed = parse_logged(side)
    if isinstance(parsed, str) and is_damaged_envelope(parsed):
        raise UnknownShape(f"The {name} reply", parsed)

    dialogue = split_dialogue(side) if isinstance(side, str) else None
    turns = dialogue or read_reply(parsed, warnings=[])
    if not turns and isinstance(side, dict | list):
        raise UnknownShape(f"The {name} reply", side)
    turns = turns or [{"role": "assistant", "content": as_text(side)}]
    if turns[0]["role"] in SYSTEM_ROLES:
        prompt = []
    elif turns[0]["role"] != "assistant":
        prompt = [message for message in prompt if message["role"] in SYSTEM_ROLES]
    elif all(message["role"] in SYSTEM_ROLES for message in prompt):
        raise RecordError("The pair has no prompt.")
    elif prompt[-1]["role"] == "assistant":
        prompt = prompt[:-1]
    return with_linked_tools(prompt + turns)


def _substance_of(message: Json) -> tuple[Any, ...]:
    calls = [call.get("function") for call in message.get("tool_calls") or []]
    return message["role"], text_of(cast(Message, message)).strip(), calls


def _correction(reply: Json) -> Json:
    """Return the fields of a label that say what the reply should have been."""
    calls = reply.get("tool_calls") or []
    if len(calls) > 1 or not is_text(cast(Message, reply)):
        raise RecordError("A correction is a text or one tool call, and the chosen reply is more.")
    if calls:
        function = calls[0]["function"]
        arguments = parse_if_json(function.get("arguments") or {})
        return {"corrected_call": {"name": function["name"], "arguments": arguments}}

    text = text_of(cast(Message, reply))
    if not text.strip():
        raise RecordError("Its chosen reply is empty.")
    return {"correction": text}
