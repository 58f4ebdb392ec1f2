"""A local natural language inference model, which compares free text where no judge is set."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from learning.errors import UserError
from learning.hardware import best_device, best_dtype
from learning.models.pretrained import load_pretrained
from learning.rewards.meaning import Inference
from learning.types import digest
from learning.types.json_values import storable_text

_BATCH_SIZE = 16
_MAX_TOKENS = 512
_CACHE_SIZE = 100_000


class EntailmentModel:
    """Says whether premises entail or contradict hypotheses. It loads its model at first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        # The keys are digests, so that the size does not depend on the texts' lengths.
        self._cache: OrderedDict[str, Inference] = OrderedDict()
        # A worker's threads share one model, and neither its tokenizer nor the cache allows that.
        self._lock = threading.Lock()

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """Return an inference for each pair of a premise and a hypothesis."""
        keys = [digest(pair) for pair in pairs]
        with self._lock:
            uncached = {}
            for key, (premise, hypothesis) in zip(keys, pairs, strict=True):
                if key not in self._cache:
                    uncached[key] = (storable_text(premise), storable_text(hypothesis))
            new_inferences = self._infer(list(uncached.values()))
            self._cache.update(zip(uncached, new_inferences, strict=True))

            inferences = [self._cache[key] for key in keys]
            while len(self._cache) > _CACHE_SIZE:
                self._cache.popitem(last=False)
        return inferences

    @cached_property
    def _label_ids(self) -> list[int]:
        """Return the outputs for entailment and contradiction, which differ between models."""
        config = load_pretrained(AutoConfig, self._name)
        ids = {label.casefold(): number for number, label in config.id2label.items()}
        if "entailment" not in ids or "contradiction" not in ids:
            raise UserError(
                f"The model {self._name} does not have the labels entailment and contradiction: "
                "set TRACEWHEEL_ENTAILMENT_MODEL to a natural language inference model."
            )
        return [ids["entailment"], ids["contradiction"]]

    @cached_property
    def _tokenizer(self) -> Any:
        # A reply that spells "[SEP]" must not be able to end the premise.
        return load_pretrained(AutoTokenizer, self._name, split_special_tokens=True)

    @cached_property
    def _model(self) -> Any:
        model = load_pretrained(
            AutoModelForSequenceClassification, self._name, dtype=best_dtype(), use_safetensors=True
        )
        return model.to(best_device()).eval()

    def _infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        inferences = {}
        lengths = {}
        for pair in pairs:
            [token_ids] = self._tokenizer([pair], verbose=False)["input_ids"]
            length = len(token_ids)
            if length <= min(_MAX_TOKENS, self._tokenizer.model_max_length):
                lengths[pair] = length
            else:
                inferences[pair] = self._infer_in_halves(*pair)

        # Pairs of like length share a batch, so that little of it is padding.
        by_length = sorted(lengths, key=lambda pair: lengths[pair])
        for start in range(0, len(by_length), _BATCH_SIZE):
            batch = by_length[start : start + _BATCH_SIZE]
            results = self._infer_batch(batch)
            inferences.update(zip(batch, results, strict=True))
        return [inferences[pair] for pair in pairs]

    def _infer_in_halves(self, premise: str, hypothesis: str) -> Inference:
        """Read all of a pair that is too long for the model, rather than truncate it."""
        if len(premise) > len(hypothesis):
            parts = self._infer([(half, hypothesis) for half in _halves(premise)])
            entailment = max(part.entailment for part in parts)
        else:
            parts = self._infer([(premise, half) for half in _halves(hypothesis)])
            entailment = min(part.entailment for part in parts)

        contradiction = max(part.contradiction for part in parts)
        return Inference(entailment, contradiction)

    @torch.inference_mode()
    def _infer_batch(self, pairs: list[tuple[str, str]]) -> list[Inference]:
        label_ids = self._label_ids
        inputs = self._tokenizer(pairs, padding=True, return_tensors="pt")
        logits = self._model(**inputs.to(self._model.device)).logits

        probabilities = logits.float().softmax(dim=-1)
        rows = probabilities[:, label_ids].tolist()
        return [Inference(entailment, contradiction) for entailment, contradiction in rows]


def _halves(text: str) -> tuple[str, str]:
    """Cut a text near its middle, at the end of a sentence where there is one."""
    middle = len(text) // 2
    sentence_end = text.find(". ", middle, middle + middle // 2)
    cut = middle if sentence_end < 0 else sentence_end + 1
    return text[:cut], text[cut:]
