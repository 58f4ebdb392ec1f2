"""A logged request and its response, in any of the providers' APIs."""

from typing import Any, Protocol

from learning.errors import RecordError
from learning.formats import anthropic, bedrock, gemini, openai_chat, openai_responses
from learning.formats.api_call import ApiCall
from learning.formats.errors import describe_shape, failed_call, reading
from learning.formats.messages.replies import read_reply
from learning.formats.messages.requests import read_request
from learning.formats.native import TraceRecord, requests_in
from learning.formats.parts import Json, first_present, without_keys
from learning.formats.streams.events import events_in
from learning.types import digest
from learning.types.json_values import parse_if_json

NAME = "a request and its response"

_REQUEST_KEYS = ("request", "request_body")
_RESPONSE_KEYS = ("response", "response_body", "response_sse")
_CALL_KEYS = ("id", "model", "timestamp", "latency_ms")


class _Api(Protocol):
    """A module that reads one provider's API."""

    NAME: str

    def recognises(self, response: Json) -> bool:
        """Tell whether a response, or the first event of a stream, is from this API."""

    def read(self, request: Json, response: Json) -> ApiCall:
        """Read a request and its whole response."""

    def assemble(self, events: list[Json], /) -> Json:
        """Build the whole response from the events of a stream."""


_APIS: tuple[_Api, ...] = (openai_chat, openai_responses, anthropic, gemini, bedrock)


def recognises(raw: Json) -> bool:
    """Tell whether a record holds a request, and no messages of its own."""
    if "messages" in raw:
        return False
    request = parse_if_json(first_present(raw, *_REQUEST_KEYS))
    return isinstance(request, dict)


def read(raw: Json) -> list[TraceRecord]:
    """Read the record as one call. Its other fields are read as those of a native record."""
    call = read_pair(
        request=first_present(raw, *_REQUEST_KEYS),
        response=first_present(raw, *_RESPONSE_KEYS),
    )
    other_fields = without_keys(raw, _REQUEST_KEYS + _RESPONSE_KEYS)
    return [record_of_logged_call(call, raw, other_fields)]


def record_of_logged_call(call: ApiCall, raw: Json, other_fields: Json) -> TraceRecord:
    """Make the record of a call that was read from `raw`, where `other_fields` were left over."""
    call_fields = {
        "key": raw.get("id") or digest(raw),
        "model": raw.get("model"),
        "timestamp": raw.get("timestamp"),
        "latency_ms": raw.get("latency_ms"),
    }
    trace_fields = without_keys(other_fields, _CALL_KEYS)
    call.requests += requests_in(trace_fields)
    record = call.to_record(call_fields, trace_fields)

    # A label beside one call is about that call's reply, and not about the whole conversation.
    for label in record.labels:
        if label.turn is None:
            label.turn = record.calls[0].turn
    return record


def read_pair(request: Any, response: Any) -> ApiCall:
    """Read a request and its response, which may be a list of events or the text of a stream."""
    request = _body_of(request)
    response = _body_of(response)
    if isinstance(response, str | list):
        response = events_in(response)
    if not response:
        raise RecordError("It has a request but no response.")

    is_stream = isinstance(response, list)
    first_part = response[0] if is_stream else response
    _check_success(first_part)
    for api in _APIS:
        if not api.recognises(first_part):
            continue
        with reading(api.NAME):
            if is_stream:
                response = api.assemble(response)
                _check_success(response)
            return api.read(request, response)
    return _read_sdk_result(request, response)


def is_from_api(response: Any) -> bool:
    """Tell whether a response, or the first event of a stream, is from a provider's API."""
    return isinstance(response, dict) and any(api.recognises(response) for api in _APIS)


def _read_sdk_result(request: Json, result: Any) -> ApiCall:
    """Read a request beside what an SDK, such as LangChain or Vercel's, made of its response."""
    warnings: list[str] = []
    replies = read_reply(result, warnings)
    if not replies:
        raise RecordError(
            "The response is not from OpenAI's or Anthropic's API, or Gemini's or Bedrock's, "
            f"and holds no message. It is {describe_shape(result)}."
        )
    sent = read_request(request)
    call = ApiCall(sent.messages, sent.tools, warnings=warnings, requests=[request])
    call.model = request.get("model") if isinstance(request.get("model"), str) else None
    call.add_replies(replies)
    return call


def _check_success(response: Json) -> None:
    """Refuse a response that holds the provider's error in place of a reply."""
    error = response.get("error")
    if not error:
        return
    if isinstance(error, dict):
        raise failed_call(error.get("message", error))
    raise failed_call(error)


def _body_of(logged: Any) -> Any:
    """Return the body of a request or response, which a log may keep beside its headers."""
    logged = parse_if_json(logged)
    if isinstance(logged, dict) and "body" in logged:
        return parse_if_json(logged["body"])
    return logged
