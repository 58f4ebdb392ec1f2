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

_SECONDS_TO_END = 60
_LOOK_AGAIN_SECONDS = 0.5


class RanksFailed(Exception):
    """The group is of no more use."""

    def __init__(self, failure: messages.RankFailure | None = None) -> None:
        """With no failure, a rank has died without a word."""
        super().__init__(failure.message if failure else "A rank ended unexpectedly.")
        self.failure = failure


class RankGroup:
    def __init__(self, size: int) -> None:
        self._folder = TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self._size = size
        self._connections: dict[int, Connection] = {}
        self.torchrun: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.folder / "trainer"))
            listener.listen(self._size)
            listener.settimeout(_LOOK_AGAIN_SECONDS)
            self.torchrun = subprocess.Popen(self._command(), env=self._environment())
            while len(self._connections) < self._size:
                if self.torchrun.poll() is not None:
                    raise RanksFailed
                try:
                    connection = Connection(listener.accept()[0].detach())
                except TimeoutError:
                    continue
                self._connections[_receive(connection)] = connection

    def ask(self, requests: Sequence[object]) -> list[Any]:
        """Send each rank its request, and return their answers in the same order."""
        try:
            for rank, request in enumerate(requests):
                messages.send(self._connections[rank], request)
        except OSError as error:
            raise RanksFailed from error
        answers: dict[int, Any] = {}
        failures: list[RanksFailed] = []
        while len(answers) < self._size and not failures:
            waiting = {own: rank for rank, own in self._connections.items() if rank not in answers}
            ready = wait([*waiting])
            for connection in (own for own in waiting if own in ready):
                try:
                    answers[waiting[connection]] = _receive(connection)
                except RanksFailed as error:
                    failures.append(error)
        if failures:
            # One rank's end makes the others fail too, so the first cause is looked for.
            raise min(failures, key=_likelihood_of_a_consequence)
        return [answers[rank] for rank in range(self._size)]

    def end(self, *, at_once: bool = False) -> None:
        """Ranks that see their connection close leave their process group, and exit."""
        for connection in self._connections.values():
            connection.close()
        if self.torchrun:
            try:
                self.torchrun.wait(0 if at_once else _SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                self.torchrun.terminate()
                self.torchrun.wait()
        self._folder.cleanup()

    def _command(self) -> list[str]:
        """The ranks meet through files, so nothing listens beyond this machine."""
        python = [sys.executable, "-P", "-m"]
        return [
            *(*python, "torch.distributed.run"),
            *("--nnodes", "1", "--nproc-per-node", str(self._size)),
            *("--rdzv-backend", "c10d", "--rdzv-conf", "store_type=file"),
            *("--rdzv-endpoint", str(self.folder / "torchrun"), "--local-addr", "127.0.0.1"),
            *("--log-dir", str(self.folder / "logs")),
            *("--no-python", *python, "learning.backends.sharded.worker", str(self.folder)),
        ]

    def _environment(self) -> dict[str, str]:
        loopback = "lo" if sys.platform == "linux" else "lo0"
        defaults = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        own = {
            "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // self._size)),
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        }
        return defaults | dict(os.environ) | own


def _receive(connection: Connection) -> Any:
    try:
        answer = messages.receive(connection)
    except (EOFError, OSError) as error:
        raise RanksFailed from error
    if isinstance(answer, messages.RankFailure):
        raise RanksFailed(answer)
    return answer


def _likelihood_of_a_consequence(error: RanksFailed) -> int:
    if error.failure is None:
        return 1
    return 2 if error.failure.cause == "other" else 0
