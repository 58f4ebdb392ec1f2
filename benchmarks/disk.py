"""Measures a database's size on disk, without its write-ahead log, whose size is bounded."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from benchmarks.servers import Tracewheel
from webapp.core.data_folder import DATABASE_FILE


def database_bytes(server: Tracewheel) -> int:
    """Return the size of an installation's database as it stands, with its free pages."""
    if url := server.environment["DATABASE_URL"]:
        return _postgresql_bytes(url)
    return sqlite_bytes(Path(server.environment["TRACEWHEEL_HOME"], DATABASE_FILE))


def sqlite_bytes(file: Path) -> int:
    """Return the size that the file has once its log is written back."""
    with closing(sqlite3.connect(file, timeout=60)) as database:
        [pages] = database.execute("PRAGMA page_count").fetchone()
        [page_size] = database.execute("PRAGMA page_size").fetchone()
    return int(pages * page_size)


def compacted_postgresql_bytes(url: str) -> int:
    """Return the size without the old versions of rows, whose room autovacuum would reuse."""
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("VACUUM FULL")
    return _postgresql_bytes(url)


def _postgresql_bytes(url: str) -> int:
    with psycopg.connect(url) as database:
        [(size,)] = database.execute("SELECT pg_database_size(current_database())")
    return int(size)
