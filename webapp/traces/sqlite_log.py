"""Empties SQLite's write-ahead log, which keeps earlier versions of pages, with erased text."""

import time

from django.db import connection

from webapp.traces.database import lock_timeout

_CHECKPOINT_TRIES = 30
_SECONDS_BETWEEN_TRIES = 0.1


def empty_log() -> bool:
    """Move the write-ahead log into the database and empty it. Say whether readers allowed it."""
    # Inside a transaction, the deletions have not reached the log yet.
    if connection.vendor != "sqlite" or connection.in_atomic_block:
        return True
    # Emptying it blocks writers, so it never waits for a reader, and the copying is done first.
    with lock_timeout(0), connection.cursor() as cursor:
        for _ in range(_CHECKPOINT_TRIES):
            cursor.execute("PRAGMA wal_checkpoint(PASSIVE)")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            is_blocked, _, _ = cursor.fetchone()
            if not is_blocked:
                return True
            time.sleep(_SECONDS_BETWEEN_TRIES)
    return False
