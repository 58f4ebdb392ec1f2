import asyncio
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn

SHARED = Path(__file__).parents[2] / "shared"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


def wait_for(condition, seconds=180, longest_pause=0.4):
    """Ask ever less often, since asking takes processor time from the work that is awaited."""
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        if waited > seconds:
            raise TimeoutError(f"{condition} did not come true")
        time.sleep(min(0.02 + waited / 20, longest_pause))
    return result


class _Server(uvicorn.Server):
    """It says at once that it has started, and stops at once. Hundreds of tests wait for both."""

    def __init__(self, app):
        super().__init__(uvicorn.Config(app, host="127.0.0.1", port=0, log_config=None))
        self.ready = threading.Event()

    async def main_loop(self):
        self._loop = asyncio.get_running_loop()
        self._stopped = asyncio.Event()
        self.ready.set()
        await self._stopped.wait()

    async def shutdown(self, sockets=None):
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)
            return
        # uvicorn would pause for its connections to close, even with none.
        for listener in self.servers:
            listener.close()
        await self.lifespan.shutdown()

    def stop(self):
        self._loop.call_soon_threadsafe(self._stopped.set)


@contextmanager
def serving(app):
    """Runs an ASGI app on loopback, and yields its address."""
    server = _Server(app)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    assert server.ready.wait(180), "The server did not start."
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.stop()
        thread.join()
