"""Writes and reads errors in the form of OpenAI's API."""

import json
from typing import Any

from starlette.responses import Response

from learning.types.finish_reasons import finish_reason_of, has_failed
from learning.types.json_values import dump_json

_TYPE_BY_STATUS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
_MAX_QUOTED_CHARACTERS = 300


def error_body(status: int, message: str, details: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return an error that OpenAI's clients turn into their own exceptions.

    `details` is another server's error object, whose fields take the place of ours.
    """
    error = {
        "message": message,
        "type": _error_type(status),
        "param": None,
        "code": status,
    }
    if details:
        error.update(details)
    return {"error": error}


def _error_type(status: int) -> str:
    if status >= 500:
        return "server_error"
    return _TYPE_BY_STATUS.get(status, "invalid_request_error")


def error_response(status: int, message: str, details: dict[str, Any] | None = None) -> Response:
    """Return the HTTP response for an error. A 503 tells the caller when to try again."""
    headers = {"Retry-After": "2"} if status == 503 else None
    body = dump_json(error_body(status, message, details))
    return Response(body, status_code=status, headers=headers, media_type="application/json")


def parse_error(body: str) -> dict[str, Any]:
    """Return a server's error object. It has a `message`, whatever form the body takes."""
    try:
        error = json.loads(body)["error"]
        if isinstance(error, dict):
            return error | {"message": str(error["message"])}
        return {"message": str(error)}
    except (ValueError, LookupError, TypeError):
        return {"message": body[:_MAX_QUOTED_CHARACTERS]}


def failure_in(completion: dict[str, Any]) -> str | None:
    """Return why the provider broke off a completion, or a chunk's stream, if it did."""
    for choice in completion["choices"]:
        if choice.get("error"):
            return str(parse_error(json.dumps(choice))["message"])
        if has_failed(choice):
            return f"Its finish_reason is {finish_reason_of(choice)!r}."
    return None
