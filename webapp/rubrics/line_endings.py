"""Keeps a term's text as it was stored, where only its passage through a form would change it.

Changed text is another term: it loses its calibration, and no longer matches what was trained on.
"""

from collections.abc import Sequence
from typing import Any

from django.utils.text import normalize_newlines

from learning.rewards.terms import Term

_TEXT_FIELDS = ("criterion", "pattern")
LIST_FIELDS = ("choices", "options")


def lines_of(text: str) -> list[str]:
    """Return the items of a list that was typed one a line."""
    lines = normalize_newlines(text).split("\n")
    return [line.strip() for line in lines if line.strip()]


def _as_submitted(stored: str | list[str]) -> str | list[str]:
    if isinstance(stored, list):
        return lines_of("\n".join(stored))
    return normalize_newlines(stored)


def with_stored_text(term: Term, stored_terms: Sequence[dict[str, Any]]) -> Term:
    """Return the submitted term, with the stored spelling of each text that was not edited."""
    unedited = {}
    for stored in stored_terms:
        if stored["name"] != term.name:
            continue
        for name in (*_TEXT_FIELDS, *LIST_FIELDS):
            if stored.get(name) and _as_submitted(stored[name]) == getattr(term, name, None):
                unedited[name] = stored[name]
    return term.model_copy(update=unedited)
