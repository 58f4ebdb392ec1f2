"""One rank, which torchrun starts. It does its share of each request until the trainer leaves."""

import logging
import os
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from learning.backends.protocol import LossSettings, TokenisedExample, TrainingSample
from learning.backends.selection import local_backend
from learning.backends.sharded import messages
from learning.backends.sharded.sharding import Lockstep, needs_sharding, shard, turn_to_load
from learning.errors import UserError
from learning.hardware import is_out_of_memory, keep_freed_memory
from learning.models import lora
from learning.models.policy import load_meta_model, load_model, move_to_device
from learning.models.quantisation import uses_bitsandbytes

logger = logging.getLogger(__name__)

# A rank may wait for all others to load a large model.
_TIMEOUT = timedelta(hours=2)
_IDLE_EXAMPLE = TokenisedExample((0, 0), (0,))


class Rank:
    """One rank's copy or shard of the model, with a backend on it."""

    def __init__(self, start: messages.Start) -> None:
        dtype = getattr(torch, start.dtype)
        shape = load_meta_model(start.model)
        weight_bytes = shape.num_parameters() * dtype.itemsize
        is_quantised = uses_bitsandbytes(shape.config, four_bit=start.four_bit)
        is_sharded = not is_quantised and needs_sharding(weight_bytes)

        with turn_to_load(weight_bytes):
            base = load_model(start.model, dtype, four_bit=start.four_bit)
            if not is_sharded:
                move_to_device(base)
            self.model = lora.load_adapter(base, start.adapter, trainable=True)
            if is_sharded:
                shard(self.model)

        self.backend = local_backend(self.model, start.settings, sharded=is_sharded)
        self.backend.can_retry = not is_sharded
        for _ in range(start.halvings):
            self.backend.budget.halve()
            if self.backend.budget.cache_nodes:
                self.backend.budget.halve_for_sampling()
        self._lockstep = Lockstep(self.model) if is_sharded else None

    def answer(self, request: messages.RankRequest) -> Any:
        """Do this rank's share of a request."""
        if request.weights:
            lora.restore(self.model, request.weights)

        work = request.work
        if isinstance(work, messages.Gradients):
            return self._gradients(work)

        result = self._without_gradient(work)
        if self._lockstep:
            with torch.no_grad():
                self._lockstep.run_idle_passes(lambda: self.backend.pass_logprobs([_IDLE_EXAMPLE]))
        return result

    def _without_gradient(self, work: messages.Work) -> list[Any]:
        match work:
            case messages.Sampling(generations, stop_tokens) if generations:
                with self.backend.sampler(stop_tokens).session() as sample:
                    return [generation.rollouts for generation in sample(generations)]
            case messages.Logprobs(examples):
                # A view would be pickled with the whole tensor that it is a part of.
                return [logprobs.clone() for logprobs in self.backend.logprobs(examples)]
            case messages.NextTokens(prompts, count) if prompts:
                return self.backend.top_logprobs(prompts, count)
        return []

    def _gradients(self, work: messages.Gradients) -> messages.GradientResult:
        """Compute this rank's gradient, and add all ranks' gradients up on rank 0."""
        loss = self.backend.compute_gradients(work.samples, work.loss)
        if self._lockstep:
            idle = [TrainingSample(_IDLE_EXAMPLE, weight=0)]
            self._lockstep.run_idle_passes(
                lambda: self.backend.add_gradient(idle, LossSettings(), checkpointed_layers=0)
            )

        gradients = [
            torch.zeros_like(weight) if weight.grad is None else weight.grad
            for weight in lora.trainable_weights(self.model).values()
        ]
        total = torch.nn.utils.parameters_to_vector(gradients)
        distributed.reduce(total, 0)
        if distributed.get_rank() == 0:
            return messages.GradientResult(loss, total.cpu())
        return messages.GradientResult(loss, None)


def _serve(connection: Connection) -> None:
    rank = Rank(messages.receive(connection))
    messages.send(connection, messages.Started(rank.backend.name, rank.backend.token_budget))
    while True:
        request = messages.receive(connection)
        messages.send(connection, rank.answer(request))
        # Free its weights and samples, which would otherwise stay until the next has arrived.
        del request


def _failure(rank: int, error: Exception) -> messages.RankFailure:
    if isinstance(error, UserError):
        return messages.RankFailure(str(error), "user")
    message = f"Rank {rank}: {error}"
    if is_out_of_memory(error):
        return messages.RankFailure(message, "memory")
    return messages.RankFailure(message, "other")


def main(folder: Path) -> None:
    """Join the process group, and serve the trainer whose socket is in `folder`."""
    keep_freed_memory()
    number = int(os.environ["RANK"])
    device = None
    if torch.cuda.is_available():
        device = torch.device("cuda", number)
        torch.cuda.set_device(device)
    distributed.init_process_group(
        backend="nccl" if device else "gloo",
        init_method=(folder / "ranks").as_uri(),
        timeout=_TIMEOUT,
        world_size=int(os.environ["WORLD_SIZE"]),
        rank=number,
        device_id=device,
    )

    with Client(str(folder / "trainer")) as connection:
        try:
            messages.send(connection, number)
            _serve(connection)
        except (EOFError, ConnectionError):
            # The trainer has finished, or has been killed.
            distributed.destroy_process_group()
        except Exception as error:
            logger.exception("Rank %d failed", number)
            with suppress(OSError):
                messages.send(connection, _failure(number, error))
            # The others may be waiting for it, so it cannot wait for them. torchrun ends them.
            os._exit(1)
