"""Each body reaches a storing process whole, and with its own request."""

import asyncio
import random
from functools import partial

import pytest

from webapp.core.shared_buffer import CAPACITY
from webapp.projects.models import Project
from webapp.projects.starlette_routes import Refusal
from webapp.traces.request_bodies import IntakeRequest
from webapp.traces.storing_processes import StoringProcesses


def save_body(file, body, trusted):
    file.write_bytes(body)
    return []


def request_that_saves(body, file):
    read = partial(save_body, file)
    return IntakeRequest(Project(name="shop"), "/v1/traces", body, read, trusted=False)


@pytest.fixture
def processes(monkeypatch):
    # On a busy machine, a process takes longer to start than a request waits for it.
    monkeypatch.setattr("webapp.traces.storing_processes._WAIT_SECONDS", 120)
    return StoringProcesses(1)


def test_bodies_arrive_whole_whether_or_not_they_fit_the_shared_memory(processes, tmp_path):
    sizes = [CAPACITY, 1000, CAPACITY + 1, CAPACITY - 1, 0]
    bodies = {tmp_path / str(size): random.Random(size).randbytes(size) for size in sizes}

    async def send():
        for file, body in bodies.items():
            await processes.store(request_that_saves(body, file), sender="app")

    asyncio.run(send())
    assert [file.read_bytes() == body for file, body in bodies.items()] == [True] * len(sizes)


def test_a_cancelled_request_is_not_given_the_next_requests_body(processes, tmp_path):
    first = request_that_saves(b"the first project's", tmp_path / "first")
    second = request_that_saves(b"the second project's", tmp_path / "second")

    async def send():
        sending = asyncio.create_task(processes.store(first, sender="one"))
        # The process is still starting after this, so it has not read the first body.
        await asyncio.sleep(0.05)
        sending.cancel()
        await processes.store(second, sender="another")

    asyncio.run(send())
    assert (tmp_path / "first").read_bytes() == first.body
    assert (tmp_path / "second").read_bytes() == second.body


def test_a_body_that_no_process_took_is_not_left_in_the_shared_memory(processes, tmp_path):
    request = request_that_saves(b"ada@example.com", tmp_path / "body")
    [process] = processes._free

    async def send():
        await processes.store(request, sender="app")
        [child] = process._pool._processes.values()
        child.kill()
        await processes.store(request, sender="app")

    with pytest.raises(Refusal, match="try again"):
        asyncio.run(send())
    assert not process._buffer._memory.raw.strip(b"\0")
