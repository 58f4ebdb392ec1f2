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
_SHARE_OF_A_WHOLE_COPY = 0.4


def needs_sharding(weight_bytes: int) -> bool:
    """All ranks get the same answer. On a CPU they share one memory, so they always shard."""
    if not torch.cuda.is_available():
        return True
    return _true_on_any_rank(weight_bytes > _SHARE_OF_A_WHOLE_COPY * free_gpu_bytes())


@contextmanager
def turn_to_load(weight_bytes: int) -> Iterator[None]:
    """A rank holds the whole base in the host's memory while it loads. If need be, they queue."""
    size = distributed.get_world_size()
    rank = distributed.get_rank()
    in_turn = _true_on_any_rank(size * weight_bytes > psutil.virtual_memory().available / 2)
    for _ in range(rank if in_turn else 0):
        distributed.barrier()
    yield
    return_freed_memory()
    for _ in range(size - rank if in_turn else 0):
        distributed.barrier()


def shard(model: Any) -> None:
    """Move a model from the CPU to the ranks' devices, one layer at a time."""
    device = best_device()
    mesh = DeviceMesh.from_group(distributed.group.WORLD, device.type)  # type: ignore[arg-type]
    layers = decoder_layers(model)
    frozen = {
        weight for layer in layers for weight in layer.parameters() if not weight.requires_grad
    }
    # The head is read outside the model's own forward pass, so it stays whole.
    whole = set(model.parameters()) - frozen
    for tensor in (*whole, *model.buffers()):
        tensor.data = tensor.data.to(device, copy=True)
    for module in (*layers, model.get_decoder()):
        fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=whole)


class Lockstep:
    """Every rank must join each pass, to give its shards. One with no work runs idle passes."""

    def __init__(self, model: Any) -> None:
        self._is_idle = False
        model.get_decoder().register_forward_pre_hook(self._announce, prepend=True)

    def keep_up(self, idle_pass: Callable[[], object]) -> None:
        """Call this after the rank's own work. It returns when all ranks have done theirs."""
        self._is_idle = True
        while _true_on_any_rank(False):
            idle_pass()
        self._is_idle = False

    def _announce(self, *_: object) -> None:
        if not self._is_idle:
            _true_on_any_rank(True)


def _true_on_any_rank(value: bool) -> bool:
    count = torch.tensor(int(value), device=best_device())
    distributed.all_reduce(count)
    return bool(count)
