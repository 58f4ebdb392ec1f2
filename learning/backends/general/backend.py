"""The backend for any model whose attention goes through transformers' AttentionInterface."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import ParamWrapper
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException

from learning.backends.block_attention import BlockAttention, TreeLayout
from learning.backends.footprint import has_experts, recurrent_mixers
from learning.backends.general.attention import TreeAttention, run_decoder
from learning.backends.general.cached_pass import CpuPass
from learning.backends.general.cuda_graphs import GraphRecorder, GraphRecordingError
from learning.backends.general.flex import BLOCK, FlexAttention
from learning.backends.general.recurrent import RecurrencePlan, share_prompts
from learning.backends.general.state_pool import StatePool
from learning.backends.layers import LayerRunner
from learning.backends.lm_head import LmHead
from learning.backends.local import LocalBackend, budget_for
from learning.backends.lora_linear import convert_lora_layers
from learning.backends.packing import PackedTree, micro_batches, share_all
from learning.backends.protocol import MemorySettings, TokenisedExample
from learning.backends.tensors import round_up
from learning.hardware import to_device
from learning.models.quantisation import is_quantised
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CachedPass

logger = logging.getLogger(__name__)

# In tokens. Linear attention keeps states for each sequence, and on a GPU pads it to whole chunks.
_RECURRENT_OVERHEAD = {"cpu": 8, "cuda": 40}
# The major compute capabilities on which torch has a fused kernel for experts.
_HOPPER = 9
_BLACKWELL = 10


class GeneralBackend(LocalBackend):
    """Runs prefix trees through the model's own code. `runs_as_a_tree` must have accepted it."""

    name = "transformers"

    def __init__(self, model: Any, settings: MemorySettings, *, sharded: bool = False) -> None:
        self._head = LmHead.of(model)
        self._device = self._head.weight.device
        self._decoder = model.get_decoder()
        self._is_recurrent = bool(recurrent_mixers(model))
        self._sharing = share_prompts if self._is_recurrent else share_all
        self._checked_adapters: list[str] | None = None
        convert_lora_layers(model)

        on_gpu = self._device.type == "cuda"
        compiled = on_gpu and model.dtype == torch.bfloat16 and not is_quantised(model)
        self._layers = LayerRunner(model, compiled=compiled)
        self._recorder = None
        # FSDP gathers each layer's weights from the host's side, which no graph can record.
        if on_gpu and not sharded and not _waits_for_the_gpu(model):
            self._recorder = GraphRecorder()

        # Layers of linear attention are never compiled.
        budget = budget_for(model, settings, compiled=compiled and not self._is_recurrent)
        super().__init__(model, budget)

    def start_pass(self, tree: PrefixTree, *, for_gradient: bool = False) -> CachedPass:
        self._check_adapters()
        states = None
        if self._is_recurrent:
            states = StatePool(tree, self._device, max_prompt_states=self.budget.branches)
        if self._device.type == "cpu":
            return CpuPass(self.model, tree, states)
        # Triton comes only with torch's builds for a GPU.
        from learning.backends.general.cuda_pass import CudaPass

        return CudaPass(self.model, tree, states, self._recorder)

    def recover_from(self, error: Exception, *, while_sampling: bool = False) -> None:
        """Go on more slowly if the compiler or a CUDA graph cannot take the model."""
        if isinstance(error, GraphRecordingError) and self._recorder:
            logger.warning("Sampling goes on without CUDA graphs.", exc_info=error)
            self._recorder = None
        elif isinstance(error, TorchDynamoException) and self._layers.compiled and self.can_retry:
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
            layout = TreeLayout(first=nodes, last=tree.ends, depths=tree.depths)
            attention = BlockAttention(layout, nodes, self._head.weight)
        else:
            # Two blocks at least, since the compiler treats a size of one as a case of its own.
            size = max(round_up(len(tree), BLOCK), 2 * BLOCK)
            tree = tree.padded_to(size)
            window = getattr(self._decoder.config, "sliding_window", None)
            attention = FlexAttention(tree, {None, window}, self._device)

        recurrence = None
        if self._is_recurrent:
            recurrence = RecurrencePlan.for_gradient(tree, self._device)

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


def _waits_for_the_gpu(model: Any) -> bool:
    """Tell whether a forward pass reads values from the GPU, which no graph can record."""
    # In eight bits, bitsandbytes waits for the GPU to find its outliers.
    if getattr(model, "is_loaded_in_8bit", False):
        return True
    # With no fused kernel, torch reads each expert's number of tokens on the host.
    return has_experts(model) and not _has_fused_expert_kernel(model)


def _has_fused_expert_kernel(model: Any) -> bool:
    capability, _ = torch.cuda.get_device_capability()
    implementation = getattr(model.get_decoder().config, "_experts_implementation", "")
    return (
        model.dtype == torch.bfloat16
        and capability in (_HOPPER, _BLACKWELL)
        and implementation == "grouped_mm"
    )
