"""Lets several writers work on one project at once, while each touches other conversations.

A writer claims a name, such as a call's id, before it reads or changes what that name stands for.
The claim lasts until its transaction ends, and a second writer that needs the name waits. This is
two-phase locking, so the result is as if the writers had taken turns.

On PostgreSQL, a claim is an uncommitted row in a table with a unique index. Advisory locks would
do the same, but a few large batches could fill the server's lock table. SQLite has one writer at a
time, and so does a project under `Project.lock`. There, claiming does nothing.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import TypeVar

from django.db import OperationalError, connection, transaction

from webapp.projects.models import Project

_IMPATIENT_ATTEMPTS = 5
_CLAIM = "INSERT INTO traces_claim SELECT unnest(%s::bigint[])"
# This function does the same, but gives up after 50 ms.
_CLAIM_SOON = "SELECT traces_claim_soon(%s::bigint[])"
_RELEASE = "DELETE FROM traces_claim WHERE key = ANY(%s::bigint[])"
# PostgreSQL's code for it, since importing psycopg would slow each start on SQLite.
_LOCK_NOT_AVAILABLE = "55P03"
_T = TypeVar("_T")


class _NameInUse(OperationalError):
    """Another writer holds a name, and may itself be waiting for one of this writer's."""


@dataclass
class _Writer:
    project_pk: int
    wanted: set[int] = field(default_factory=set)
    """The keys of all the names that it has asked for, in any attempt."""
    held: set[int] = field(default_factory=set)
    is_patient: bool = False
    """Whether it waits for a name even while it holds others."""


_current_writer = ContextVar[_Writer | None]("current_writer", default=None)


def write_with_claims(project: Project, write: Callable[[], _T]) -> _T:
    """Call `write` in a transaction that may run beside the project's other such writers.

    `write` must not call `Project.lock`, and may be undone and called again.
    """
    if connection.vendor != "postgresql":
        with transaction.atomic():
            return write()

    writer = _Writer(project.pk)
    for _ in range(_IMPATIENT_ATTEMPTS):
        with suppress(_NameInUse):
            return _attempt(project, writer, write)
    writer.is_patient = True
    return _attempt(project, writer, write)


def _attempt(project: Project, writer: _Writer, write: Callable[[], _T]) -> _T:
    writer.held = set()
    token = _current_writer.set(writer)
    try:
        with transaction.atomic():
            project.lock_shared()
            result = write()
            # Others still wait for a deleted row, until the transaction that inserted it ends.
            _execute(_RELEASE, writer.held)
            return result
    finally:
        _current_writer.reset(token)


def claim(names: Iterable[str]) -> None:
    """Take these names. They are not read where claiming does nothing.

    All writers take their first names in the same order, so they can wait for those without a
    deadlock. If a later name is in use, the writer begins again, with it among the first.
    """
    writer = _current_writer.get()
    if writer is None:
        return
    writer.wanted.update(_key_of(writer.project_pk, name) for name in names)
    new_keys = writer.wanted - writer.held

    if writer.is_patient or not writer.held:
        _execute(_CLAIM, new_keys)
    else:
        try:
            _execute(_CLAIM_SOON, new_keys)
        except OperationalError as error:
            if getattr(error.__cause__, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
                raise _NameInUse from error
            raise
    writer.held |= new_keys


def claim_traces(pks: Iterable[int]) -> None:
    """Claim stored traces, with their calls, labels, scores and originals."""
    claim(f"trace {pk}" for pk in pks)


@contextmanager
def savepoint() -> Iterator[None]:
    """Undo the block's changes if it raises. That also gives up the claims that it made."""
    writer = _current_writer.get()
    held_before = set(writer.held) if writer else set()
    try:
        with transaction.atomic():
            yield
    except Exception:
        if writer:
            writer.held = held_before
        raise


def _key_of(project_pk: int, name: str) -> int:
    hashed = blake2b(f"{project_pk} {name}".encode(), digest_size=8).digest()
    return int.from_bytes(hashed, signed=True)


def _execute(sql: str, keys: set[int]) -> None:
    """Run a statement on the keys, in ascending order, unless there are none."""
    if keys:
        array = "{" + ",".join(map(str, sorted(keys))) + "}"
        with connection.cursor() as cursor:
            cursor.execute(sql, [array])
