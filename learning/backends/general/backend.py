"""The backend for any model whose attention goes through transformers' AttentionInterface."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import ParamWrapper
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException

from learning.backends.block_attention import BlockAttention, Places
from learning.backends.footprint import has_experts, recurrent_mixers
from learning.backends.general.attention import TreeAttention, run_decoder
from learning.backends.general.cached_pass import CpuPass
from learning.backends.general.cuda_graphs import GraphRecorder, Unrecordable
from learning.backends.general.flex import BLOCK, FlexAttention
from learning.backends.general.recurrent import Recurrence, share_prompts
from learning.backends.general.state_pool import StatePool
from learning.backends.layers import Layers
from learning.backends.lm_head import LmHead
from learning.backends.local import LocalBackend, budget_for
from learning.backends.lora_linear import lora_layers
from learning.backends.packing import PackedTree, micro_batches, share_all
from learning.backends.protocol import MemorySettings, TokenisedExample
from learning.hardware import to_device
from learning.models.quantisation import is_quantised
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CachedPass

logger = logging.getLogger(__name__)

# In tokens. Linear attention keeps states for each sequence, and on a GPU pads it to whole chunks.
_RECURRENT_OVERHEAD = {"cpu": 8, "cuda": 40}
_HOPPER = 9
_BLACKWELL = 10


class GeneralBackend(LocalBackend):
    name = "transformers"

    def __init__(self, model: Any, settings: MemorySettings, *, sharded: bool = False) -> None:
        """`runs_as_a_tree` must have accepted the model."""
        self._head = LmHead.of(model)
        self._device = self._head.weight.device
        self._decoder = model.get_decoder()
        self._is_recurrent = bool(recurrent_mixers(model))
        self._sharing = share_prompts if self._is_recurrent else share_all
        self._checked_adapters: list[str] | None = None
        lora_layers(model)

        on_gpu = self._device.type == "cuda"
        compiled = on_gpu and model.dtype == torch.bfloat16 and not is_quantised(model)
        self._layers = Layers(model, compiled=compiled)
        # FSDP gathers each layer's weights from the host's side, which no graph can record.
        records = on_gpu and not sharded and not _experts_wait_for_the_gpu(model)
        # In eight bits, bitsandbytes waits for the GPU to find its outliers.
        records &= not getattr(model, "is_loaded_in_8bit", False)
        self._recorder = GraphRecorder() if records else None
        budget = budget_for(model, settings, compiled=compiled and not self._is_recurrent)
        super().__init__(model, budget)

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        self._check_adapters()
        states = None
        if self._is_recurrent:
            states = StatePool(tree, self._device, most_lasting=self.budget.branches)
        if self._device.type == "cpu":
            return CpuPass(self.model, tree, states)
        # Triton comes only with torch's builds for a GPU.
        from learning.backends.general.cuda_pass import CudaPass

        return CudaPass(self.model, tree, states, self._recorder)

    def recover_from(self, error: Exception, *, while_sampling: bool = False) -> None:
        """A model that the compiler or a CUDA graph cannot take still runs, only more slowly."""
        if isinstance(error, Unrecordable) and self._recorder:
            logger.warning("Sampling goes on without CUDA graphs.", exc_info=error)
            self._recorder = None
        elif isinstance(error, TorchDynamoException) and self._layers.compiled and self.recovers:
            logger.warning("Training goes on without compiled layers.", exc_info=error)
            self._layers.compiled = False
        else:
            super().recover_from(error, while_sampling=while_sampling)

    def split(
        self, examples: Sequence[TokenisedExample], tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        overhead = _RECURRENT_OVERHEAD[self._device.type] if self._is_recurrent else 0
        return micro_batches(examples, tokens, self._sharing, overhead)

    def pass_logprobs(
        self, examples: Sequence[TokenisedExample], checkpointed_layers: int = 0
    ) -> Tensor:
        self._check_adapters()
        tree = PackedTree.of(examples, self._sharing)
        attention: TreeAttention
        if self._device.type == "cpu":
            nodes = np.arange(len(tree))
            places = Places(nodes, tree.ends, tree.depths)
            attention = BlockAttention(places, nodes, self._head.weight)
        else:
            # Two blocks at least, since the compiler treats a size of one as a case of its own.
            tree = tree.padded_to(max(len(tree) + -len(tree) % BLOCK, 2 * BLOCK))
            windows = {None, getattr(self._decoder.config, "sliding_window", None)}
            attention = FlexAttention(tree, windows, self._device)
        recurrence = Recurrence.for_gradient(tree, self._device) if self._is_recurrent else None
        tokens, depths = to_device([tree.tokens, tree.depths], self._device)
        self._layers.checkpointed = checkpointed_layers
        hidden = run_decoder(self._decoder, tokens, depths, attention, recurrence)
        return self._head.logprobs(hidden, examples, tree.predictors)

    def _check_adapters(self) -> None:
        """Stop compiling and recording once an adapter with LoRA on experts has been loaded.

        Earlier releases made such adapters. For them, peft changes a module in each call.
        """
        # peft loads adapters into the model in place, and lists them here.
        adapters = list(getattr(self.model, "peft_config", ()))
        if adapters == self._checked_adapters:
            return
        self._checked_adapters = adapters
        if any(isinstance(module, ParamWrapper) for module in self._decoder.modules()):
            self._layers.compiled = False
            self._recorder = None


def _experts_wait_for_the_gpu(model: Any) -> bool:
    """Elsewhere, torch's grouped product reads each expert's number of tokens on the host."""
    is_fused = model.dtype == torch.bfloat16
    is_fused &= torch.cuda.get_device_capability()[0] in (_HOPPER, _BLACKWELL)
    is_fused &= getattr(model.get_decoder().config, "_experts_implementation", "") == "grouped_mm"
    return has_experts(model) and not is_fused
