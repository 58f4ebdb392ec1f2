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


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true")
        time.sleep(0.1)
    return result


@contextmanager
def serving(app):
    """Runs an ASGI app on loopback, and yields its address."""
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_config=None))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_for(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()
