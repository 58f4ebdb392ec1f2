"""Computes embeddings of sentences and of words for the learned term."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import regex
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from transformers import AutoModel, AutoTokenizer

from learning.hardware import best_device, best_dtype
from learning.models.pretrained import load_pretrained
from learning.rewards.reward_model.types import EmbeddedWords

_BATCH_SIZE = 64
_MAX_TOKENS = 256
_CACHE_SIZE = 100_000
# Scripts that are written without spaces are read one character at a time.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(rf"[^\W{_UNSPACED}]+|\S")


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

    def words(self, texts: Sequence[str]) -> list[EmbeddedWords]:
        """Return the words of each text, with a unit vector for each. These are not cached."""
        by_length = sorted(set(texts), key=lambda text: (len(text), text))
        embedded: dict[str, EmbeddedWords] = {}
        for start in range(0, len(by_length), _BATCH_SIZE):
            batch = by_length[start : start + _BATCH_SIZE]
            for text, tokens in zip(batch, self._embed_tokens(batch), strict=True):
                embedded[text] = _pool_by_word(text, tokens)
        return [embedded[text] for text in texts]

    @torch.inference_mode()
    def _embed_tokens(self, texts: list[str]) -> list["_EmbeddedTokens"]:
        """Embed every token. A long text is read in windows."""
        inputs = self._tokenizer(
            texts,
            padding=True,
            truncation=True,
            max_length=_MAX_TOKENS,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        text_of_window = inputs.pop("overflow_to_sample_mapping")
        offsets = inputs.pop("offset_mapping")
        outputs = self._model(**inputs.to(self._model.device), output_hidden_states=True)

        # The first layer knows the word, the middle one its place, and the last one the topic.
        layers = outputs.hidden_states
        chosen_layers = [layers[1], layers[len(layers) // 2], layers[-1]]
        unit_layers = [
            torch.nn.functional.normalize(layer.float(), dim=-1) for layer in chosen_layers
        ]
        vectors = torch.cat(unit_layers, dim=-1).cpu()

        # Special tokens and padding cover no text.
        covers_text = offsets[..., 1] > offsets[..., 0]
        embedded = []
        for position in range(len(texts)):
            is_its_token = covers_text & (text_of_window == position)[:, None]
            ends = offsets[is_its_token][:, 1]
            embedded.append(_EmbeddedTokens(ends.numpy(), vectors[is_its_token].numpy()))
        return embedded


class _EmbeddedTokens(NamedTuple):
    ends: NDArray[Any]
    """Where each token ends in the text."""
    vectors: NDArray[np.float32]


def _pool_by_word(text: str, tokens: _EmbeddedTokens) -> EmbeddedWords:
    """Add each token to the word in which it ends."""
    spans = [word.span() for word in _WORD.finditer(text)]
    word_of_token = np.searchsorted([end for _, end in spans], tokens.ends)

    # The spare row takes tokens of whitespace after the last word.
    sums = np.zeros((len(spans) + 1, tokens.vectors.shape[1]), np.float32)
    np.add.at(sums, word_of_token, tokens.vectors)
    return EmbeddedWords(spans, normalize(sums)[:-1])
