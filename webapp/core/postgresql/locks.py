"""A lock and a lock timeout that last over several transactions, with no state in a session."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from django.db import connection, transaction
from psycopg.pq import TransactionStatus

from webapp.core.postgresql.base import is_between_transactions

_SECONDS_BETWEEN_TRIES = 0.1


@contextmanager
def long_lock(key: int) -> Iterator[None]:
    """Hold an advisory lock, in a transaction that stays open on a connection of its own."""
    with connection.wrap_database_errors:
        holder = psycopg.connect(**connection.get_connection_params())
    with closing(holder):
        with connection.wrap_database_errors:
            _acquire(holder, key)
        yield
        # PgBouncer would close a server's connection that is left in a transaction.
        with connection.wrap_database_errors:
            holder.rollback()


def _acquire(holder: psycopg.Connection[Any], key: int) -> None:
    # Waiters that blocked could take all of a pool's connections, and leave the holder none.
    while holder.execute("SELECT pg_try_advisory_xact_lock(%s)", [key]).fetchone() != (True,):
        holder.rollback()
        time.sleep(_SECONDS_BETWEEN_TRIES)
    holder.execute("SET LOCAL idle_in_transaction_session_timeout = 0")


@contextmanager
def local_lock_timeout(milliseconds: int) -> Iterator[None]:
    """Limit how long a statement waits for a lock, in each transaction of this block."""

    def set_timeout(value: int | str) -> None:
        with connection.wrap_database_errors:
            connection.connection.execute(f"SET LOCAL lock_timeout TO {value}")

    def execute_with_timeout(execute: Callable[..., Any], *statement: Any) -> Any:
        if not is_between_transactions(connection):
            return execute(*statement)
        # A statement that comes alone needs a transaction to share with the setting.
        with transaction.atomic(savepoint=False):
            set_timeout(milliseconds)
            return execute(*statement)

    if connection.in_atomic_block:
        set_timeout(milliseconds)
    try:
        with connection.execute_wrapper(execute_with_timeout):
            yield
    finally:
        if connection.in_atomic_block and _can_go_on():
            set_timeout("DEFAULT")


def _can_go_on() -> bool:
    session = connection.connection
    return session is not None and session.info.transaction_status == TransactionStatus.INTRANS
