"""What the backends in this process share: splitting batches, and running out of memory."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from learning.backends.budget import Budget
from learning.backends.footprint import Footprint, decoder_layers
from learning.backends.loss import total_loss
from learning.backends.packing import micro_batches
from learning.backends.protocol import (
    LossSettings,
    MemorySettings,
    TokenisedExample,
    TopLogprobs,
    TrainingSample,
)
from learning.hardware import free_gpu_bytes, is_out_of_memory, return_freed_memory
from learning.models.lora import trainable_weights
from learning.sampling.in_process import InProcessSampler
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CacheBudget, CachedPass, Sampler

_Result = TypeVar("_Result")
# A chunk of logits with its float32 copies, and the libraries' workspaces.
_GPU_WORKSPACE = 3e9
# The gradient, Adam's two moments, and a snapshot.
_ADAPTER_COPIES = 4
# FSDP holds the layer that it computes, the next one, and the buffer that it gathers into.
_GATHERED_LAYERS = 3
_USABLE_SHARE = 0.9


class LocalBackend(ABC):
    name: str

    def __init__(self, model: Any, budget: Budget) -> None:
        self.model = model
        self.budget = budget
        self.recovers = True
        """False in one rank of several, which cannot begin a pass again by itself."""

    @abstractmethod
    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass: ...

    @abstractmethod
    def pass_logprobs(
        self, examples: Sequence[TokenisedExample], checkpointed_layers: int = 0
    ) -> Tensor:
        """Return the log-probability of every reply token, from one pass: [reply tokens]."""

    def add_gradient(
        self, samples: Sequence[TrainingSample], loss: LossSettings, checkpointed_layers: int
    ) -> Tensor:
        """Add one pass's gradient to the weights', and return its loss."""
        logprobs = self.pass_logprobs([sample.example for sample in samples], checkpointed_layers)
        value = total_loss(logprobs, samples, loss)
        torch.autograd.backward(value)
        return value.detach()

    def split(
        self, examples: Sequence[TokenisedExample], tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        """Yield each pass's positions in `examples`, and its number of nodes."""
        return micro_batches(examples, tokens)

    def gradient_tokens(self, examples: Sequence[TokenisedExample]) -> int:
        return self.budget.tokens_for([example.prompt for example in examples])

    @property
    def token_budget(self) -> int:
        return self.budget.tokens

    def sampler(self, stop_tokens: frozenset[int]) -> Sampler:
        return InProcessSampler(self, stop_tokens)

    def cache_budget(self, prompts: Sequence[tuple[int, ...]]) -> CacheBudget:
        return self.budget.for_sampling(prompts)

    def forget_pass(self) -> None:  # noqa: B027 (Most backends keep nothing.)
        pass

    def close(self) -> None:
        self.forget_pass()

    @torch.no_grad()
    def logprobs(self, examples: Sequence[TokenisedExample]) -> list[Tensor]:
        def compute() -> list[Tensor]:
            found: dict[int, Tensor] = {}
            # With no gradient to keep, a pass can be larger.
            tokens = 3 * self.gradient_tokens(examples)
            for positions, _ in self.split(examples, tokens):
                part = [examples[position] for position in positions]
                lengths = [len(example.reply) for example in part]
                found.update(
                    zip(positions, self.pass_logprobs(part).cpu().split(lengths), strict=True)
                )
            return [found[position] for position in range(len(examples))]

        return self._retrying(compute)

    @torch.no_grad()
    def top_logprobs(self, prompts: Sequence[tuple[int, ...]], count: int) -> list[TopLogprobs]:
        tree = PrefixTree()
        logits = self.start_pass(tree).logits([tree.add(prompt) for prompt in prompts])
        top = logits.float().log_softmax(-1).topk(min(count, logits.shape[1]))
        rows = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        return [[*zip(tokens, logprobs, strict=True)] for tokens, logprobs in rows]

    @torch.enable_grad()
    def compute_gradients(self, samples: Sequence[TrainingSample], loss: LossSettings) -> float:
        examples = [sample.example for sample in samples]

        def compute() -> float:
            self.model.zero_grad()
            losses = [
                self.add_gradient(
                    [samples[position] for position in positions],
                    loss,
                    self.budget.checkpointed_layers(nodes),
                )
                for positions, nodes in self.split(examples, self.gradient_tokens(examples))
            ]
            return float(sum(losses))

        try:
            return self._retrying(compute)
        finally:
            self.forget_pass()

    def recover_from(self, error: Exception, *, while_sampling: bool = False) -> None:
        if not (self.recovers and is_out_of_memory(error)):
            raise error
        # The failed pass's tensors live on in the traceback.
        traceback.clear_frames(error.__traceback__)
        self.forget_pass()
        if while_sampling:
            self.budget.halve_for_sampling()
        else:
            self.budget.halve()
        return_freed_memory()

    def _retrying(self, work: Callable[[], _Result]) -> _Result:
        """Do `work`, from its beginning and with half the budget each time memory runs out."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                self.recover_from(error)


def budget_for(model: Any, settings: MemorySettings, *, compiled: bool = False) -> Budget:
    """On a GPU, the budget follows from the memory that is free now."""
    embeddings = model.get_input_embeddings().weight
    footprint = Footprint.of(model, embeddings.dtype.itemsize, compiled=compiled)
    if embeddings.is_cpu:
        return Budget.for_cpu(settings, footprint, footprint.activations(0))
    adapter = sum(weight.nbytes for weight in trainable_weights(model).values())
    room = _USABLE_SHARE * free_gpu_bytes() - _GPU_WORKSPACE - _ADAPTER_COPIES * adapter
    room -= _GATHERED_LAYERS * max(map(_sharded_bytes, decoder_layers(model)), default=0)
    return Budget.for_gpu(settings, footprint, room)


def _sharded_bytes(layer: Any) -> int:
    sharded = [weight for weight in layer.parameters() if hasattr(weight, "placements")]
    return sum(weight.numel() * weight.dtype.itemsize for weight in sharded)
