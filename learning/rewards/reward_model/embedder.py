"""Computes sentence embeddings for the learned term."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from learning.hardware import best_device, best_dtype
from learning.models.pretrained import load_pretrained

_BATCH_SIZE = 64
_MAX_TOKENS = 256
_CACHE_SIZE = 100_000


class Embedder:
    """Embeds texts, and caches the results. It loads its model at first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._cache: dict[str, NDArray[np.float32]] = {}

    @cached_property
    def _tokenizer(self) -> Any:
        # In a long conversation, the end is what a reply answers.
        return load_pretrained(AutoTokenizer, self._name, truncation_side="left")

    @cached_property
    def _model(self) -> Any:
        model = load_pretrained(AutoModel, self._name, dtype=best_dtype(), use_safetensors=True)
        return model.to(best_device()).eval()

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a mean-pooled unit vector for each text, with the shape [texts, width]."""
        # A process that serves live requests would otherwise run out of memory.
        if len(self._cache) > _CACHE_SIZE:
            self._cache.clear()

        uncached = set(texts) - self._cache.keys()
        # Texts of like length share a batch, so that little of it is padding.
        by_length = sorted(uncached, key=lambda text: (len(text), text))
        for start in range(0, len(by_length), _BATCH_SIZE):
            batch = by_length[start : start + _BATCH_SIZE]
            vectors = self._embed_batch(batch)
            self._cache.update(zip(batch, vectors, strict=True))

        return np.stack([self._cache[text] for text in texts])

    @torch.inference_mode()
    def _embed_batch(self, texts: list[str]) -> NDArray[np.float32]:
        inputs = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        ).to(self._model.device)
        hidden = self._model(**inputs).last_hidden_state.float()

        is_token = inputs["attention_mask"][..., None]
        pooled = (hidden * is_token).sum(1)
        unit_vectors = torch.nn.functional.normalize(pooled, dim=-1)
        return unit_vectors.cpu().numpy()
