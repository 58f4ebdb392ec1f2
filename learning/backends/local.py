"""What the backends in this process share: splitting batches, and running out of memory."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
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
# With no gradient to keep, a pass can be this many times larger.
_NO_GRADIENT_FACTOR = 3


class LocalBackend(ABC):
    """A backend in this process. Its subclasses supply the passes through the model."""

    name: str

    def __init__(self, model: Any, budget: Budget) -> None:
        self.model = model
        self.budget = budget
        self.can_retry = True
        """False in one rank of several, which cannot begin a pass again by itself."""

    @abstractmethod
    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        """Begin a pass that samples in `tree`, with a KV cache."""

    @abstractmethod
    def pass_logprobs(
        self, examples: Sequence[TokenisedExample], checkpointed_layers: int = 0
    ) -> Tensor:
        """Return the log-probability of every reply token, from one pass: [reply tokens]."""

    def add_gradient(
        self, samples: Sequence[TrainingSample], loss: LossSettings, checkpointed_layers: int
    ) -> Tensor:
        """Add one pass's gradient to the weights', and return its loss."""
        examples = [sample.example for sample in samples]
        logprobs = self.pass_logprobs(examples, checkpointed_layers)
        value = total_loss(logprobs, samples, loss)
        torch.autograd.backward(value)
        return value.detach()

    def split(
        self, examples: Sequence[TokenisedExample], tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        """Yield each pass's positions in `examples`, and its number of nodes."""
        return micro_batches(examples, tokens)

    def gradient_tokens(self, examples: Sequence[TokenisedExample]) -> int:
        """Return the token budget of a gradient pass over these examples."""
        prompts = [example.prompt for example in examples]
        return self.budget.tokens_for(prompts)

    @property
    def token_budget(self) -> int:
        return self.budget.tokens

    def sampler(self, stop_tokens: frozenset[int]) -> Sampler:
        return InProcessSampler(self, stop_tokens)

    def cache_budget(self, prompts: Sequence[tuple[int, ...]]) -> CacheBudget:
        return self.budget.for_sampling(prompts)

    def forget_pass(self) -> None:  # noqa: B027 (Most backends keep nothing.)
        """Let go of what the last sampling pass keeps for the gradient."""

    def close(self) -> None:
        self.forget_pass()

    @torch.no_grad()
    def logprobs(self, examples: Sequence[TokenisedExample]) -> list[Tensor]:
        """Return the log-probabilities of each reply's tokens, on the CPU."""
        return self._retry(partial(self._batch_logprobs, examples))

    def _batch_logprobs(self, examples: Sequence[TokenisedExample]) -> list[Tensor]:
        by_position: dict[int, Tensor] = {}
        tokens = _NO_GRADIENT_FACTOR * self.gradient_tokens(examples)
        for positions, _ in self.split(examples, tokens):
            micro_batch = [examples[position] for position in positions]
            lengths = [len(example.reply) for example in micro_batch]
            logprobs = self.pass_logprobs(micro_batch).cpu()
            by_position.update(zip(positions, logprobs.split(lengths), strict=True))
        return [by_position[position] for position in range(len(examples))]

    @torch.no_grad()
    def top_logprobs(self, prompts: Sequence[tuple[int, ...]], count: int) -> list[TopLogprobs]:
        """Return the `count` likeliest tokens after each prompt."""
        tree = PrefixTree()
        cached_pass = self.start_pass(tree)
        nodes = [tree.add(prompt) for prompt in prompts]
        logits = cached_pass.logits(nodes)
        # The key-value cache makes room for the log-probabilities.
        del cached_pass

        vocabulary = logits.shape[1]
        top = logits.float().log_softmax(-1).topk(min(count, vocabulary))
        rows = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        return [list(zip(tokens, logprobs, strict=True)) for tokens, logprobs in rows]

    @torch.enable_grad()
    def compute_gradients(self, samples: Sequence[TrainingSample], loss: LossSettings) -> float:
        """Set the gradients of the model's trainable weights, and return the loss."""
        try:
            return self._retry(partial(self._batch_gradients, samples, loss))
        finally:
            self.forget_pass()

    def _batch_gradients(self, samples: Sequence[TrainingSample], loss: LossSettings) -> float:
        self.model.zero_grad()
        examples = [sample.example for sample in samples]
        tokens = self.gradient_tokens(examples)

        losses = []
        for positions, nodes in self.split(examples, tokens):
            micro_batch = [samples[position] for position in positions]
            checkpointed_layers = self.budget.checkpointed_layers(nodes)
            losses.append(self.add_gradient(micro_batch, loss, checkpointed_layers))
        # Reading a loss waits for the device, so that is done only once.
        return float(sum(losses))

    def recover_from(self, error: Exception, *, while_sampling: bool = False) -> None:
        """Halve the budget if memory ran out, so that a retry may fit. Raise any other error."""
        if not (self.can_retry and is_out_of_memory(error)):
            raise error

        # The failed pass's tensors live on in the traceback.
        traceback.clear_frames(error.__traceback__)
        self.forget_pass()
        if while_sampling:
            self.budget.halve_for_sampling()
        else:
            self.budget.halve()
        return_freed_memory()

    def _retry(self, work: Callable[[], _Result]) -> _Result:
        """Do `work`, from its beginning and with half the budget each time memory runs out."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                self.recover_from(error)


def budget_for(model: Any, settings: MemorySettings, *, compiled: bool = False) -> Budget:
    """Return the model's budget. On a GPU, it follows from the memory that is free now."""
    embeddings = model.get_input_embeddings().weight
    footprint = Footprint.of(model, embeddings.dtype.itemsize, compiled=compiled)
    if embeddings.is_cpu:
        return Budget.for_cpu(settings, footprint, node_bytes=footprint.activations(0))

    adapter_bytes = sum(weight.nbytes for weight in trainable_weights(model).values())
    layer_bytes = [_sharded_bytes(layer) for layer in decoder_layers(model)]
    free_bytes = _USABLE_SHARE * free_gpu_bytes() - _GPU_WORKSPACE
    free_bytes -= _ADAPTER_COPIES * adapter_bytes
    free_bytes -= _GATHERED_LAYERS * max(layer_bytes, default=0)
    return Budget.for_gpu(settings, footprint, free_bytes)


def _sharded_bytes(layer: Any) -> int:
    """Return the whole size of those of a layer's weights that FSDP has sharded."""
    sharded = [weight for weight in layer.parameters() if hasattr(weight, "placements")]
    return sum(weight.numel() * weight.dtype.itemsize for weight in sharded)
