"""Bedrock's models that complete a text, whose requests and responses each maker shapes itself."""

import re
from typing import Any

from learning.formats.api_call import ApiCall
from learning.formats.messages.content import openai_role
from learning.formats.messages.logged_text import split_dialogue
from learning.formats.parts import Json, first_present

_PROMPT_FIELDS = ("prompt", "inputText")
_TEXT_FIELDS = ("generation", "completion", "outputText", "text")
_LIST_FIELDS = ("results", "outputs", "choices", "generations")
_REASON_FIELDS = ("stop_reason", "completionReason", "finish_reason")

_LLAMA_HEADER = re.compile(r"<\|start_header_id\|>(\w+)<\|end_header_id\|>")
_LLAMA_BOUNDARY = re.compile(r"<\|(?:begin_of_text|eot_id)\|>")
# DeepSeek writes its control tokens with full-width bars.
_CONTROL_TOKEN = re.compile(r"<[|\uff5c]\w+[|\uff5c]>|\[INST\]")
_IN_TEMPLATE = "The prompt is in a model's own chat template, which cannot be split into turns."
_CUT_OFF = "The stream ended before the reply did."


def read(request: Any, response: Any) -> ApiCall | None:
    """Read a request and its response or stream, or return None if they are of another kind."""
    prompt = first_present(request, *_PROMPT_FIELDS) if isinstance(request, dict) else None
    chunks = response if isinstance(response, list) else [response]
    pieces = [_first_choice(chunk) for chunk in chunks]
    texts = [first_present(piece, *_TEXT_FIELDS) for piece in pieces]
    if not (isinstance(prompt, str) and isinstance(texts[0], str)):
        return None

    messages = _messages_in(prompt)
    is_in_template = any(_CONTROL_TOKEN.search(message["content"]) for message in messages)
    # A prompt that ends in the assistant's turn may have begun the reply.
    prefill = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
    reply = "".join([prefill, *filter(None, texts)])
    messages.append({"role": "assistant", "content": reply.strip()})

    call = ApiCall(messages, requests=[request])
    if is_in_template:
        call.mark_incomplete(_IN_TEMPLATE)
    finish_reasons = [first_present(piece, *_REASON_FIELDS) for piece in pieces]
    call.mark_if_filtered(*finish_reasons)
    if isinstance(response, list) and not any(finish_reasons):
        call.mark_incomplete(_CUT_OFF)
    return call


def _first_choice(chunk: Any) -> Json:
    if not isinstance(chunk, dict):
        return {}
    choices = first_present(chunk, *_LIST_FIELDS)
    return dict(choices[0]) if choices else chunk


def _messages_in(prompt: str) -> list[Json]:
    """Split a prompt in Llama 3's template or in Claude's. Any other is the user's text."""
    before, *pieces = _LLAMA_HEADER.split(_LLAMA_BOUNDARY.sub("", prompt))
    if not pieces or before.strip():
        return split_dialogue(prompt) or [{"role": "user", "content": prompt}]
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": openai_role(role), "content": text.strip()} for role, text in turns]
