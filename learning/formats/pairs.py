"""A logged request and its response, in any of the providers' APIs."""

from typing import Any, Protocol

from learning.errors import RecordError
from learning.formats import anthropic, openai_chat, openai_responses
from learning.formats.api_call import ApiCall
from learning.formats.errors import reading
from learning.formats.native import TraceRecord, requests_in
from learning.formats.parts import Json, first
from learning.types import digest
from learning.types.json_values import parse_json, unwrap

NAME = "a request and its response"
_REQUEST = ("request", "request_body")
_RESPONSE = ("response", "response_body", "response_sse")
_OF_THE_CALL = ("model", "timestamp", "latency_ms")


class _Api(Protocol):
    NAME: str

    def recognises(self, response: Json) -> bool: ...
    def read(self, request: Json, response: Json) -> ApiCall: ...
    def assemble(self, events: list[Json], /) -> Json: ...


_APIS: tuple[_Api, ...] = (openai_chat, openai_responses, anthropic)


def recognises(raw: Json) -> bool:
    return "messages" not in raw and isinstance(unwrap(first(raw, *_REQUEST)), dict)


def read(raw: Json) -> list[TraceRecord]:
    """Other fields beside the two are those of our own form."""
    call = read_pair(first(raw, *_REQUEST), first(raw, *_RESPONSE))
    return [logged(call, {k: v for k, v in raw.items() if k not in _REQUEST + _RESPONSE}, raw)]


def logged(call: ApiCall, beside: Json, raw: Json) -> TraceRecord:
    facts = {name: raw.get(name) for name in _OF_THE_CALL} | {"key": raw.get("id") or digest(raw)}
    rest = {k: v for k, v in beside.items() if k not in (*_OF_THE_CALL, "id")}
    call.requests += requests_in(rest)
    record = call.record(facts, rest)
    for label in record.labels:
        label.turn = record.calls[0].turn if label.turn is None else label.turn
    return record


def read_pair(request: Any, response: Any) -> ApiCall:
    request = _body(request)
    response = _body(response)
    if isinstance(response, str):
        response = _events(response)
    if not response:
        raise RecordError("It has a request but no response.")
    opening = response[0] if isinstance(response, list) else response
    _check_success(opening)
    for api in _APIS:
        if api.recognises(opening):
            with reading(api.NAME):
                whole = api.assemble(response) if isinstance(response, list) else response
                _check_success(whole)
                return api.read(request, whole)
    raise RecordError("The response is not from OpenAI's or Anthropic's API.")


def _check_success(response: Json) -> None:
    if error := response.get("error"):
        cause = error.get("message", error) if isinstance(error, dict) else error
        raise RecordError(f"The call failed, so there is no reply: {str(cause)[:300]}")


def _body(logged: Any) -> Any:
    logged = unwrap(logged)
    return unwrap(logged["body"]) if isinstance(logged, dict) and "body" in logged else logged


def _events(stream: str) -> list[Json]:
    data = [line[5:].strip() for line in stream.split("\n") if line.startswith("data:")]
    if not data:
        raise RecordError("The response is neither JSON nor a stream of server-sent events.")
    return [parse_json(event) for event in data if event not in ("", "[DONE]")]
