import asyncio
import socket

import pytest

from learning.clients.inference import InferenceClient, InferenceError


def chat(port, seconds):
    async def send():
        async with InferenceClient(f"http://127.0.0.1:{port}/v1", seconds=seconds) as client:
            await client.chat({"messages": []})

    asyncio.run(send())


def test_a_slow_server_is_reported_with_the_timeout():
    # The system accepts the connection, and nothing ever answers it.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(InferenceError, match=r"within the timeout of 0\.05 seconds") as raised:
            chat(port, seconds=0.05)
    assert "check that it runs" not in str(raised.value)
    assert raised.value.transient


def test_a_server_that_refuses_the_connection_is_reported_as_not_running():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(InferenceError, match="check that it runs"):
            chat(not_listening.getsockname()[1], seconds=60)
