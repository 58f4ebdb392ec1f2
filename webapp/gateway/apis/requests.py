"""What the translations of requests share. Whatever they do not know, they refuse."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import FailFast

from learning.errors import RecordError
from learning.formats.messages.plain_parts import simplest_content
from learning.formats.parts import Json, only_keys, without_empty, without_keys, without_nulls
from learning.formats.request_settings import read_strict_settings
from learning.formats.tools import tool_definitions

Objects = Annotated[list[Json], FailFast()]

_PASSED_ON = ("seed", "priority", "cache_salt")
SAMPLING_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "chat_template_kwargs",
    *_PASSED_ON,
)
"""Both APIs take these, though most are vLLM's own."""

_MAX_QUOTED_CHARACTERS = 60


@dataclass
class AssistantTurn:
    """Gathers the pieces of an earlier reply into the chat message that they came from."""

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    calls: list[Json] = field(default_factory=list)

    def as_message(self) -> Json:
        content = self.text or (None if self.calls else "")
        others = {
            "reasoning_content": self.reasoning,
            "refusal": self.refusal,
            "tool_calls": self.calls,
        }
        return {"role": "assistant", "content": content} | without_empty(others)


def check_fields(
    fields: Json, prefix: str, *, used: Collection[str], harmless: Collection[str] = ()
) -> set[str]:
    """Refuse a field that is neither used nor harmless. Return the harmless ones that were sent."""
    ignored = set()
    for name in without_nulls(fields):
        if name in harmless:
            ignored.add(prefix + name)
        elif name not in used:
            quoted = name[:_MAX_QUOTED_CHARACTERS]
            raise RecordError(
                f"{prefix}{quoted}: Tracewheel cannot serve this field. Leave it out."
            )
    return ignored


def unserved(where: str, value: Any, served: str) -> RecordError:
    """Return the error for a part of a request. `served` says what may stand in its place."""
    kind = value.get("type") if isinstance(value, dict) else None
    what = f"this {kind[:_MAX_QUOTED_CHARACTERS]}" if isinstance(kind, str) else "this"
    return RecordError(f"{where}: Tracewheel cannot serve {what}. It takes {served}.")


def parts_of(content: Any, where: str, text_type: str) -> Iterator[tuple[str, Any]]:
    """Yield each part of some content with its place in the request. A string is one part."""
    if isinstance(content, str):
        yield where, {"type": text_type, "text": content}
    elif isinstance(content, list):
        for index, part in enumerate(content):
            yield f"{where}.{index}", part
    else:
        raise RecordError(f"{where}: this must be text or a list.")


def content_of(parts: list[Json]) -> str | list[Json]:
    return simplest_content(parts) or ""


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def chat_request(body: Json, messages: list[Json], tools: list[Json]) -> Json:
    """Build the chat request. Its tools and settings are read as an import would read them."""
    settings = read_strict_settings(body)
    request = {"model": body["model"], "messages": messages}
    request |= settings.as_request()
    request |= without_nulls(only_keys(body, _PASSED_ON))

    if tools:
        return request | {"tools": tool_definitions(tools)}
    if settings.forces_a_call:
        raise RecordError("tool_choice: this asks for a tool call, and the request has no tools.")
    # With no tools these mean nothing, and a chat server refuses them.
    return without_keys(request, ("tool_choice", "parallel_tool_calls"))


def for_model_server(request: Json) -> Json:
    """Return a translated request without what only its trace needs, which a server may refuse."""
    messages = [without_keys(message, ("is_error",)) for message in request["messages"]]
    return without_keys(request, ("metadata",)) | {"messages": messages}
