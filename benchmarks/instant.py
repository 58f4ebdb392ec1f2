"""A model server that answers at once, as a bare ASGI app."""

import json

from starlette.types import Receive, Scope, Send

CHUNKS = 20
_COMMON_FIELDS = {"id": "chatcmpl-1", "created": 1, "model": "instant"}
_USAGE = {
    "prompt_tokens": 500,
    "completion_tokens": CHUNKS,
    "total_tokens": 500 + CHUNKS,
}


def _completion() -> bytes:
    message = {"role": "assistant", "content": "word " * CHUNKS}
    completion = {
        **_COMMON_FIELDS,
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": _USAGE,
    }
    return json.dumps(completion).encode()


def _event(**fields: object) -> bytes:
    chunk = {**_COMMON_FIELDS, "object": "chat.completion.chunk", **fields}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _delta_event(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])


# Every response is encoded beforehand, so that a request costs as little as it can.
_MODEL_LIST = b'{"data": [{"id": "instant"}]}'
_COMPLETION = _completion()
_WORD_EVENTS = [_delta_event({"content": "word "})] * CHUNKS
_STREAM = [
    _delta_event({"role": "assistant", "content": ""}),
    *_WORD_EVENTS,
    _delta_event({}, finish_reason="stop"),
    _event(choices=[], usage=_USAGE),
    b"data: [DONE]\n\n",
]


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    """Answer with the list of models, a stream or a whole completion."""
    body = b""
    has_more = True
    while has_more:
        message = await receive()
        body += message.get("body", b"")
        has_more = message.get("more_body", False)

    content_type = b"application/json"
    if scope["path"].endswith("models"):
        parts = [_MODEL_LIST]
    elif json.loads(body).get("stream"):
        content_type = b"text/event-stream"
        parts = _STREAM
    else:
        parts = [_COMPLETION]

    headers = [(b"content-type", content_type)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for position, part in enumerate(parts, 1):
        await send({"type": "http.response.body", "body": part, "more_body": position < len(parts)})
