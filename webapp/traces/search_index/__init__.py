"""The inverted index in which traces are found by their terms. Each database has its own kind."""

from django.db import connection

from webapp.traces.search_index.postgresql import GinIndex
from webapp.traces.search_index.protocol import SearchIndex, Terms
from webapp.traces.search_index.sqlite import Fts5Index

__all__ = ["Terms", "search_index"]


def search_index() -> SearchIndex:
    """Return the index of the database in use."""
    if connection.vendor == "sqlite":
        return Fts5Index()
    return GinIndex()
