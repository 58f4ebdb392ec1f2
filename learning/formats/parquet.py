"""Reads the rows of a Parquet file as JSON objects, a few at a time."""

import math
from collections.abc import Iterator
from typing import Any, BinaryIO

from learning.errors import UserError
from learning.formats.parts import Json

MAGIC = b"PAR1"
MAX_ROW_GROUP_BYTES = 1 << 30
"""How far a row group, which is the unit of a Parquet file's compression, may expand."""

_ROWS_AT_ONCE = 16
_PANDAS_INDEX = "__index_level_"


def read_rows(stream: BinaryIO) -> Iterator[Json]:
    """Yield each row. Several readings may share one stream, since each read seeks first."""
    # It is slow to import, and most processes never read Parquet.
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream)
        for number in range(file.num_row_groups):
            if file.metadata.row_group(number).total_byte_size > MAX_ROW_GROUP_BYTES:
                limit = MAX_ROW_GROUP_BYTES >> 30
                raise UserError(f"A row group unpacks to more than {limit} GB: write smaller ones.")

        names = [name for name in file.schema_arrow.names if not name.startswith(_PANDAS_INDEX)]
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                yield _as_json(row)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise UserError(f"This Parquet file is damaged or cut off ({error}).") from error


def _as_json(value: Any) -> Any:
    """Convert a value. Parquet gives every object every field, so the null ones are left out."""
    match value:
        case dict():
            fields = {str(name): _as_json(item) for name, item in value.items()}
            return {name: item for name, item in fields.items() if item is not None}
        case list():
            return [_as_json(item) for item in value]
        case bytes():
            return value.decode(errors="surrogateescape")
        case float() if math.isnan(value):
            return None
        case None | str() | int() | float():
            return value
    return str(value)
