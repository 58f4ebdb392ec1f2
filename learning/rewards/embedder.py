"""Sentence embeddings for the learned term."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from learning.hardware import best_device, best_dtype
from learning.models.pretrained import load_pretrained

_BATCH = 64
_MAX_TOKENS = 256
_REMEMBERED = 100_000


class Embedder:
    """Loads its model at first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._known: dict[str, NDArray[np.float32]] = {}

    @cached_property
    def _tokenizer(self) -> Any:
        # In a long conversation, the end is what a reply answers.
        return load_pretrained(AutoTokenizer, self._name, truncation_side="left")

    @cached_property
    def _model(self) -> Any:
        model = load_pretrained(AutoModel, self._name, dtype=best_dtype(), use_safetensors=True)
        return model.to(best_device()).eval()

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Mean-pooled unit vectors, [texts, width]."""
        # A process that serves live requests would otherwise fill up.
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        new = sorted(set(texts) - self._known.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), _BATCH):
            part = new[start : start + _BATCH]
            batch = self._tokenizer(
                part, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            ).to(self._model.device)
            hidden = self._model(**batch).last_hidden_state.float()
            pooled = (hidden * batch["attention_mask"][..., None]).sum(1)
            vectors = torch.nn.functional.normalize(pooled, dim=-1).cpu().numpy()
            self._known.update(zip(part, vectors, strict=True))
        return np.stack([self._known[text] for text in texts])
