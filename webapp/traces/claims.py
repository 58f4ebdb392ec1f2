"""Lets several writers work on one project at once, while each touches other conversations.

A writer claims a name, such as a call's id, before it reads or changes what that name stands for.
The claim lasts until its transaction ends, and a second writer that needs the name waits. This is
two-phase locking, so the result is as if the writers had taken turns.

On PostgreSQL, a claim is an uncommitted row in a table with a unique index. Advisory locks would
do the same, but a few large batches could fill the server's lock table. SQLite has one writer at a
time, and so does a project under `Project.lock`. There, claiming does nothing.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import TypeVar

from django.db import OperationalError, connection, transaction
from psycopg.errors import DeadlockDetected

from webapp.projects.models import Project

logger = logging.getLogger(__name__)

_RETRIES_AFTER_DEADLOCK = 3
_T = TypeVar("_T")


@dataclass
class _Writer:
    project_pk: int
    keys: set[int] = field(default_factory=set)
    """The hashes of the names that it holds."""


_current_writer = ContextVar[_Writer | None]("current_writer", default=None)


def write_with_claims(project: Project, write: Callable[[], _T]) -> _T:
    """Call `write` in a transaction that may run beside the project's other such writers.

    `write` must not call `Project.lock`, and must be safe to call again. It is, after a deadlock.
    """
    if connection.vendor != "postgresql":
        with transaction.atomic():
            return write()

    for _ in range(_RETRIES_AFTER_DEADLOCK):
        try:
            return _attempt(project, write)
        except OperationalError as error:
            if not isinstance(error.__cause__, DeadlockDetected):
                raise
            logger.info("Two writers each needed what the other held, so one begins again")
    return _attempt(project, write)


def _attempt(project: Project, write: Callable[[], _T]) -> _T:
    writer = _Writer(project.pk)
    token = _current_writer.set(writer)
    try:
        with transaction.atomic():
            project.lock_shared()
            result = write()
            # Others still wait for a deleted row, until the transaction that inserted it ends.
            _execute("DELETE FROM traces_claim WHERE key = ANY(%s::bigint[])", writer.keys)
            return result
    finally:
        _current_writer.reset(token)


def claim(names: Iterable[str]) -> None:
    """Wait until no other writer holds any of these names, and take them.

    Names that are claimed in one call cannot deadlock, so a writer begins with all that it knows.
    `names` is not read where claiming does nothing.
    """
    writer = _current_writer.get()
    if writer is None:
        return
    new_keys = {_key_of(writer.project_pk, name) for name in names} - writer.keys
    _execute("INSERT INTO traces_claim SELECT unnest(%s::bigint[])", new_keys)
    writer.keys |= new_keys


def claim_traces(pks: Iterable[int]) -> None:
    """Claim stored traces, with their calls, labels, scores and originals."""
    claim(f"trace {pk}" for pk in pks)


@contextmanager
def savepoint() -> Iterator[None]:
    """Undo the block's changes if it raises. That also gives up the claims that it made."""
    writer = _current_writer.get()
    keys_before = set(writer.keys) if writer else set()
    try:
        with transaction.atomic():
            yield
    except Exception:
        if writer:
            writer.keys = keys_before
        raise


def _key_of(project_pk: int, name: str) -> int:
    hashed = blake2b(f"{project_pk} {name}".encode(), digest_size=8).digest()
    return int.from_bytes(hashed, signed=True)


def _execute(sql: str, keys: set[int]) -> None:
    """Run a statement on the keys, which all writers take in the same order."""
    if keys:
        array = "{" + ",".join(map(str, sorted(keys))) + "}"
        with connection.cursor() as cursor:
            cursor.execute(sql, [array])
