"""A model server that answers at once, as a bare ASGI app."""

import json

from starlette.types import Receive, Scope, Send

CHUNKS = 20
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "instant"}
_USAGE = {"prompt_tokens": 500, "completion_tokens": CHUNKS, "total_tokens": 500 + CHUNKS}


def _event(delta: dict[str, str] | None, reason: str | None = None, **more: object) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
    chunk = _HEAD | {"object": "chat.completion.chunk", "choices": choices} | more
    return f"data: {json.dumps(chunk)}\n\n".encode()


_MESSAGE = {"role": "assistant", "content": "word " * CHUNKS}
_CHOICE = {"index": 0, "message": _MESSAGE, "finish_reason": "stop"}
_WHOLE = json.dumps(_HEAD | {"object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE})
_STREAM = [_event({"role": "assistant", "content": ""}), *[_event({"content": "word "})] * CHUNKS]
_STREAM += [_event({}, "stop"), _event(None, usage=_USAGE), b"data: [DONE]\n\n"]


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    body = b""
    more = True
    while more:
        message = await receive()
        body = body + message.get("body", b"")
        more = message.get("more_body", False)
    kind = b"application/json"
    parts = [_WHOLE.encode()]
    if scope["path"].endswith("models"):
        parts = [b'{"data": [{"id": "instant"}]}']
    elif json.loads(body).get("stream"):
        kind = b"text/event-stream"
        parts = _STREAM
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
    for position, part in enumerate(parts, 1):
        await send({"type": "http.response.body", "body": part, "more_body": position < len(parts)})
