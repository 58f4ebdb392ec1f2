"""Remembers the terms of the traces that this process added to last.

An appended call stores only the terms that its trace lacks. Splitting the trace's stored terms for
each call would take longer the longer the conversation is. A set is kept under the very text that
it was split from, so it is never out of date: a text that has changed is simply not found.
"""

import sys
import threading
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache

_CACHE_BYTES = 24 << 20
# This is what a term takes in a set, beside its characters.
_BYTES_PER_TERM = 120


@dataclass(frozen=True)
class _TermSet:
    text: str
    terms: set[str]

    @property
    def size(self) -> int:
        """Return about how many bytes it takes. The terms hold the text's characters again."""
        return 2 * sys.getsizeof(self.text) + _BYTES_PER_TERM * len(self.terms)


_sets_by_text = LRUCache[str, _TermSet](_CACHE_BYTES, getsizeof=lambda known: known.size)
_lock = threading.Lock()


def text_to_append(stored_text: str, terms: set[str], first_term: str = "") -> str:
    """Return the terms that the stored text lacks, as text, which is empty if it has them all.

    `first_term` goes before them, if there are any.
    """
    with _lock:
        known = _sets_by_text.pop(stored_text, None)
    known_terms = known.terms if known else set(stored_text.split())

    new_terms = terms - known_terms
    new_text = ""
    if new_terms:
        new_text = " ".join([first_term, *new_terms]).lstrip()
        known_terms |= new_terms
        stored_text = f"{stored_text} {new_text}"

    # The cache refuses a set that is larger than itself.
    with _lock, suppress(ValueError):
        _sets_by_text[stored_text] = _TermSet(stored_text, known_terms)
    return new_text
