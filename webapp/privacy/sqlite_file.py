"""Rids SQLite's file of the deleted text that `secure_delete` does not overwrite.

The search index keeps a deleted trace's words until its segments are merged. And a row that SQLite
once moved to another page may have left a piece in the unused part of its earlier page.
"""

from django.db import connection

from webapp.privacy.short_writes import short_write
from webapp.projects.models import Project

_PAGES_PER_WRITE = 200
# A vacuum holds the write lock throughout, which at this size is well under a second.
_MAX_VACUUMED_BYTES = 16 << 20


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


def vacuum_if_small() -> None:
    """Write the whole file anew, unless that would hold up other writers."""
    # SQLite cannot vacuum inside a transaction.
    if connection.vendor != "sqlite" or connection.in_atomic_block:
        return
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        [used_bytes] = cursor.fetchone()
        if used_bytes <= _MAX_VACUUMED_BYTES:
            cursor.execute("VACUUM")
