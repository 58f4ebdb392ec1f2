"""Reads a file or a request's body in any known format, holding one record at a time."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from learning.errors import RecordError, UserError
from learning.formats import otlp, parquet, table, workbooks
from learning.formats.column_meanings import AmbiguousColumns, Columns, check_meanings
from learning.formats.dates import DateOrder
from learning.formats.detect import format_of
from learning.formats.entries import Entry, RawRecord, RefusedEntry
from learning.formats.errors import quote_names
from learning.formats.json_records import JsonRecords
from learning.formats.json_stream import split_json
from learning.formats.parts import Json
from learning.formats.row_reader import SAMPLE_ROWS, RowOptions, RowReader
from learning.formats.text import (
    DAMAGE_ERRORS,
    MAX_RECORD,
    TOO_LARGE,
    decompressed,
    encoding_of,
    from_the_start,
    has_stray_bytes,
    open_text,
)
from learning.types.json_values import as_text

# The format and the columns are told from the head, which is this many characters.
_HEAD = 1 << 18
_HEAD_BYTES = 256
_RECORDS_TO_TELL_FORMAT = 5
_MAX_HEADERS_NAMED = 30

_JSON_START = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*[{\[\]])')
_JSON_LINE = re.compile(r'^\{\s*"', re.MULTILINE)


@dataclass(frozen=True)
class ReadOptions:
    """What the sender says about a file. An import job stores these fields by their names."""

    columns: dict[str, str] = field(default_factory=dict)
    """The header of the column that has each meaning, where the user has chosen one."""
    encoding: str = ""
    """The name of the text's encoding. If it is empty, the encoding is detected."""
    label_source: str = "reviewer"
    """Whose verdicts a table holds."""
    only_utf_8: bool = False
    """For a request's body, which is no workbook or Parquet file, and whose JSON is UTF-8."""
    date_order: str = ""
    """A `DateOrder`. If it is empty, the column's own dates settle the order."""
    sheet: str = ""
    """The name of a workbook's sheet. If it is empty, the first that has a table is read."""


class Reader:
    """Iterates once over the entries of a seekable stream, which may be compressed with gzip.

    A stream that cannot be read at all raises a UserError. A bad record is only refused.
    """

    def __init__(self, stream: "io.BufferedReader", options: ReadOptions) -> None:
        self.format = ""
        """The format's name, as people are shown it."""
        self.encoding = "UTF-8"
        """The encoding's name, as people are shown it."""
        self.sheets: list[str] = []
        """The names of a workbook's sheets."""
        self.sheet = ""
        """The name of the sheet that is read."""
        self._options = options
        date_order = DateOrder(options.date_order) if options.date_order else None
        self._row_options = RowOptions(options.columns, options.label_source, date_order)
        self._rows: RowReader | None = None
        self._needs_columns = False

        check_meanings(options.columns)
        try:
            self._entries = self._open(stream)
        except DAMAGE_ERRORS as error:
            raise UserError(f"It is damaged or cut off ({error}).") from error
        if options.sheet and not self.sheets:
            raise UserError("It is not a workbook, so it has no sheet to choose.")

    @property
    def columns(self) -> Columns | None:
        """Return what the columns mean, if the stream is a table or flat JSON."""
        return self._rows.columns if self._rows else None

    def __iter__(self) -> Iterator[Entry]:
        if self._rows and self._needs_columns:
            raise _column_error(self._rows)

        index = -1
        try:
            for entry in self._entries:
                index = entry.index
                yield entry
        except DAMAGE_ERRORS as error:
            yield RefusedEntry(f"The rest is damaged or cut off ({error}).", index=index + 1)

    def _open(self, stream: "io.BufferedReader") -> Iterator[Entry]:
        """Tell the format from the stream's head, and return the entries to come."""
        if not self._options.only_utf_8:
            if stream.peek(_HEAD_BYTES).startswith(workbooks.MAGIC):
                return self._open_workbook(stream)
            if stream.peek(_HEAD_BYTES).startswith(parquet.MAGIC):
                return self._open_parquet(stream)

        # The wrappers are held, because one that is dropped closes the caller's stream.
        self._bytes = decompressed(stream)
        head = self._bytes.peek(_HEAD_BYTES)
        if otlp.is_protobuf(head):
            if self._options.columns:
                raise UserError("It is an OTLP request, which has no columns to choose.")
            self.format = "an OTLP request"
            return _numbered(otlp.read_protobuf_file(self._bytes))

        is_json = _JSON_START.match(head[:_HEAD_BYTES].decode(errors="replace"))
        encoding = "utf-8" if is_json and self._options.only_utf_8 else self._options.encoding
        self._text = open_text(self._bytes, encoding)
        self.encoding = encoding_of(self._text)
        return self._open_text(self._text.read(_HEAD))

    def _open_text(self, head: str) -> Iterator[Entry]:
        if _JSON_START.match(head):
            return self._open_json(head)

        may_be_json = _may_be_broken_json(head)
        header = table.find_header(head, self._options.columns.values())
        if header and (header.known_names > 1 or not may_be_json):
            return self._open_csv(header, head)
        if may_be_json:
            return self._open_json(head)
        raise UserError("It is not JSON, JSON Lines, or CSV with a header row.")

    def _open_json(self, head: str) -> Iterator[Entry]:
        def first_objects(limit: int = SAMPLE_ROWS) -> Iterator[Json]:
            return _objects(islice(split_json(head, read=lambda size: ""), limit))

        def all_objects() -> Iterator[Json]:
            with from_the_start(self._text) as text:
                yield from _objects(split_json("", text.read))

        first_object = next(first_objects(_RECORDS_TO_TELL_FORMAT), {})
        records = JsonRecords(self._row_options, lambda: list(first_objects()), all_objects)
        self._tell_format(records, first_object, "JSON")
        values = split_json(head, self._text.read, is_file=not self._options.only_utf_8)
        return self._json_entries(records, values)

    def _open_parquet(self, stream: "io.BufferedReader") -> Iterator[Entry]:
        def all_rows() -> Iterator[Json]:
            return parquet.read_rows(stream)

        first_object = next(all_rows(), {})
        records = JsonRecords(self._row_options, lambda: _leading_rows(all_rows()), all_rows)
        self._tell_format(records, first_object, "Parquet")
        return self._json_entries(records, ((row, as_text(row)) for row in all_rows()))

    def _tell_format(self, records: JsonRecords, first_object: Json, flat_name: str) -> None:
        """Name the format by the first object, and choose the columns if there are any."""
        is_row = records.is_row(first_object)
        self.format = flat_name if is_row else str(format_of(first_object))
        if first_object and is_row:
            self._rows = records.rows
        if any(self._options.columns.values()) and records.rows.columns.is_request_unmet:
            self._rows = records.rows
            self._needs_columns = True

    def _json_entries(
        self, records: JsonRecords, values: Iterable[tuple[Any, str]]
    ) -> Iterator[Entry]:
        for index, (value, text) in enumerate(values):
            entries: Iterable[Entry]
            if error := self._json_error(value, text):
                raw = RawRecord("json", text.encode(errors="surrogateescape"))
                entries = [RefusedEntry(error, raw)]
            else:
                entries = records.read(value, text)
            for entry in entries:
                entry.index = index
                yield entry

    def _json_error(self, value: Any, text: str) -> str:
        if isinstance(value, RecordError):
            return str(value)
        if len(text) > MAX_RECORD:
            return TOO_LARGE
        return self._decoding_error([text])

    def _decoding_error(self, texts: Iterable[str]) -> str:
        return f"It is not {self.encoding} text." if any(map(has_stray_bytes, texts)) else ""

    def _open_csv(self, header: table.Header, head: str) -> Iterator[Entry]:
        def all_rows() -> Iterator[table.NumberedRow]:
            with from_the_start(self._text) as text:
                yield from table.rows_below(header, text.readline)

        unread_head = io.StringIO(head)

        def readline(limit: int) -> str:
            line = unread_head.readline()
            if line.endswith("\n"):
                return line
            return line + self._text.readline(limit - len(line))

        self.format = "CSV"
        if error := self._decoding_error(header.names):
            raise UserError(error)
        rows_in_head = table.rows_below(header, io.StringIO(head).readline)
        rows = self._choose_columns(header, rows_in_head, all_rows)
        return self._table_entries(rows, table.rows_below(header, readline))

    def _open_workbook(self, stream: "io.BufferedReader") -> Iterator[Entry]:
        self.format = "an Excel workbook"
        sheets = workbooks.read_sheets(stream)
        self.sheets = list(sheets)
        requested_headers = self._options.columns.values()
        self.sheet, header = workbooks.choose_sheet(sheets, self._options.sheet, requested_headers)

        def all_rows() -> Iterator[table.NumberedRow]:
            return table.data_rows(header, enumerate(sheets[self.sheet], start=1))

        rows = self._choose_columns(header, all_rows(), all_rows)
        return self._table_entries(rows, all_rows())

    def _choose_columns(
        self,
        header: table.Header,
        first_rows: Iterable[table.NumberedRow],
        all_rows: Callable[[], Iterable[table.NumberedRow]],
    ) -> RowReader:
        names = table.column_names(header)
        sample = list(_named_rows(names, islice(first_rows, SAMPLE_ROWS)))
        rows = RowReader(names, sample, self._row_options, lambda: _named_rows(names, all_rows()))
        self._rows = rows
        self._needs_columns = bool(rows.columns.problem)
        return rows

    def _table_entries(
        self, rows: RowReader, numbered_rows: Iterable[table.NumberedRow]
    ) -> Iterator[Entry]:
        for index, (line, cells) in enumerate(numbered_rows):
            entry: Entry
            if isinstance(cells, RecordError):
                entry = RefusedEntry(str(cells))
            elif error := self._decoding_error(cells):
                entry = RefusedEntry(error)
            else:
                entry = rows.read(dict(zip(rows.columns.headers, cells, strict=False)))
            entry.index = index
            entry.line = line
            yield entry


def read_bytes(body: bytes, options: ReadOptions) -> Reader:
    """Open a reader on a request's body."""
    return Reader(io.BufferedReader(io.BytesIO(body)), options)


def _column_error(rows: RowReader) -> AmbiguousColumns:
    headers = quote_names(rows.columns.headers, limit=_MAX_HEADERS_NAMED)
    return AmbiguousColumns(rows.with_advice(f"{rows.columns.problem} The columns are: {headers}."))


def _may_be_broken_json(head: str) -> bool:
    """Tell whether text that does not begin as JSON may be JSON whose first record is broken."""
    first_character = head.lstrip()[:1]
    if first_character in ("{", "[", ""):
        return True
    return _JSON_LINE.search(head) is not None


def _objects(records: Iterable[tuple[Any, str]]) -> Iterator[Json]:
    return (value for value, _ in records if isinstance(value, dict))


def _leading_rows(rows: Iterable[Json]) -> list[Json]:
    """Return the first rows, until they are as long as a text's head."""
    sample = []
    size = 0
    for row in islice(rows, SAMPLE_ROWS):
        sample.append(row)
        size += len(as_text(row))
        if size > _HEAD:
            break
    return sample


def _named_rows(names: list[str], rows: Iterable[table.NumberedRow]) -> Iterator[Json]:
    for _, cells in rows:
        if isinstance(cells, list):
            yield dict(zip(names, cells, strict=False))


def _numbered(entries: Iterator[Entry]) -> Iterator[Entry]:
    for index, entry in enumerate(entries):
        entry.index = index
        yield entry
