"""Assembles a stream of OpenAI Responses."""

from learning.errors import RecordError
from learning.formats.parts import Json

_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def assemble(events: list[Json]) -> Json:
    """Return the whole response, which a stream's final event holds."""
    for event in reversed(events):
        if event.get("type") in _FINAL_EVENTS:
            return dict(event["response"])
    raise RecordError("The streamed reply ends before its last event.")
