"""The database backend: Django's own, but for how it reads a large result."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any

import zstandard
from django.db import OperationalError, transaction
from django.db.backends.postgresql import base
from psycopg.pq import TransactionStatus

_BYTES_IN_MEMORY = 4 << 20
_Rows = list[tuple[Any, ...]]


class DatabaseWrapper(base.DatabaseWrapper):
    def chunked_cursor(self) -> Any:
        """Return the cursor behind `QuerySet.iterator`.

        Outside a transaction, Django would leave the result in the session, as a cursor WITH HOLD.
        """
        self.ensure_connection()
        if self.in_atomic_block or not is_between_transactions(self):
            return super().chunked_cursor()
        return _BufferedCursor(self.alias, super().chunked_cursor)


def is_between_transactions(database: Any) -> bool:
    """Say whether the server has no transaction open. `atomic` begins one only when it is used."""
    return bool(database.connection.info.transaction_status == TransactionStatus.IDLE)


class _BufferedCursor:
    """Copies a result to a nameless file in one transaction, and gives it out a chunk at a time.

    So memory stays bounded, the rows are of one moment, and the reader is free to commit its own
    writes between two of them.
    """

    def __init__(self, alias: str, open_cursor: Callable[[], Any]) -> None:
        self._alias = alias
        self._open_cursor = open_cursor
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._chunks: Iterator[_Rows] | None = None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        # The query waits for the first fetch, which says how many rows may be in memory.
        self._sql = sql
        self._parameters = parameters

    def fetchmany(self, size: int) -> _Rows:
        if self._chunks is None:
            self._chunks = self._read(self._copy_result(size))
        return next(self._chunks, [])

    def close(self) -> None:
        self._file.close()

    def _copy_result(self, size: int) -> list[int]:
        """Write the result to the file, and return each chunk's length there."""
        compressor = zstandard.ZstdCompressor(level=1)
        lengths = []
        try:
            with transaction.atomic(self._alias), self._open_cursor() as cursor:
                cursor.execute(self._sql, self._parameters)
                for rows in iter(partial(cursor.fetchmany, size), []):
                    lengths.append(self._file.write(compressor.compress(pickle.dumps(rows))))
            self._file.seek(0)
        except OSError as error:
            # As when the database's own disk is full, a job is then sent again later.
            raise OperationalError(
                f"A large result cannot be kept in the temporary folder ({error.strerror}): free "
                "some space, or set TMPDIR."
            ) from error
        return lengths

    def _read(self, lengths: list[int]) -> Iterator[_Rows]:
        for length in lengths:
            yield pickle.loads(zstandard.decompress(self._file.read(length)))
