"""Finds the model's messages in the output of a call, whichever SDK's envelope holds them."""

from typing import Any

from learning.formats.messages import langchain, pydantic_ai
from learning.formats.messages.content import are_parts, as_one_reply
from learning.formats.messages.envelopes import has_envelope_field
from learning.formats.messages.turns import are_messages, read_messages, role_of
from learning.formats.parts import Json, first_present, is_list_of_objects, only_keys
from learning.types.json_values import as_text

# Each of these holds alternative replies.
_CHOICE_FIELDS = ("choices", "candidates", "generations")
# SDKs keep a reply, or another envelope, under one of these.
_NESTING_FIELDS = ("messages", "message", "content", "output", "response", "raw", "kwargs")
# A list's item with none of these may be a stream's chunk, and so only the start of the reply.
_MARKS_OF_CHOICE = ("index", "finish_reason", "finishReason", "generation_info", "generationInfo")


def read_reply(output: Any, warnings: list[str]) -> list[Json] | None:
    """Return the messages in a known envelope, or None if the output is not one.

    They are several if the output is a whole run of an agent.
    """
    items = _items_in(output, warnings)
    if items is None:
        return None

    messages = read_messages(items, link=False)
    if any(message["role"] != "assistant" for message in messages):
        return messages
    # OpenTelemetry lists a message for each choice, and other tools one for each piece of a turn.
    are_choices = all(isinstance(item, dict) and "finish_reason" in item for item in items)
    if are_choices and not any(message.get("tool_calls") for message in messages):
        messages = [_first_choice(messages, warnings)]
    return [as_one_reply(messages)]


def has_reply(output: Any) -> bool:
    """Tell whether an output is a known envelope with messages in it."""
    return _items_in(output, warnings=[]) is not None


def _items_in(output: Any, warnings: list[str]) -> list[Any] | None:
    if isinstance(output, list):
        return _items_in_list(output, warnings)
    if not isinstance(output, dict):
        return None
    if role_of(output):
        # Gemini's requests may leave out the role, but in an output `parts` may be an answer's.
        is_bare = output.keys() == {"parts"} and not pydantic_ai.recognises(output)
        return None if is_bare else [output]

    match output:
        case {"generations": [[{"text": str(text)} as generation]]} if len(generation) == 1:
            # This is how LangChain.js gives the reply of a model that completes text.
            return [_reply(text)]
    if items := _vercel_steps(output):
        return items
    for name in _CHOICE_FIELDS:
        choices = output.get(name)
        if isinstance(choices, list) and choices and (items := _items_in(choices[0], warnings)):
            _first_choice(choices, warnings)
            return items
    for name in _NESTING_FIELDS:
        if items := _items_in(output.get(name), warnings):
            return items
    return _reply_without_role(output)


def _items_in_list(output: list[Any], warnings: list[str]) -> list[Any] | None:
    if are_parts(output) and not all(map(role_of, output)):
        return [_reply(output)]
    if len(output) > 1 and all(map(langchain.is_chunk, output)):
        return None
    if is_list_of_objects(output) and are_messages(output):
        # Beside its messages, an output may list a file that the model made.
        return [item if role_of(item) or "role" in item else _reply([item]) for item in output]
    if len(output) > 1 and not _is_choice(output[0]):
        return None
    if output and (items := _items_in(output[0], warnings)):
        _first_choice(output, warnings)
        return items
    return None


def _is_choice(item: Any) -> bool:
    return isinstance(item, dict) and first_present(item, *_MARKS_OF_CHOICE) is not None


def _vercel_steps(result: Json) -> list[Any] | None:
    """Return every turn of a result of Vercel's AI SDK, whose `text` is only the last step's."""
    response = result.get("response")
    messages = response.get("messages") if isinstance(response, dict) else None
    messages = messages or result.get("responseMessages")
    if isinstance(messages, list) and are_messages(messages):
        return messages

    steps = result.get("steps")
    if not (is_list_of_objects(steps) and steps):
        return None
    if not all("finishReason" in step for step in steps):
        return None
    parts = []
    for step in steps:
        parts += [{"type": "step-start"}, *_parts_of_step(step)]
    return [_reply(parts)]


def _parts_of_step(step: Json) -> list[Any]:
    if isinstance(step.get("content"), list):
        return list(step["content"])
    results = [result | {"type": "tool-result"} for result in step.get("toolResults") or []]
    return [step.get("text") or "", *(step.get("toolCalls") or []), *results]


def _reply_without_role(output: Json) -> list[Json] | None:
    """Read a reply whose text or calls stand directly beside the marks of an envelope."""
    if not (has_envelope_field(output) or output.get("type") == "Generation"):
        return None
    for name in ("message", "content"):
        if isinstance(output.get(name), dict):
            output = output[name]
    if is_list_of_objects(output.get("parts")):
        return [_reply(output["parts"])]

    text = first_present(output, "text", "content")
    if isinstance(output.get("object"), dict | list):
        # This is the answer of Vercel's `generateObject`.
        text = as_text(output["object"])
    calls = first_present(output, "tool_calls", "toolCalls")
    if not (isinstance(text, str) or (text is None and calls)):
        return None
    kept = only_keys(output, ("reasoning", "reasoning_content", "additional_kwargs"))
    return [_reply(text) | kept | {"tool_calls": calls}]


def _reply(content: Any) -> Json:
    return {"role": "assistant", "content": content}


def _first_choice(choices: list[Any], warnings: list[str]) -> Any:
    if len(choices) > 1:
        warnings.append(f"Only the first of {len(choices)} choices is shown.")
    return choices[0]
