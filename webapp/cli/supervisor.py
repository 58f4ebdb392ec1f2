"""Starts, watches and stops the processes of `tracewheel up`."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import aiohttp
from django.conf import settings
from django.db import DatabaseError, connection
from filelock import FileLock, Timeout

from learning.errors import UserError
from webapp.cli import services
from webapp.core.queues import JobQueue
from webapp.core.routing_stamp import mark_changed
from webapp.deployments.models import BuiltinServer, Candidate, served_folder

_PR_SET_PDEATHSIG = 1
_GRACE_SECONDS = 3
_KILL_SECONDS = 30
# One worker takes every queue, with threads enough that long jobs leave some free.
_THREADS = 24


class AlreadyReported(UserError):
    """A child process has printed the cause."""


def free_port(wanted: int = 0) -> int:
    """Return `wanted` if it is free, or any free port if it is 0."""
    try:
        with socket.create_server(("127.0.0.1", wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise UserError(
            f"Cannot use port {wanted} ({cause}): choose another with --port."
        ) from None


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Supervisor:
    """Runs the web app, a worker, the scheduler, and an inference server for each base model."""

    def __init__(self, port: int, *, inference: bool) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._port = port
        self._inference = inference
        self._essential: dict[str, subprocess.Popen[bytes]] = {}
        self._servers: dict[str, tuple[subprocess.Popen[bytes], str]] = {}
        self._settled_models: set[str] = set()

    def start(self) -> None:
        """Start every process, and return once the web app answers."""
        BuiltinServer.objects.all().delete()
        if self._inference:
            self._start_server(settings.BASE_MODEL)
        if self._inference and settings.STORAGE_URL:
            sync = services.adapter_sync(served_folder(built_in=True))
            self._essential["adapter sync"] = self._spawn(sync)
        self._essential["web app"] = self._spawn(services.web(self._port))
        self._essential["worker"] = self._spawn(services.worker(JobQueue, _THREADS))
        self._essential["scheduler"] = self._spawn(services.scheduler())
        while not _answers(f"{self.url}/healthz"):
            self._check_essential()
            time.sleep(0.2)

    def wait_for_models(self) -> None:
        """Return once each inference server has loaded its model, or has failed to."""
        while True:
            self.check_processes()
            if self._settled_models == self._servers.keys():
                return
            time.sleep(0.2)

    def check_processes(self) -> None:
        """Notice dead processes, and serve the base models of new projects."""
        self._check_essential()
        if not self._inference:
            return
        try:
            built_in = Candidate.objects.listed().filter(endpoint__replicas__url="")
            wanted = set(built_in.values_list("model", flat=True))
            for model in wanted - self._servers.keys():
                self._start_server(model)
            for model in list(self._servers):
                self._check_server(model)
        except DatabaseError:
            connection.close()

    def stop(self) -> None:
        """Ask every process to end, and kill those that do not."""
        children = list(self._essential.values())
        children += [child for child, _ in self._servers.values()]
        _signal_and_wait(children, signal.SIGTERM, _GRACE_SECONDS)
        _signal_and_wait(children, signal.SIGKILL, _KILL_SECONDS)
        with suppress(DatabaseError):
            BuiltinServer.objects.all().delete()

    def _check_server(self, model: str) -> None:
        """Register a server that has become ready, and restart one that has died since."""
        child, url = self._servers[model]
        if child.poll() is None:
            if model not in self._settled_models and _answers(f"{url}/models"):
                BuiltinServer.objects.update_or_create(model=model, defaults={"url": url})
                mark_changed()
                self._settled_models.add(model)
        elif model not in self._settled_models:
            if model == settings.BASE_MODEL:
                raise AlreadyReported
            # One project's bad model must not take the other projects down.
            self._settled_models.add(model)
        elif BuiltinServer.objects.filter(model=model).delete()[0]:
            print(f"The server for {model} stopped, and is starting again.", file=sys.stderr)
            self._settled_models.remove(model)
            self._start_server(model)

    def _start_server(self, model: str) -> None:
        port = free_port()
        child = self._spawn(services.module("learning.server", model, str(port)))
        self._servers[model] = (child, f"http://127.0.0.1:{port}/v1")

    def _check_essential(self) -> None:
        for name, child in self._essential.items():
            if child.poll() is not None:
                raise UserError(f"The {name} stopped with status {child.returncode}.")

    def _spawn(self, service: services.Service) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            service.command,
            env=service.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=_die_with_parent,
        )


def _signal_and_wait(
    children: list[subprocess.Popen[bytes]], signal_number: int, seconds: float
) -> None:
    for child in children:
        # The whole process group gets it, so that a worker's trainer ends too.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal_number)
    deadline = time.monotonic() + seconds
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(max(0, deadline - time.monotonic()))


def _answers(url: str) -> bool:
    async def ask() -> bool:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(5)) as response:
            return response.ok

    try:
        return asyncio.run(ask())
    except (aiohttp.ClientError, TimeoutError):
        return False


@contextmanager
def supervising(port: int, *, inference: bool) -> Iterator[Supervisor]:
    """Yield once the web app answers. SIGTERM acts as Ctrl-C, and both stop every process."""
    supervisor = Supervisor(free_port(port), inference=inference)
    lock = FileLock(settings.HOME / "up.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Tracewheel is already running on {settings.HOME}: stop it, or set TRACEWHEEL_HOME."
        ) from None
    stop_signals = (signal.SIGINT, signal.SIGTERM)
    for stop_signal in stop_signals:
        signal.signal(stop_signal, signal.default_int_handler)
    try:
        supervisor.start()
        yield supervisor
    finally:
        for stop_signal in stop_signals:
            signal.signal(stop_signal, signal.SIG_IGN)
        supervisor.stop()
        lock.release()
