"""Builds OpenAI chat messages from a role and its content, in any SDK's parts."""

from dataclasses import dataclass, field
from typing import Any

from learning.formats.messages.envelopes import looks_like_envelope
from learning.formats.messages.plain_parts import (
    REASONING_FIELDS,
    REASONING_PARTS,
    TEXT_PARTS,
    content_part,
    reasoning_in,
    signed_reasoning,
    simplest_content,
    unknown_part,
)
from learning.formats.messages.tool_parts import (
    CALL_PARTS,
    RESULT_PARTS,
    TOOL_NAME_FIELDS,
    is_text_and_images,
    read_tool_call,
    read_tool_result,
    signature_fields,
    tool_result,
)
from learning.formats.messages.untyped_parts import with_type
from learning.formats.parts import Json, first_present, text_part, without_keys
from learning.types.json_values import as_text

OPENAI_ROLES = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "bot": "assistant",
    "chatbot": "assistant",
    "tool": "tool",
    "observation": "tool",
    "ipython": "tool",
    "function": "function",
}
"""The chat API's role for each name of a speaker."""

_NEW_STEP = "step-start"
_PARTS_WITHOUT_CONTENT = (_NEW_STEP, "cache-point")
_JOINED_FIELDS = ("tool_calls", "refusal", *REASONING_FIELDS)


@dataclass
class _Turn:
    """The parts of one message, sorted by their kind."""

    role: str
    content: list[Json] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    other_fields: Json = field(default_factory=dict)

    def add(self, part: Any, signature: Json) -> None:
        kind = _kind_of(part)
        if kind in CALL_PARTS:
            self.calls.append(read_tool_call(part) | signature)
            return

        self.other_fields |= signature
        if kind in RESULT_PARTS:
            self.results.append(read_tool_result(part))
        elif kind in REASONING_PARTS:
            self.reasoning.append(reasoning_in(part))
            for name, blocks in signed_reasoning(part).items():
                self.other_fields.setdefault(name, []).extend(blocks)
        elif kind == "refusal":
            self.other_fields["refusal"] = first_present(part, "refusal", "content")
        elif kind not in _PARTS_WITHOUT_CONTENT:
            self.content.append(content_part(part))

    def messages(self) -> list[Json]:
        if self.results and not self.content and not self.calls:
            return self.results

        message: Json = {"role": self.role, "content": simplest_content(self.content)}
        message |= self.other_fields
        if any(self.reasoning):
            message["reasoning_content"] = reasoning_in(self.reasoning)
        if self.calls:
            message["tool_calls"] = self.calls
        # A user's turn brings the results of earlier calls, and an assistant's those of its own.
        if self.role == "assistant":
            return [message, *self.results]
        return [*self.results, message]


def openai_role(speaker: Any) -> str:
    """Return the chat API's role for a speaker. An unknown one, such as a tool's name, is kept."""
    return OPENAI_ROLES.get(str(speaker).strip().lower(), str(speaker))


def messages_from(speaker: str, content: Any) -> list[Json]:
    """Build chat messages from a speaker and its content, which is text or a list of parts.

    Tool results among the parts become messages of their own.
    """
    role = openai_role(speaker)
    if isinstance(content, dict):
        content = _object_as_content(role, content)
    if not isinstance(content, list):
        text = None if content is None else as_text(content)
        return [{"role": role, "content": text}]
    if _gives_data(role) and not _are_results(content):
        return [{"role": role, "content": as_text(content)}]

    turns = [_Turn(role)]
    for sent_part in content:
        signature = signature_fields(sent_part)
        for part in _typed_parts(sent_part):
            # Vercel's AI SDK keeps all the steps of an agent in one message.
            is_about_tool = _kind_of(part) in CALL_PARTS + RESULT_PARTS
            if role == "assistant" and turns[-1].results and not is_about_tool:
                turns.append(_Turn(role))
            turns[-1].add(part, signature)

    if len(turns) > 1 and turns[-1] == _Turn(role):
        turns.pop()
    return [message for turn in turns for message in turn.messages()]


def are_parts(value: Any) -> bool:
    """Tell a list of a message's parts from a list of data, such as an extraction job's answer."""
    if not (isinstance(value, list) and value):
        return False
    parts = [with_type(part) for part in value if isinstance(part, dict)]
    if any(map(_is_call, parts)):
        return True
    typed = [part for part in value if _kind_of(part)]
    if len(typed) < len(value):
        return False
    return any(map(_is_text, typed)) or all(part["type"] in REASONING_PARTS for part in typed)


def as_one_reply(pieces: list[Json]) -> Json:
    """Merge the neighbouring pieces of one assistant turn into one message."""
    reply: Json = {"role": "assistant", "content": None}
    parts: list[Json] = []
    for piece in pieces:
        content = piece.get("content")
        if isinstance(content, str):
            parts.append(text_part(content))
        elif content:
            parts += content

        for name, value in without_keys(piece, ("role", "content")).items():
            if not value and name in _JOINED_FIELDS:
                continue
            if name in reply and name in _JOINED_FIELDS:
                reply[name] = reply[name] + value
            else:
                reply[name] = value

    reply["content"] = simplest_content(parts)
    return reply


def _kind_of(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _is_text(part: Json) -> bool:
    return part.get("type") in TEXT_PARTS and isinstance(part.get("text"), str)


def _is_call(part: Json) -> bool:
    if part.get("type") == "function":
        return isinstance(part.get("function"), dict) and "arguments" in part["function"]
    return part.get("type") in CALL_PARTS and not part.keys().isdisjoint(TOOL_NAME_FIELDS)


def _gives_data(role: str) -> bool:
    """Tell whether the speaker is a tool, whose result may be any JSON."""
    return role not in ("system", "developer", "user", "assistant")


def _are_results(content: list[Any]) -> bool:
    parts = [with_type(part) if isinstance(part, dict) else part for part in content]
    return is_text_and_images(parts) or any(_kind_of(part) in RESULT_PARTS for part in parts)


def _object_as_content(role: str, content: Json) -> Any:
    """Read content that is one object: a lone part, or the JSON that a tool or a model wrote."""
    if _gives_data(role):
        return tool_result("", content)["content"]
    if are_parts([content]):
        return [content]
    if role == "assistant" and not looks_like_envelope(content):
        return as_text(content)
    return [content if "type" in content else unknown_part(content)]


def _typed_parts(part: Any) -> list[Any]:
    """Give a part its type. One of Vercel's that holds a call and its result becomes two."""
    if not isinstance(part, dict):
        return [part]

    kind = str(part.get("type"))
    if kind == "tool-invocation":
        invocation = part["toolInvocation"]
    elif kind.startswith(("tool-", "dynamic-tool")) and kind not in CALL_PARTS + RESULT_PARTS:
        if "state" not in part:
            return [part]
        invocation = {"toolName": kind.removeprefix("tool-")} | part
    else:
        return [with_type(part)]

    call = invocation | {"type": "tool-call"}
    if "errorText" in invocation:
        return [call, invocation | {"type": "tool-error", "error": invocation["errorText"]}]
    if "result" in invocation or "output" in invocation:
        return [call, invocation | {"type": "tool-result"}]
    return [call]
