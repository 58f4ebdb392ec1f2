"""The constraints that requests ask for: one of several replies, or a grammar."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from learning.errors import UserError
from learning.models.codec import Codec
from learning.sampling.masks import Mask

_MAX_CAUSE_LENGTH = 300


class UnenforceableError(UserError):
    """The request's schema or tool choice cannot be enforced on this model."""


@dataclass(frozen=True, eq=False)
class OneOf:
    """The reply is one of these token sequences.

    It is also its own state, which holds what remains of each sequence that still matches.
    """

    replies: Sequence[tuple[int, ...]]

    def start(self) -> "OneOf":
        return self

    def allowed(self) -> Mask:
        tokens = [reply[0] for reply in self.replies if reply]
        mask = np.zeros(max(tokens) + 1, dtype=bool)
        mask[tokens] = True
        return mask

    def after(self, token: int) -> "OneOf":
        return OneOf([reply[1:] for reply in self.replies if reply[:1] == (token,)])


@dataclass(frozen=True)
class Grammar:
    """The reply follows a grammar in llguidance's Lark syntax, and then has a stop token."""

    lark: str
    codec: Codec = field(repr=False)
    stop_tokens: frozenset[int]

    def start(self) -> "_GrammarState":
        """Return the first state. Raise `UnenforceableError` if the grammar does not compile."""
        return _GrammarState(_compile(self).deep_copy())


@dataclass(frozen=True)
class _GrammarState:
    matcher: LLMatcher

    def allowed(self) -> Mask:
        # A matcher that has failed allows only a stop token, which ends the reply.
        bits = np.frombuffer(self.matcher.compute_bitmask(), dtype=np.uint8)
        return np.unpackbits(bits, bitorder="little").view(np.bool_)

    def after(self, token: int) -> "_GrammarState":
        matcher = self.matcher.deep_copy()
        matcher.consume_token(token)
        return _GrammarState(matcher)


@lru_cache(maxsize=4)
def grammar_tokenizer(codec: Codec, stop_tokens: frozenset[int]) -> LLTokenizer | None:
    """Return the vocabulary as llguidance needs it, if each token has bytes of its own."""
    try:
        tokenizer_json = codec.tokenizer.backend_tokenizer.to_str()
        return LLTokenizer(tokenizer_json, eos_token=sorted(stop_tokens))
    except (AttributeError, ValueError):
        return None


@lru_cache(maxsize=64)
def _compile(grammar: Grammar) -> LLMatcher:
    tokenizer = grammar_tokenizer(grammar.codec, grammar.stop_tokens)
    if tokenizer is None:
        raise UnenforceableError("This model's tokenizer cannot follow a grammar.")

    definition = LLMatcher.grammar_from_lark(grammar.lark)
    matcher = LLMatcher(tokenizer, definition, log_level=0)
    if matcher.is_error():
        cause = matcher.get_error().strip().splitlines()[0]
        raise UnenforceableError(f"The schema cannot be enforced: {cause[:_MAX_CAUSE_LENGTH]}")
    return matcher
