"""Turns a chat request into what vLLM hands to a chat template."""

from collections.abc import Sequence
from typing import Any

from learning.models.refusal import TemplateRefusal
from learning.types import Message, RequestSettings
from learning.types.conversation import SYSTEM_ROLES
from learning.types.reply import reasoning_of
from learning.types.tool_calls import ToolCall

TemplateMessage = dict[str, Any]

# vLLM reads these values as "not given".
_UNSET = (None, "auto")


def template_tools(tools: Sequence[Any]) -> list[dict[str, Any]]:
    """Rewrite each tool with vLLM's keys in vLLM's order. Its schema keeps its own order."""
    rewritten = []
    for tool in tools:
        given = tool.get("function") if isinstance(tool, dict) else None
        if not (isinstance(given, dict) and isinstance(given.get("name"), str)):
            raise TemplateRefusal("A tool is not a function with a name, which alone is served.")

        function = {
            "name": given["name"],
            "description": given.get("description"),
            "parameters": given.get("parameters"),
        }
        if given.get("strict") is not None:
            function["strict"] = given["strict"]
        rewritten.append({"type": "function", "function": function})
    return rewritten


def template_variables(settings: RequestSettings) -> dict[str, Any]:
    """Return the variables that the request sets in the template."""
    variables = dict(settings.chat_template_kwargs or {})
    if settings.reasoning_effort is not None:
        variables["reasoning_effort"] = settings.reasoning_effort
        variables.setdefault("enable_thinking", settings.reasoning_effort != "none")
    return {name: value for name, value in variables.items() if value not in _UNSET}


def template_message(message: Message, *, as_parts: bool) -> TemplateMessage:
    """Rewrite one message. With `as_parts`, its content is a list of text parts."""
    role = message["role"]
    texts = _texts_in(message)
    rewritten: TemplateMessage = {"role": role}
    if as_parts and role != "tool":
        rewritten["content"] = [{"type": "text", "text": text} for text in texts]
    else:
        rewritten["content"] = "\n".join(text for text in texts if text)

    if role == "assistant":
        rewritten |= _calls_and_reasoning(message)
    if role == "tool":
        rewritten["tool_call_id"] = message.get("tool_call_id", "")

    name = message.get("name")
    if isinstance(name, str):
        rewritten["name"] = name
    return rewritten


def without_developer_role(messages: Sequence[Message]) -> Sequence[Message]:
    """Merge the developer and system messages into one first one, if any is a developer's."""
    if not any(message["role"] == "developer" for message in messages):
        return messages

    system_texts: list[str] = []
    others = []
    for message in messages:
        if message["role"] in SYSTEM_ROLES:
            system_texts += [text for text in _texts_in(message) if text]
        else:
            others.append(message)
    return [{"role": "system", "content": "\n".join(system_texts)}, *others]


def _texts_in(message: Message) -> list[str]:
    """Return the text of each part of a message, or refuse it if a part is not text."""
    content = message.get("content")
    if content is None:
        refusal = message.get("refusal")
        return [refusal] if refusal else []
    if isinstance(content, str):
        return [content]

    texts = []
    for part in content:
        text = part.get("text", part.get("refusal"))
        if not isinstance(text, str):
            raise TemplateRefusal("A message holds an image, sound or file, and only text is read.")
        texts.append(text)
    return texts


def _calls_and_reasoning(message: Message) -> TemplateMessage:
    """Return the fields that only an assistant's message has."""
    fields: TemplateMessage = {}
    if calls := message.get("tool_calls"):
        fields["tool_calls"] = [_template_call(call) for call in calls]
    if reasoning := reasoning_of(message):
        # Templates read it under either name.
        fields["reasoning"] = reasoning
        fields["reasoning_content"] = reasoning
    return fields


def _template_call(openai_call: dict[str, Any]) -> dict[str, Any]:
    call = ToolCall.of(openai_call)
    # vLLM empties arguments that are not a JSON object, such as those that were cut off.
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return {
        "id": openai_call.get("id", ""),
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }
