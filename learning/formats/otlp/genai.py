"""OpenTelemetry's GenAI conventions, which Pydantic AI follows too."""

from typing import Any

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.loose import read_messages
from learning.formats.otlp.spans import Event, Span
from learning.formats.parts import Json, as_one_reply, messages_from
from learning.types.json_values import unwrap

DETAILS_EVENT = "gen_ai.client.inference.operation.details"
MESSAGE_EVENTS = {
    "gen_ai.system.message": "system",
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
    "gen_ai.choice": "assistant",
}


def read(span: Span) -> ApiCall | None:
    attributes = span.attributes
    if outputs := _listed(attributes, "gen_ai.output.messages"):
        inputs = read_messages(_listed(attributes, "gen_ai.input.messages"))
        instructions = unwrap(attributes.get("gen_ai.system_instructions"))
        system = messages_from("system", instructions) if instructions else []
        reply = as_one_reply(read_messages([{"role": "assistant"} | outputs[0]]))
        repeated = inputs[:1] == system
        return ApiCall([*([] if repeated else system), *inputs, reply], incomplete=not inputs)
    return _from_events(span.events or _events_in_attribute(attributes))


def _listed(attributes: Json, name: str) -> list[Any]:
    value = unwrap(attributes.get(name) or [])
    if not isinstance(value, list):
        raise RecordError(
            f"{name} is not a JSON list. If it was cut off, raise or unset "
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
        )
    return value


def _events_in_attribute(attributes: Json) -> list[Event]:
    """Where early Pydantic AI puts them."""
    listed = unwrap(attributes.get("events"))
    if not isinstance(listed, list):
        return []
    return [Event(it.get("event.name", ""), {}, it, 0) for it in listed]


def _from_events(events: list[Event]) -> ApiCall | None:
    """The older convention, with one event for each message."""
    asked = list[Json]()
    replies = list[Json]()
    for event in events:
        if event.name in MESSAGE_EVENTS:
            body = event.body or unwrap(event.attributes.get("gen_ai.event.content"))
            body = body or event.attributes
            is_reply = event.name == "gen_ai.choice"
            said = (unwrap(body.get("message")) or {}) if is_reply else body
            message = said | {"role": said.get("role") or MESSAGE_EVENTS[event.name]}
            if message["role"] == "tool":
                message["tool_call_id"] = said.get("id")
            (replies if is_reply else asked).append(message)
    # With capture off, the events come all the same, without their text or arguments.
    if not replies or not _has_content(replies[0]):
        return None
    reply = as_one_reply(read_messages(replies[:1]))
    return ApiCall([*read_messages(asked), reply], incomplete=not asked)


def _has_content(reply: Json) -> bool:
    calls = reply.get("tool_calls") or []
    return bool(reply.get("content")) or any("arguments" in call["function"] for call in calls)
