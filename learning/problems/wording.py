"""The words of a failure that say what went wrong, and the embedding that is made from them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import regex

from learning.problems.clustering import Vectors

Embed = Callable[[Sequence[str]], Vectors]

_WORD = regex.compile(r"\w+")
# Any note may use these, whatever it is about.
_GRADING_WORDS = """assistant agent bot chatbot model reply replies response answer answered
    customer user chat conversation message criterion mistake error fails failed acceptable
    unacceptable"""
# These are stop words that carry a complaint, as in "too long" and "asked again".
_COMPLAINING_WORDS = "not no too never again already another other much down without"
# This is what is left of "doesn't" and its like, once it is cut at the apostrophe.
_CONTRACTIONS = "doesn didn isn wasn don won hasn haven aren couldn shouldn"
_KEYWORD = regex.compile(r"[\p{L}\p{M}_]{3,24}")


class FailureText(NamedTuple):
    """What is known of a failure. A verdict on a whole conversation has no reply."""

    note: str
    question: str
    reply: str

    @property
    def description(self) -> str:
        return self.note or f"{self.question}\n{self.reply}".strip()


@cache
def _stop_words() -> frozenset[str]:
    # scikit-learn is slow to import, and the web process imports this module as it starts.
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS).union(_GRADING_WORDS.split())


def possible_keywords(text: str) -> set[str]:
    """Return the words that could name a problem. One with digits is mostly a customer's number."""
    words = set(_WORD.findall(text.casefold())) - _stop_words() - set(_CONTRACTIONS.split())
    return set(filter(_KEYWORD.fullmatch, words))


def _gist(note: str, question: str) -> str:
    """Return a note without its stock words, and without those that only repeat the topic."""
    topic = set(_WORD.findall(question.casefold())) - _stop_words()
    left_out = topic | _stop_words().difference(_COMPLAINING_WORDS.split())
    words = _WORD.findall(note.casefold())
    return " ".join(word for word in words if len(word) > 1 and word not in left_out) or note


def failure_vectors(failures: Sequence[FailureText], embed: Embed) -> Vectors:
    """Return a unit vector for each failure, which lies midway between two views of it.

    These are the note and its gist, since whole notes cluster by their topic and their author's
    style. With no note they are the question and the reply, so that neither drowns the other.
    """
    texts = []
    for failure in failures:
        if failure.note:
            texts += [failure.note, _gist(failure.note, failure.question)]
        else:
            texts += [failure.question, failure.reply or failure.question]

    views = embed(texts)
    sums = views[0::2] + views[1::2]
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)
