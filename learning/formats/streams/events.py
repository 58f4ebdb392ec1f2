"""Reads the events of a stream as a log keeps them: as text, or as a list."""

from typing import Any

from learning.errors import RecordError
from learning.formats.parts import Json
from learning.types.json_values import parse_json

_EVENT_PREFIX = "data:"
_DONE = "[DONE]"


def events_in(stream: str | list[Any]) -> list[Json]:
    """Return a stream's events. A list may hold objects, their JSON, or the stream's own lines."""
    payloads = _payloads_in(stream) if isinstance(stream, str) else _payloads_of_items(stream)
    if isinstance(stream, str) and not payloads:
        raise RecordError("The response is neither JSON nor a stream of server-sent events.")

    events: list[Json] = []
    for count, payload in enumerate(payloads, start=1):
        if payload in ("", _DONE):
            continue
        try:
            events.append(parse_json(payload) if isinstance(payload, str) else payload)
        except RecordError:
            # A connection can break in the middle of an event. The reply then lacks its end.
            if count < len(payloads) or not events:
                raise
    return events


def _payloads_in(text: str) -> list[str]:
    lines = text.split("\n")
    data_lines = [line for line in lines if line.startswith(_EVENT_PREFIX)]
    return [line.removeprefix(_EVENT_PREFIX).strip() for line in data_lines]


def _payloads_of_items(items: list[Any]) -> list[Any]:
    payloads: list[Any] = []
    for item in items:
        if isinstance(item, str) and item.startswith((_EVENT_PREFIX, "event:", ":")):
            payloads += _payloads_in(item)
        else:
            payloads.append(item)
    return payloads
