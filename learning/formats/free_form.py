"""A call in the free-form input and output fields of a tracing tool or a table."""

import re
from collections.abc import Sequence
from typing import Any, cast

from learning.errors import RecordError
from learning.formats import pairs
from learning.formats.api_call import ApiCall
from learning.formats.errors import UnknownShape, describe_shape
from learning.formats.messages.envelopes import looks_like_envelope
from learning.formats.messages.logged_text import (
    is_damaged_envelope,
    parse_logged,
    split_transcript,
)
from learning.formats.messages.plain_parts import REASONING_FIELDS, unknown_part
from learning.formats.messages.replies import has_reply, read_reply
from learning.formats.messages.requests import read_request, request_body_in
from learning.formats.parts import Json, is_list_of_objects, without_empty
from learning.formats.request_settings import read_settings
from learning.types import Message, text_of
from learning.types.json_values import as_text

_EVENT_STREAM = re.compile(r"\s*(event: \S+\s+)?data: ?\{")
_TEXT_WRAPPERS = ("text", "output", "content", "completion")
_FAILURE_FIELDS = {"error", "type", "status", "request_id"}
_MENTIONS_JSON = re.compile(r"\bjson\b", re.IGNORECASE)
_LOST_CALLS = "The messages were logged as one text, without their tool calls."
_EMPTY_REPLY = "The reply is empty."
_UNASKED_JSON = (
    "The output is {shape}, which is no SDK's response, and the request did not ask for JSON. "
    "If the model wrote it, send it as the text of an assistant's message."
)


def read_free_form(input_field: Any, output_field: Any, parameters: Sequence[Any] = ()) -> ApiCall:
    """Read a call from fields that hold text, messages, or a request and its response.

    Any other object raises a RecordError, unless it is an answer to a request for JSON.
    `parameters` are other descriptions of the request's settings.
    """
    response = parse_logged(output_field)
    request = _parse_input(input_field)
    if not is_api_response(response):
        call = read_input(input_field)
        call.requests += parameters
        was_serialised = isinstance(input_field, str) and not isinstance(request, str)
        add_output(call, output_field, was_serialised=was_serialised)
        return call

    call = pairs.read_pair(_request_body(request), response)
    call.requests += parameters
    _mark_empty_reply(call)
    return call


def read_input(input_field: Any) -> ApiCall:
    """Read an input field alone, as a call that has no reply yet."""
    body = _request_body(_parse_input(input_field))
    sent = read_request(body)
    return ApiCall(sent.messages, sent.tools, requests=[body])


def add_output(call: ApiCall, output_field: Any, *, was_serialised: bool) -> None:
    """Add the messages in an output field to a call, or else the field as the model's answer.

    `was_serialised` says that the input was an object saved as text, as the output then may be.
    """
    response = parse_logged(output_field)
    replies = read_reply(response, call.warnings)
    if replies is None:
        is_plain = isinstance(output_field, str) and not was_serialised
        replies = [_answer(call, response, output_field, is_plain=is_plain)]
    call.add_replies(replies)
    _mark_empty_reply(call)


def read_or_mark(input_field: Any, output_field: Any, parameters: Sequence[Any] = ()) -> ApiCall:
    """Read a call as `read_free_form` does, but mark it where that would refuse it.

    A field that cannot be read is kept as a part that is not text, and the call is incomplete.
    """
    try:
        return read_free_form(input_field, output_field, parameters)
    except RecordError as error:
        cause = str(error)

    if not _can_read(input_field, "a reply"):
        input_field = _holding("user", input_field)
    if not _can_read(input_field, output_field, parameters):
        output_field = _holding("assistant", output_field)
    call = read_free_form(input_field, output_field, parameters)
    call.mark_incomplete(cause)
    return call


def read_traced_call(
    input_field: Any, output_field: Any, parameters: Sequence[Any] = ()
) -> ApiCall:
    """Read or mark a call of a tracing tool, which may have flattened the input into one text."""
    transcript = split_transcript(input_field) if isinstance(input_field, str) else None
    call = read_or_mark(transcript or input_field, output_field, parameters)
    if transcript and any(map(_shows_lost_call, transcript)):
        call.mark_incomplete(_LOST_CALLS)
    return call


def _mark_empty_reply(call: ApiCall) -> None:
    if without_empty(call.messages[-1]).keys() <= {"role", *REASONING_FIELDS}:
        call.mark_incomplete(_EMPTY_REPLY)


def _can_read(input_field: Any, output_field: Any, parameters: Sequence[Any] = ()) -> bool:
    try:
        read_free_form(input_field, output_field, parameters)
    except RecordError:
        return False
    return True


def _holding(role: str, field: Any) -> Json:
    return {"role": role, "content": [unknown_part(parse_logged(field))]}


def _shows_lost_call(message: Json) -> bool:
    return bool(message["role"] == "tool" or message == {"role": "assistant", "content": "None"})


def _parse_input(input_field: Any) -> Any:
    """Parse an input, unless it is a list of plain values, which a user may well have typed."""
    request = parse_logged(input_field)
    if isinstance(request, list) and not any(isinstance(item, dict | list) for item in request):
        return as_text(input_field) if request else None
    return request


def _request_body(request: Any) -> Json:
    if request in (None, "", {}):
        return {"messages": []}
    if isinstance(request, str) and is_damaged_envelope(request):
        raise UnknownShape("The input", request)
    return request_body_in(request)


def is_api_response(response: Any) -> bool:
    """Tell a provider's response, stream or error from an answer with a field such as `choices`."""
    if isinstance(response, str):
        return _EVENT_STREAM.match(response) is not None
    if is_list_of_objects(response) and response:
        first = response[0]
        is_event = "role" not in first and pairs.is_from_api(first)
        return is_event and (looks_like_envelope(response) or has_reply(first))
    if not isinstance(response, dict):
        return False

    error = response.get("error")
    if isinstance(error, dict) and "message" in error and response.keys() <= _FAILURE_FIELDS:
        return True
    return pairs.is_from_api(response) and has_reply(response)


def _answer(call: ApiCall, response: Any, output_field: Any, *, is_plain: bool) -> Json:
    """Make the reply from an output that is in no known envelope."""
    text = "" if output_field is None else as_text(output_field)
    is_damaged = isinstance(response, str) and is_damaged_envelope(response)
    if is_damaged or looks_like_envelope(response):
        raise UnknownShape("The output", response)

    if isinstance(response, dict | list) and not is_plain and not _asks_for_json(call):
        text = _wrapped_text(response)
    return {"role": "assistant", "content": text}


def _wrapped_text(response: Any) -> str:
    """Return the text of an object that holds nothing else, such as {"text": "Yes."}."""
    fields = without_empty(response) if isinstance(response, dict) else {}
    match list(fields.items()):
        case [(name, str(text))] if name in _TEXT_WRAPPERS:
            return text
    raise RecordError(_UNASKED_JSON.format(shape=describe_shape(response)))


def _asks_for_json(call: ApiCall) -> bool:
    settings = read_settings(call.requests, warnings=set())
    if settings and settings.response_format:
        return True
    texts = [text_of(cast(Message, message)) for message in call.messages]
    # A table or a tracing tool may keep the system prompt apart from the input.
    texts += [str(request.get("system")) for request in call.requests if isinstance(request, dict)]
    return any(map(_MENTIONS_JSON.search, texts))
