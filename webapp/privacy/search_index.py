"""Rids SQLite's search index of deleted traces' words, which stay until segments are merged."""

from django.db import connection

from webapp.privacy.short_writes import short_write
from webapp.projects.models import Project

_PAGES_PER_WRITE = 200


def merge_search_index(project: Project) -> None:
    """Merge the whole index into one segment, a few pages at a time."""
    if connection.vendor != "sqlite":
        return
    # A negative number starts a merge of all segments, and a positive one only goes on with it.
    _merge_pages(project, -_PAGES_PER_WRITE)
    while _merge_pages(project, _PAGES_PER_WRITE) >= _PAGES_PER_WRITE:
        pass


def _merge_pages(project: Project, pages: int) -> int:
    """Merge up to this many pages, and return the number of the index's rows that changed."""
    with short_write(project), connection.cursor() as cursor:
        changes_before: int = connection.connection.total_changes
        cursor.execute(
            "INSERT INTO traces_search (traces_search, rank) VALUES ('merge', %s)", [pages]
        )
        changes_after: int = connection.connection.total_changes
    return changes_after - changes_before
