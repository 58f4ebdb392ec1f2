from starlette.responses import JSONResponse

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}


def error_response(status: int, message: str) -> JSONResponse:
    """An error in OpenAI's form, which its clients turn into their own exceptions."""
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    error = {"message": message, "type": kind, "param": None, "code": status}
    headers = {"Retry-After": "2"} if status == 503 else None
    return JSONResponse({"error": error}, status, headers)
