"""Starts the ranks under torchrun, talks to them, and ends them."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from learning.backends.sharded import messages

_EXIT_SECONDS = 60
_POLL_SECONDS = 0.5


class RankGroupError(Exception):
    """A rank has failed, so the whole group must be started again."""

    def __init__(self, failure: messages.RankFailure | None = None) -> None:
        # With no failure, a rank has died without sending one.
        super().__init__(failure.message if failure else "A rank ended unexpectedly.")
        self.failure = failure


class RankGroup:
    """One torchrun process with its ranks, and a connection to each."""

    def __init__(self, size: int) -> None:
        self._folder = TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self._size = size
        self._connections: dict[int, Connection] = {}
        self.torchrun: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start torchrun, and wait until every rank has connected."""
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.folder / "trainer"))
            listener.listen(self._size)
            listener.settimeout(_POLL_SECONDS)
            self.torchrun = subprocess.Popen(self._command(), env=self._environment())
            while len(self._connections) < self._size:
                if self.torchrun.poll() is not None:
                    raise RankGroupError
                try:
                    client, _ = listener.accept()
                except TimeoutError:
                    continue
                connection = Connection(client.detach())
                rank = _receive(connection)
                self._connections[rank] = connection

    def exchange(self, requests: Sequence[object]) -> list[Any]:
        """Send each rank its request, and return their answers in the same order."""
        try:
            for rank, request in enumerate(requests):
                messages.send(self._connections[rank], request)
        except OSError as error:
            raise RankGroupError from error

        answers: dict[int, Any] = {}
        pending = dict(self._connections)
        while pending:
            ready = wait(list(pending.values()))
            failures = []
            for rank, connection in list(pending.items()):
                if connection not in ready:
                    continue
                del pending[rank]
                try:
                    answers[rank] = _receive(connection)
                except RankGroupError as error:
                    failures.append(error)
            if failures:
                # One rank's end makes the others fail too, so the first cause is looked for.
                raise min(failures, key=_root_cause_order)
        return [answers[rank] for rank in range(self._size)]

    def end(self, *, immediately: bool = False) -> None:
        """Close the connections, at which the ranks leave their process group and exit."""
        for connection in self._connections.values():
            connection.close()
        if self.torchrun:
            try:
                self.torchrun.wait(0 if immediately else _EXIT_SECONDS)
            except subprocess.TimeoutExpired:
                self.torchrun.terminate()
                self.torchrun.wait()
        self._folder.cleanup()

    def _command(self) -> list[str]:
        """Return torchrun's command."""
        # The ranks meet through files, so nothing listens beyond this machine.
        options = {
            "--nnodes": "1",
            "--nproc-per-node": str(self._size),
            "--rdzv-backend": "c10d",
            "--rdzv-conf": "store_type=file",
            "--rdzv-endpoint": str(self.folder / "torchrun"),
            "--local-addr": "127.0.0.1",
            "--log-dir": str(self.folder / "logs"),
        }
        python = [sys.executable, "-P", "-m"]
        command = [*python, "torch.distributed.run"]
        for flag, value in options.items():
            command += [flag, value]
        worker = [*python, "learning.backends.sharded", str(self.folder)]
        return [*command, "--no-python", *worker]

    def _environment(self) -> dict[str, str]:
        loopback = "lo" if sys.platform == "linux" else "lo0"
        threads = max(1, torch.get_num_threads() // self._size)
        environment = dict(os.environ)
        environment.setdefault("GLOO_SOCKET_IFNAME", loopback)
        environment.setdefault("NCCL_SOCKET_IFNAME", loopback)
        environment["OMP_NUM_THREADS"] = str(threads)
        environment["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        return environment


def _receive(connection: Connection) -> Any:
    try:
        answer = messages.receive(connection)
    except (EOFError, OSError) as error:
        raise RankGroupError from error
    if isinstance(answer, messages.RankFailure):
        raise RankGroupError(answer)
    return answer


def _root_cause_order(error: RankGroupError) -> int:
    """Sort a known cause first, then a rank that died, and last an error that may follow those."""
    if error.failure is None:
        return 1
    return 2 if error.failure.cause == "other" else 0
