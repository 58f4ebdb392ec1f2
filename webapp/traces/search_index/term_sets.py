"""Remembers the terms of the traces that this process added to last.

An appended call stores only the terms that its trace lacks. Splitting the trace's stored terms for
each call would take longer the longer the conversation is. A set is kept under the very text that
it was split from, so it is never out of date: a text that has changed is simply not found.
"""

import threading
from contextlib import suppress

from cachetools import LRUCache

# A term in a set takes about 120 bytes.
_MAX_TERMS = 200_000

_sets_by_text = LRUCache[str, set[str]](_MAX_TERMS, getsizeof=len)
_lock = threading.Lock()


def text_to_append(stored_text: str, terms: set[str], first_term: str = "") -> str:
    """Return the terms that the stored text lacks, as text, which is empty if it has them all.

    `first_term` goes before them, if there are any.
    """
    with _lock:
        known_terms = _sets_by_text.pop(stored_text, None)
    if known_terms is None:
        known_terms = set(stored_text.split())

    new_terms = terms - known_terms
    new_text = ""
    if new_terms:
        new_text = " ".join([first_term, *new_terms]).lstrip()
        known_terms |= new_terms
        stored_text = f"{stored_text} {new_text}"

    # The cache refuses a set that is larger than itself.
    with _lock, suppress(ValueError):
        _sets_by_text[stored_text] = known_terms
    return new_text
