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
        """Replace this process by the service, so that it gets a supervisor's signals."""
        environment = {"TRACEWHEEL_LOG_FORMAT": "json"} | self.environment
        os.execve(sys.executable, self.command, environment)


def module(*arguments: str, **defaults: str) -> Service:
    """Return a Python module's service. The operator's variables win over `defaults`."""
    command = [sys.executable, "-P", "-m", *arguments]
    return Service(command, _QUIET | defaults | dict(os.environ))


def web(port: int, host: str = "127.0.0.1") -> Service:
    app = ("--factory", "webapp.asgi:create_app", "--log-level", "warning", "--no-server-header")
    return module("uvicorn", *app, "--host", host, "--port", str(port))


def worker(queues: Iterable[str], threads: int) -> Service:
    pool = ("--pool", "threads", "--concurrency", str(threads), "--queues", ",".join(queues))
    no_cluster = ("--without-mingle", "--without-gossip", "--without-heartbeat")
    # A job and its heartbeat each take a database connection.
    connections = str(2 * threads + 2)
    return module(
        *_CELERY, "worker", *pool, *no_cluster, TRACEWHEEL_DATABASE_CONNECTIONS=connections
    )


def adapter_sync(folder: str) -> Service:
    return module("webapp.cli", "sync-adapters", folder)


def scheduler() -> Service:
    return module(*_CELERY, "beat")
