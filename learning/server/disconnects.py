"""Stops the work for a request whose client has left."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive


@asynccontextmanager
async def until_disconnect(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block when the client leaves, and then raise `ClientDisconnect`.

    Read the request's body first, since this takes every message that `receive` gives.
    """

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        # A timeout that has already passed cancels the block.
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError as error:
        if deadline.expired():
            raise ClientDisconnect from error
        raise
