"""Samples with transformers' own cache, for models that cannot run as a prefix tree.

A prefix that several sequences share runs through the model once. They continue from copies of
its cache, and the replies to one prompt are decoded as one batch.
"""

import copy
import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from learning.backends.packing import common_length
from learning.sampling.prefix_tree import PrefixTree

logger = logging.getLogger(__name__)

_Paths = dict[int, list[int]]
"""For each of several nodes, the tokens that must still run in order to reach it."""

_MAX_BATCH_TOKENS = 4096
_FLOAT32_TOLERANCE = 1e-3
_BFLOAT16_TOLERANCE = 0.05


@dataclass(frozen=True)
class CacheSupport:
    """What a model's cache can do, beyond taking one sequence one token further."""

    batches: bool
    """Whether its rows can be repeated, reordered and dropped, as in beam search."""
    chunks: bool
    """Whether it can go on with several tokens at once. Some recurrent layers start afresh."""


@dataclass(frozen=True, eq=False)
class _Batch:
    """Sequences of one length that lie in one cache."""

    cache: Any
    size: int


class PlainPass:
    """Keeps a row of transformers' cache for each node whose logits were last asked for."""

    # A call drops the caches of all other nodes, so a step must ask for all its nodes at once.
    logit_rows = 1 << 16

    def __init__(self, model: Any, tree: PrefixTree, support: CacheSupport) -> None:
        self.computed = 0
        self._model = model
        self._tree = tree
        self._support = support
        self._long_rope_depth = _long_rope_depth(model)
        # A Mamba2 layer pads each row to a whole chunk.
        self._chunk_size: int = getattr(model.config, "chunk_size", 1)
        self._rows: dict[int, tuple[_Batch, int]] = {}
        self._logits: dict[int, Tensor] = {}

    def reserve(self, nodes: int) -> None:
        """Do nothing, since transformers' cache grows by itself."""

    @torch.no_grad()
    def logits(self, nodes: list[int]) -> Tensor:
        """Return the logits of the token after each node: [nodes, vocabulary]."""
        parent_rows = defaultdict[_Batch, dict[int, int]](dict)
        uncached: _Paths = {}
        for node in dict.fromkeys(nodes):
            parent = self._tree.parents[node]
            if parent in self._rows and self._tree.depths[node] != self._long_rope_depth:
                batch, row = self._rows[parent]
                parent_rows[batch][node] = row
            else:
                uncached[node] = self._tree.path(node)

        self._rows = {}
        for batch, rows in parent_rows.items():
            self._decode(batch, rows)
        for paths in self._group_for_sharing(uncached):
            self._prefill(paths)
        self.computed = len(self._tree)

        logits = torch.stack([self._logits[node] for node in nodes])
        self._logits = {}
        return logits

    def _decode(self, batch: _Batch, parent_rows: dict[int, int]) -> None:
        """Compute nodes that each follow a row of `batch`, whose cache this uses up."""
        paths = {node: [self._tree.tokens[node]] for node in parent_rows}
        if self._support.batches:
            rows = list(parent_rows.values())
            if rows != list(range(batch.size)):
                batch.cache.reorder_cache(torch.tensor(rows))
            self._run_to_nodes(paths, batch.cache)
            return

        *others, last = paths
        for node in others:
            self._run_to_nodes({node: paths[node]}, copy.deepcopy(batch.cache))
        self._run_to_nodes({last: paths[last]}, batch.cache)

    def _group_for_sharing(self, paths: _Paths) -> list[_Paths]:
        """Group the paths that may continue from one another's caches."""
        groups = defaultdict[tuple[int, ...], _Paths](dict)
        for node, path in paths.items():
            if not self._support.chunks:
                required_prefix = path
            elif self._long_rope_depth is not None and len(path) > self._long_rope_depth:
                # A shorter prefix would be cached with the encoding of short sequences.
                required_prefix = path[: self._long_rope_depth + 1]
            else:
                required_prefix = []
            groups[tuple(required_prefix)][node] = path
        return list(groups.values())

    def _prefill(self, whole_paths: _Paths) -> None:
        """Compute nodes from the root. Each common prefix runs once, and is copied at its fork."""
        pending: list[tuple[_Paths, Any]] = [(whole_paths, None)]
        while pending:
            paths, cache = pending.pop()
            first = min(paths.values())
            shared = common_length(first, max(paths.values()))
            if shared:
                logits, cache = self._run([first[:shared]], copy.deepcopy(cache))

            branches = defaultdict[int, _Paths](dict)
            for node, path in paths.items():
                if len(path) == shared:
                    self._keep([node], logits, cache)
                else:
                    branches[path[shared]][node] = path[shared:]

            # Unbranched ends of one length, such as replies that are resumed, make one batch.
            ends_by_length = defaultdict[int, _Paths](dict)
            for branch in branches.values():
                length = max(len(path) for path in branch.values())
                is_small = max(length, self._chunk_size) * len(branches) <= _MAX_BATCH_TOKENS
                if self._support.batches and len(branch) == 1 and is_small:
                    ends_by_length[length].update(branch)
                else:
                    pending.append((branch, cache))
            for ends in ends_by_length.values():
                self._run_to_nodes(ends, _repeat_cache(cache, len(ends)))

    def _run_to_nodes(self, paths: _Paths, cache: Any) -> None:
        """Run paths of one length as a batch. `cache` has a row for each, or is None."""
        logits, cache = self._run(list(paths.values()), cache)
        self._keep(list(paths), logits, cache)

    def _run(self, rows: list[list[int]], cache: Any) -> tuple[Tensor, Any]:
        """Return each row's last logits, [rows, vocabulary], and the extended cache."""
        output = self._model(
            input_ids=torch.tensor(rows, device=self._model.device),
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1], output.get("cache")

    def _keep(self, nodes: list[int], logits: Tensor, cache: Any) -> None:
        batch = _Batch(cache, len(nodes))
        for row, node in enumerate(nodes):
            self._logits[node] = logits[row]
            if cache is not None:
                self._rows[node] = (batch, row)


def find_cache_support(model: Any) -> CacheSupport:
    """Try each use of the model's cache on a few tokens, since models do not declare them."""
    batches = _matches_uncached_pass(model, CacheSupport(batches=True, chunks=False))
    # In bfloat16, a recurrent layer that forgets the probe's short prefix can pass for rounding.
    can_be_probed = model.dtype == torch.float32 or not _has_convolutions(model)
    chunks = can_be_probed and _matches_uncached_pass(
        model, CacheSupport(batches=batches, chunks=True)
    )
    return CacheSupport(batches=batches, chunks=chunks)


def _has_convolutions(model: Any) -> bool:
    """Say whether a model has the short convolution with which a Mamba layer begins."""
    return any(isinstance(module, torch.nn.Conv1d) for module in model.modules())


@torch.no_grad()
def _matches_uncached_pass(model: Any, support: CacheSupport) -> bool:
    """Tell whether two prompts with two replies each get the logits of an uncached pass."""
    prompts = [[2, 3, 4, 5, 6, 7], [2, 3, 4, 5, 8, 9]]
    sequences = [[*prompt, token] for token in (3, 5) for prompt in prompts]
    input_ids = torch.tensor(sequences, device=model.device)
    expected = model(input_ids=input_ids, use_cache=False).logits[:, -1].float()

    tree = PrefixTree()
    cached_pass = PlainPass(model, tree, support)
    try:
        cached_pass.logits([tree.add(prompt) for prompt in prompts])
        actual = cached_pass.logits([tree.add(sequence) for sequence in sequences])
    except torch.OutOfMemoryError:
        raise
    except Exception:  # Each cache class fails in a way of its own.
        logger.info("The model's cache cannot be used with %s", support, exc_info=True)
        return False

    errors = (actual.float() - expected).norm(dim=1) / expected.norm(dim=1)
    tolerance = _FLOAT32_TOLERANCE if model.dtype == torch.float32 else _BFLOAT16_TOLERANCE
    return bool(errors.max() <= tolerance)


def _repeat_cache(cache: Any, rows: int) -> Any:
    """Return a copy of a one-row cache, with that row repeated."""
    if cache is None:
        return None
    repeated = copy.deepcopy(cache)
    repeated.reorder_cache(torch.zeros(rows, dtype=torch.int64))
    return repeated


def _long_rope_depth(model: Any) -> int | None:
    """Return the depth at which LongRoPE encodes every position anew, which makes a cache stale."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return None
    return int(rope["original_max_position_embeddings"])
