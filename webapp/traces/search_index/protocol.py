"""What a search index offers. Traces are named by their primary keys."""

from collections.abc import Collection
from typing import Protocol

Terms = list[list[str]]
"""A trace must have one term from each of these lists. No term holds ASCII punctuation."""


class SearchIndex(Protocol):
    def replace(self, project_pk: int, terms: dict[int, str]) -> None:
        """Replace traces' terms. `terms` gives each trace's, with spaces between them."""

    def add(self, project_pk: int, terms: dict[int, str]) -> None:
        """Add terms to traces that have some already."""

    def delete(self, trace_pks: Collection[int]) -> None:
        """Remove traces from the index."""

    def search(
        self, project_pk: int, terms: Terms, *, low: int, high: int, limit: int, descending: bool
    ) -> list[int]:
        """Return the first `limit` traces from `low` to `high` that have these terms."""

    def filter(self, terms: Terms, trace_pks: Collection[int]) -> list[int]:
        """Return those of the traces that have these terms, in any order."""
