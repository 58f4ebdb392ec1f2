"""Frees the bodies of large requests soon after they are answered."""

import gc

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LARGE_REQUEST_BYTES = 1 << 20
_COLLECT_AFTER_BYTES = 32 << 20


class CollectAfterLargeRequests:
    """Middleware that runs the garbage collector after every 32 MB of large requests.

    Django's requests are in reference cycles, which only the collector frees. Left alone, it runs
    by the number of new objects, and a large body is just one.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._uncollected_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received_bytes = 0

        async def receive_and_count() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            return message

        await self._app(scope, receive_and_count, send)

        if received_bytes >= _LARGE_REQUEST_BYTES:
            self._uncollected_bytes += received_bytes
        if self._uncollected_bytes >= _COLLECT_AFTER_BYTES:
            self._uncollected_bytes = 0
            gc.collect()
