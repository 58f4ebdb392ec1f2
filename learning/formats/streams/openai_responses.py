"""Assembles a stream of OpenAI Responses."""

from copy import deepcopy

from learning.errors import RecordError
from learning.formats.parts import Json

_STATUS_BY_FINAL_EVENT = {
    "response.completed": "completed",
    "response.incomplete": "incomplete",
    "response.failed": "failed",
}
# For each event that streams text: the item's list of parts, the kind of part, and its field.
_TEXT_EVENTS = {
    "response.output_text.delta": ("content", "output_text", "text"),
    "response.refusal.delta": ("content", "refusal", "refusal"),
    "response.reasoning_text.delta": ("content", "reasoning_text", "text"),
    "response.reasoning_summary_text.delta": ("summary", "summary_text", "text"),
}
_ARGUMENT_EVENTS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}


def assemble(events: list[Json]) -> Json:
    """Build the response that a stream's events add up to.

    Its `status` is "completed" only if the stream said so. It has an `error` only if the stream
    failed before any of the reply came.
    """
    response: Json = {}
    status = "incomplete"
    for event in events:
        kind = event.get("type")
        if kind == "error":
            response["error"] = event.get("error") or event
            status = "failed"
            break
        response |= event.get("response") or {}
        if kind in _STATUS_BY_FINAL_EVENT:
            status = event["response"].get("status") or _STATUS_BY_FINAL_EVENT[kind]

    # The final event holds the whole output, but some servers leave it empty there.
    response["output"] = response.get("output") or _streamed_items(events)
    response["status"] = status
    if response["output"]:
        response.pop("error", None)
    elif status != "completed" and not response.get("error"):
        raise RecordError("The streamed reply ends before any of its output.")
    return response


def _streamed_items(events: list[Json]) -> list[Json]:
    """Return the output's items, each as far as it had come."""
    items: list[Json] = []
    # Events name their item by its id, or else by its index. A new item may reuse an index.
    open_items: dict[str | int | None, Json] = {}
    for event in events:
        kind = event.get("type")
        is_about_item = kind in ("response.output_item.added", "response.output_item.done")
        if not (is_about_item or kind in _TEXT_EVENTS or kind in _ARGUMENT_EVENTS):
            continue

        index = event.get("output_index")
        item_id = event["item"].get("id") if is_about_item else event.get("item_id")
        item = open_items.get(item_id or index) or open_items.get(index)
        if item is None or kind == "response.output_item.added":
            item = {} if is_about_item else {"type": "message", "role": "assistant"}
            items.append(item)
            open_items[index] = item
            open_items[item_id or index] = item

        if is_about_item:
            item.update(deepcopy(event["item"]))
        else:
            _extend_item(item, event)

        if kind == "response.output_item.done":
            open_items.pop(index, None)
    return items


def _extend_item(item: Json, event: Json) -> None:
    """Append an event's piece of text, or of a call's arguments, to its item."""
    if name := _ARGUMENT_EVENTS.get(event["type"]):
        item[name] = (item.get(name) or "") + event["delta"]
        return

    list_name, part_type, name = _TEXT_EVENTS[event["type"]]
    parts = item.get(list_name) or []
    item[list_name] = parts
    position = event.get(f"{list_name}_index") or 0
    if position >= len(parts):
        parts.append({"type": part_type})
    parts[-1][name] = parts[-1].get(name, "") + event["delta"]
