"""The command lines of the web process, a worker and the scheduler."""

import os
import sys
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

_CELERY = ("celery", "--quiet", "--app", "webapp.celery")
_QUIET = {
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    # Celery alone warns about root, at length, and it is no more exposed than the rest.
    "PYTHONWARNINGS": "ignore:You're running the worker with superuser privileges",
}


class Service(NamedTuple):
    command: list[str]
    environment: dict[str, str]

    def become(self) -> NoReturn:
        """For a supervisor, which wants JSON logs and its signals delivered."""
        os.execve(
            sys.executable, self.command, {"TRACEWHEEL_LOG_FORMAT": "json"} | self.environment
        )


def module(*arguments: str, **defaults: str) -> Service:
    return Service([sys.executable, "-P", "-m", *arguments], _QUIET | defaults | dict(os.environ))


def web(port: int, host: str = "127.0.0.1") -> Service:
    app = ("--factory", "webapp.asgi:create_app", "--log-level", "warning", "--no-server-header")
    return module("uvicorn", *app, "--host", host, "--port", str(port))


def worker(queues: Iterable[str], threads: int) -> Service:
    pool = ("--pool", "threads", "--concurrency", str(threads), "--queues", ",".join(queues))
    alone = ("--without-mingle", "--without-gossip", "--without-heartbeat")
    # A job and its heartbeat each take one.
    connections = str(2 * threads + 2)
    return module(*_CELERY, "worker", *pool, *alone, TRACEWHEEL_DATABASE_CONNECTIONS=connections)


def scheduler() -> Service:
    return module(*_CELERY, "beat")
