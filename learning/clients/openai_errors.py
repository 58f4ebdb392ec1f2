import json
from typing import Any

from starlette.responses import Response

from learning.types.json_values import dump_json

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


def error_body(status: int, message: str, details: dict[str, Any] | None = None) -> dict[str, Any]:
    """An error in OpenAI's form, which its clients turn into their own exceptions."""
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    own = {"message": message, "type": kind, "param": None, "code": status}
    return {"error": own | (details or {})}


def error_response(status: int, message: str, details: dict[str, Any] | None = None) -> Response:
    headers = {"Retry-After": "2"} if status == 503 else None
    body = dump_json(error_body(status, message, details))
    return Response(body, status, headers, "application/json")


def error_in(body: str) -> dict[str, Any]:
    """A server's error object, with a message whatever its form."""
    try:
        error = json.loads(body)["error"]
        return (
            error | {"message": str(error["message"])}
            if isinstance(error, dict)
            else {"message": str(error)}
        )
    except (ValueError, LookupError, TypeError):
        return {"message": body[:300]}
