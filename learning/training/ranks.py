"""Shares sampling and gradients between processes, one for each GPU, by torch.distributed.

Rank 0 runs the loop, and alone talks to judges and the caller. The others do what it sends.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed

from learning.errors import UserError
from learning.hardware import keep_freed_memory
from learning.models import lora
from learning.models.policy import Policy, load_policy

_In = TypeVar("_In")
_Out = TypeVar("_Out")
# The others wait while rank 0 waits for a judge.
_PATIENCE = timedelta(hours=24)


@dataclass(frozen=True)
class Ranks:
    model: Any
    size: int = 1

    def share(self, work: Callable[[Any, Sequence[_In]], _Out], items: Sequence[_In]) -> list[_Out]:
        """Each rank does `work` on a slice, with rank 0's weights. Gradients are summed."""
        if self.size == 1:
            return [work(self.model, items)]
        edges = [len(items) * rank // self.size for rank in range(self.size + 1)]
        slices = zip(edges, edges[1:], strict=False)
        results = _take_part(self.model, [(work, items[start:end]) for start, end in slices])
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


def _take_part(model: Any, orders: list[Any] | None) -> list[Any]:
    weights, mine = list(lora.trainable_weights(model).values()), list[Any]([None])
    distributed.scatter_object_list(mine, orders)
    flat = torch.cat([weight.data.flatten() for weight in weights])
    distributed.broadcast(flat, 0)
    sizes = [weight.numel() for weight in weights]
    for weight, part in zip(weights, flat.split(sizes), strict=True):
        weight.data.copy_(part.view_as(weight))
        weight.grad = torch.zeros_like(weight)
    work, items = mine[0]
    try:
        result = work(model, items)
    except Exception as error:  # Rank 0 raises it. Leaving now would hang the others.
        result = error
    flat = torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None])
    distributed.reduce(flat, 0)
    for weight, part in zip(weights, flat.split(sizes), strict=True):
        weight.grad = part.view_as(weight)
    results = [None] * distributed.get_world_size()
    distributed.gather_object(result, results if orders else None)
    return results


def _join(folder: str, rank: int, size: int) -> None:
    if sys.platform == "linux":
        # All ranks are on this machine, so nothing listens beyond it.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    meeting = Path(folder, "meeting").as_uri()
    distributed.init_process_group(backend, meeting, _PATIENCE, size, rank)


@contextmanager
def started_ranks(policy: Policy, size: int) -> Iterator[Ranks]:
    if size == 1:
        yield Ranks(policy.model)
        return
    if 0 < (gpus := torch.cuda.device_count()) < size:
        raise UserError(f"The run asks for {size} ranks, and this machine has {gpus} GPUs.")
    threads = torch.get_num_threads()
    each = {
        "OMP_NUM_THREADS": str(max(1, threads // size)),
        "TRACEWHEEL_PRECISION": str(policy.model.dtype).removeprefix("torch."),
    }
    with tempfile.TemporaryDirectory() as folder:
        lora.export(policy.model, lora.snapshot(policy.model), Path(folder, "adapter"))
        command = [sys.executable, "-P", "-m", __name__, policy.name, folder, str(size)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        others = [
            subprocess.Popen([*command, str(rank)], env=os.environ | each, **pipes)
            for rank in range(1, size)
        ]
        ending = threading.Event()
        try:
            if not all(other.stdout and other.stdout.readline() for other in others):
                raise UserError("Another rank could not load the model: see the worker's log.")
            torch.set_num_threads(int(each["OMP_NUM_THREADS"]))
            for other in others if gpus else ():
                threading.Thread(target=_die_with, args=(other, ending), daemon=True).start()
            _join(folder, 0, size)
            yield Ranks(policy.model, size)
        finally:
            ending.set()
            for other in others:
                other.kill()
                other.communicate()
            if distributed.is_initialized():
                distributed.destroy_process_group()
            torch.set_num_threads(threads)


def _die_with(other: subprocess.Popen[bytes], ending: threading.Event) -> None:
    """NCCL would wait for a dead rank. A trainer that is killed goes on from its checkpoint."""
    other.wait()
    if not ending.is_set():
        os.kill(os.getpid(), signal.SIGKILL)


def _exit_with_rank_0() -> None:
    sys.stdin.read()
    os._exit(0)


def _serve(name: str, folder: str, size: str, rank: str) -> None:
    threading.Thread(target=_exit_with_rank_0, daemon=True).start()
    keep_freed_memory()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(rank))
    model = lora.load_adapter(load_policy(name).model, Path(folder, "adapter"), trainable=True)
    print("loaded", flush=True)
    _join(folder, int(rank), int(size))
    while True:
        _take_part(model, None)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
