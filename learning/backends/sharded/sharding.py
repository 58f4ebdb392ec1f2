"""Divides the frozen base among the ranks by FSDP2. Each rank keeps the small adapter whole."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

from learning.backends.footprint import decoder_layers
from learning.hardware import best_device, free_gpu_bytes, return_freed_memory

# Below this share of a GPU, whole copies are faster: no pass has to gather the weights.
_MAX_UNSHARDED_SHARE = 0.4


def needs_sharding(weight_bytes: int) -> bool:
    """Tell whether to shard a base of this size. All ranks get the same answer."""
    if not torch.cuda.is_available():
        # On a CPU the ranks share one memory.
        return True
    return _true_on_any_rank(weight_bytes > _MAX_UNSHARDED_SHARE * free_gpu_bytes())


@contextmanager
def turn_to_load(weight_bytes: int) -> Iterator[None]:
    """Let the ranks load one after another, if the host's memory cannot hold a base for each."""
    size = distributed.get_world_size()
    rank = distributed.get_rank()
    usable_bytes = psutil.virtual_memory().available / 2
    take_turns = _true_on_any_rank(size * weight_bytes > usable_bytes)

    # Each rank passes `size` barriers, and loads after as many of them as its number.
    if take_turns:
        for _ in range(rank):
            distributed.barrier()
    yield
    return_freed_memory()
    if take_turns:
        for _ in range(size - rank):
            distributed.barrier()


def shard(model: Any) -> None:
    """Move a model from the CPU to the ranks' devices, one layer at a time."""
    device = best_device()
    mesh = DeviceMesh.from_group(distributed.group.WORLD, device.type)  # type: ignore[arg-type]
    layers = decoder_layers(model)
    frozen: set[torch.nn.Parameter] = set()
    for layer in layers:
        frozen.update(weight for weight in layer.parameters() if not weight.requires_grad)

    # The head is read outside the model's own forward pass, so it stays whole.
    unsharded = set(model.parameters()) - frozen
    for tensor in (*unsharded, *model.buffers()):
        tensor.data = tensor.data.to(device, copy=True)
    for module in (*layers, model.get_decoder()):
        fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=unsharded)


class Lockstep:
    """Keeps the ranks' passes in step.

    Every rank must join each pass, to give its shards, so one with no work runs idle passes.
    """

    def __init__(self, model: Any) -> None:
        self._is_idle = False
        model.get_decoder().register_forward_pre_hook(self._announce, prepend=True)

    def run_idle_passes(self, idle_pass: Callable[[], object]) -> None:
        """Run idle passes, after this rank's own work, until all ranks have done theirs."""
        self._is_idle = True
        while _true_on_any_rank(False):
            idle_pass()
        self._is_idle = False

    def _announce(self, *_: object) -> None:
        """Tell the other ranks that a pass with real work begins."""
        if not self._is_idle:
            _true_on_any_rank(True)


def _true_on_any_rank(value: bool) -> bool:
    count = torch.tensor(int(value), device=best_device())
    distributed.all_reduce(count)
    return bool(count)
