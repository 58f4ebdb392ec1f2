"""OpenTelemetry's GenAI conventions, which Pydantic AI follows too."""

from typing import Any

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.messages.content import as_one_reply, messages_from
from learning.formats.messages.tool_links import with_linked_tools
from learning.formats.messages.turns import read_messages
from learning.formats.otlp.spans import Event, Span
from learning.formats.parts import Json
from learning.types.json_values import parse_if_json

DETAILS_EVENT = "gen_ai.client.inference.operation.details"
"""The event that holds a call's messages, as attributes that its span could have had."""

_REPLY_EVENT = "gen_ai.choice"
_ROLE_OF_EVENT = {
    "gen_ai.system.message": "system",
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
    _REPLY_EVENT: "assistant",
}
EVENT_NAMES = (*_ROLE_OF_EVENT, DETAILS_EVENT)
"""The events that are parts of a model call."""


def read(span: Span) -> ApiCall | None:
    """Read a span's messages, or return None if it has no reply in these conventions."""
    attributes = span.attributes
    outputs = list_attribute(attributes, "gen_ai.output.messages")
    if not outputs:
        return _read_events(span.events or _events_in_attribute(attributes))

    inputs = read_messages(list_attribute(attributes, "gen_ai.input.messages"))
    instructions = parse_if_json(attributes.get("gen_ai.system_instructions"))
    system = messages_from("system", instructions) if instructions else []
    if inputs[:1] == system:
        # Some SDKs give the system prompt in both places.
        system = []

    output = {"role": "assistant"} | outputs[0]
    reply = as_one_reply(read_messages([output], link=False))
    call = ApiCall(messages=system + with_linked_tools([*inputs, reply]), incomplete=not inputs)
    call.mark_if_filtered(output.get("finish_reason"))
    return call


def list_attribute(attributes: Json, name: str) -> list[Any]:
    """Parse an attribute that holds a JSON list. A missing one is an empty list."""
    value = parse_if_json(attributes.get(name) or [])
    if not isinstance(value, list):
        raise RecordError(
            f"{name} is not a JSON list. If it was cut off, raise or unset "
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
        )
    return value


def _events_in_attribute(attributes: Json) -> list[Event]:
    """Return the events that early versions of Pydantic AI put in one attribute."""
    bodies = parse_if_json(attributes.get("events"))
    if not isinstance(bodies, list):
        return []
    return [
        Event(name=body.get("event.name", ""), attributes={}, body=body, time=0) for body in bodies
    ]


def _read_events(events: list[Event]) -> ApiCall | None:
    """Read the older convention, which has one event for each message."""
    inputs = []
    replies = []
    finish_reasons = []
    for event in events:
        if event.name == _REPLY_EVENT:
            replies.append(_message_in(event))
            finish_reasons.append(_body_of(event).get("finish_reason"))
        elif event.name in _ROLE_OF_EVENT:
            inputs.append(_message_in(event))

    # With capture off, the events come all the same, without their text or arguments.
    if not replies or not _has_content(replies[0]):
        return None
    reply = as_one_reply(read_messages(replies[:1], link=False))
    messages = with_linked_tools([*read_messages(inputs), reply])
    call = ApiCall(messages=messages, incomplete=not inputs)
    call.mark_if_filtered(finish_reasons[0])
    return call


def _body_of(event: Event) -> Any:
    """Return an event's fields, which SDKs put in its body, in one attribute, or in several."""
    attributes = event.attributes
    return event.body or parse_if_json(attributes.get("gen_ai.event.content")) or attributes


def _message_in(event: Event) -> Json:
    body = _body_of(event)
    if event.name == _REPLY_EVENT:
        body = parse_if_json(body.get("message")) or {}

    role = body.get("role") or _ROLE_OF_EVENT[event.name]
    message: Json = body | {"role": role}
    if role == "tool":
        message["tool_call_id"] = body.get("id")
    return message


def _has_content(reply: Json) -> bool:
    if reply.get("content"):
        return True
    calls = reply.get("tool_calls") or []
    return any("arguments" in call["function"] for call in calls)
