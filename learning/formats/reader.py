"""Reads a file or a request's body in any known format, holding one record at a time."""

import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from learning.errors import RecordError, UserError
from learning.formats import otlp, table
from learning.formats.column_meanings import AmbiguousColumns, Columns, choose_columns
from learning.formats.detect import format_of, read_json
from learning.formats.entries import Entry, RawRecord, RefusedEntry, TraceEntry
from learning.formats.errors import quote_names, reading
from learning.formats.json_stream import split_json
from learning.formats.parts import Json
from learning.formats.rows import read_row
from learning.formats.text import as_windows_1252, decompressed, has_stray_bytes, open_text
from learning.types.json_values import parse_json

# The format and the columns are told from the head, which is this many characters.
_HEAD = 1 << 18
_PROTOBUF_HEAD_BYTES = 16
_RECORDS_TO_TELL_FORMAT = 5
_RECORDS_TO_CHOOSE_COLUMNS = 200
_MAX_FLAT_FIELDS = 300
_MAX_HEADERS_NAMED = 30

_DAMAGE_ERRORS = (OSError, EOFError, zlib.error, UnicodeError)
_JSON_START = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*[{\[\]])')
_JSON_LINE = re.compile(r'^\{\s*"', re.MULTILINE)


@dataclass(frozen=True)
class ReadOptions:
    """What the sender says about a file. An import job stores these fields by their names."""

    columns: dict[str, str] = field(default_factory=dict)
    """The header of the column that has each meaning, where the user has chosen one."""
    encoding: str = ""
    """The name of the text's encoding. If it is empty, the encoding is guessed."""
    label_source: str = "reviewer"
    """Whose verdicts a table holds."""
    only_utf_8: bool = False
    """For JSON that a program sent, in which a stray byte is damage and not another encoding."""


class Reader:
    """Iterates once over the entries of a stream, which may be compressed with gzip.

    A stream that cannot be read at all raises a UserError. A bad record is only refused.
    """

    def __init__(self, stream: "io.BufferedReader", options: ReadOptions) -> None:
        self.format = ""
        """The format's name, as people are shown it."""
        self.columns: Columns | None = None
        """What the columns mean, if the stream is a table or flat JSON."""
        self.guessed_encoding = False
        """Whether some text so far was not UTF-8, and was read as Windows-1252."""
        self._options = options
        self._sample: list[Json] = []
        try:
            # The wrappers are held, because one that is dropped closes the caller's stream.
            self._bytes = decompressed(stream)
            self._entries = self._open(self._bytes)
        except _DAMAGE_ERRORS as error:
            raise UserError(f"It is damaged or cut off ({error}).") from error

    def __iter__(self) -> Iterator[Entry]:
        columns = self.columns
        if columns and columns.problem and self.format == "CSV":
            headers = quote_names(columns.headers, limit=_MAX_HEADERS_NAMED)
            raise AmbiguousColumns(f"{columns.problem} The columns are: {headers}.")

        index = -1
        try:
            for entry in self._entries:
                index = entry.index
                yield entry
        except _DAMAGE_ERRORS as error:
            yield RefusedEntry(f"The rest is damaged or cut off ({error}).", index=index + 1)

    def _open(self, stream: "io.BufferedReader") -> Iterator[Entry]:
        """Tell the format from the stream's head, and return the entries to come."""
        if otlp.is_protobuf(stream.peek(_PROTOBUF_HEAD_BYTES)):
            self.format = "an OTLP request"
            return _numbered(otlp.read_protobuf_file(stream))

        self._text = open_text(stream, self._options.encoding)
        head = self._text.read(_HEAD)
        if _JSON_START.match(head):
            return self._open_json(head)

        may_be_json = _may_be_broken_json(head)
        header = table.find_header(head, self._options.columns.values())
        if header and (header.known_names > 1 or not may_be_json):
            return self._open_table(header, head)
        if may_be_json:
            return self._open_json(head)
        raise UserError("It is not JSON, JSON Lines, or CSV with a header row.")

    def _open_json(self, head: str) -> Iterator[Entry]:
        """Name the format by the first object. For flat JSON, choose the columns by a sample."""
        first_object = next(_objects_in(head, _RECORDS_TO_TELL_FORMAT), {})
        self.format = format_of(first_object) or "JSON"
        if self.format == "JSON" and first_object:
            self._sample = list(_objects_in(head, _RECORDS_TO_CHOOSE_COLUMNS))
            self._update_columns(name for record in self._sample for name in record)
        return self._json_entries(head)

    def _json_entries(self, head: str) -> Iterator[Entry]:
        records = split_json(head, self._text.read)
        for index, (value, text) in enumerate(records):
            for entry in self._read_json(value, text):
                entry.index = index
                yield entry

    def _read_json(self, value: Any, text: str) -> Iterator[Entry]:
        """Read one record, given both parsed and as text."""
        try:
            if isinstance(value, RecordError):
                raise value
            if has_stray_bytes(text):
                if self._options.only_utf_8:
                    raise RecordError("It is not UTF-8 text.")
                text = self._decode_stray_bytes(text)
                value = parse_json(text)
        except RecordError as error:
            raw = RawRecord("json", text.encode(errors="surrogateescape"))
            yield RefusedEntry(str(error), raw)
            return

        if isinstance(value, dict) and not format_of(value):
            yield from self._read_flat_json(value, text)
        else:
            yield from read_json(value, text, self._options.label_source)

    def _read_flat_json(self, record: Json, text: str) -> Iterator[Entry]:
        """Read an object of no known format as a row, whose columns are its fields."""
        if not self._sample:
            self._sample = [record]
        columns = self._update_columns(record)

        if not columns.problem:
            yield self._read_row(record)
        elif "input" in columns.chosen or "output" in columns.chosen:
            advice = "Choose the columns, in the upload's preview or with --column."
            raw = RawRecord("json", text.encode())
            yield RefusedEntry(f"{columns.problem} {advice}", raw)
        else:
            # It is not a row at all, and this says what else it lacks.
            yield from read_json(record, text)

    def _update_columns(self, fields: Iterable[str]) -> Columns:
        """Choose the columns again if a field is new. In flat JSON, one may first occur late."""
        known_fields = self.columns.headers if self.columns else []
        new_fields = [name for name in dict.fromkeys(fields) if name not in known_fields]
        has_room = len(known_fields) < _MAX_FLAT_FIELDS
        if self.columns is None or (new_fields and has_room):
            headers = known_fields + new_fields
            self.columns = choose_columns(headers, self._sample, self._options.columns)
        return self.columns

    def _open_table(self, header: table.Header, head: str) -> Iterator[Entry]:
        """Choose the columns by the header and the first rows."""
        self.format = "CSV"
        try:
            names = [self._decode_stray_bytes(name) for name in table.column_names(header)]
        except RecordError as error:
            raise UserError(str(error)) from error

        sample = []
        rows_in_head = table.rows_below(header, io.StringIO(head).readline)
        for _, cells in islice(rows_in_head, _RECORDS_TO_CHOOSE_COLUMNS):
            if isinstance(cells, list):
                sample.append(dict(zip(names, cells, strict=False)))
        self.columns = choose_columns(names, sample, self._options.columns)
        return self._table_entries(header, names, head)

    def _table_entries(self, header: table.Header, names: list[str], head: str) -> Iterator[Entry]:
        """Read all the rows, from the head and then from the rest of the stream."""
        unread_head = io.StringIO(head)

        def readline(limit: int) -> str:
            line = unread_head.readline()
            if line.endswith("\n"):
                return line
            return line + self._text.readline(limit - len(line))

        rows = table.rows_below(header, readline)
        for index, (line, cells) in enumerate(rows):
            entry = self._read_cells(names, cells)
            entry.index = index
            entry.line = line
            yield entry

    def _read_cells(self, names: list[str], cells: list[str] | RecordError) -> Entry:
        """Read one row of CSV, or refuse it if it could not be split into cells."""
        if isinstance(cells, RecordError):
            return RefusedEntry(str(cells))
        try:
            row = {
                name: self._decode_stray_bytes(cell)
                for name, cell in zip(names, cells, strict=False)
            }
        except RecordError as error:
            return RefusedEntry(str(error))
        return self._read_row(row)

    def _read_row(self, row: Json) -> Entry:
        """Read a row of CSV or a flat JSON object. Either is kept as JSON for its original."""
        assert self.columns
        raw = RawRecord("json", json.dumps(row).encode())
        try:
            with reading("a row of a table"):
                record = read_row(row, self.columns, self._options.label_source)
        except RecordError as error:
            return RefusedEntry(str(error), raw)
        return TraceEntry(record, raw)

    def _decode_stray_bytes(self, text: str) -> str:
        """Read text that did not decode as Windows-1252, unless the user named an encoding."""
        if not has_stray_bytes(text):
            return text
        if self._options.encoding:
            raise RecordError(f"It is not {self._options.encoding} text.")
        text = as_windows_1252(text)
        self.guessed_encoding = True
        return text


def read_bytes(body: bytes, options: ReadOptions) -> Reader:
    """Open a reader on a request's body."""
    return Reader(io.BufferedReader(io.BytesIO(body)), options)


def _may_be_broken_json(head: str) -> bool:
    """Tell whether text that does not begin as JSON may be JSON whose first record is broken."""
    first_character = head.lstrip()[:1]
    if first_character in ("{", "[", ""):
        return True
    return _JSON_LINE.search(head) is not None


def _objects_in(head: str, limit: int) -> Iterator[Json]:
    """Yield the objects among the head's first `limit` records."""
    records = split_json(head, read=lambda size: "")
    for value, _ in islice(records, limit):
        if isinstance(value, dict):
            yield value


def _numbered(entries: Iterator[Entry]) -> Iterator[Entry]:
    for index, entry in enumerate(entries):
        entry.index = index
        yield entry
