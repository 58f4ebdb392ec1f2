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
from learning.formats.columns import AmbiguousColumns, Columns, choose_columns, read_row
from learning.formats.detect import format_of, read_json
from learning.formats.entries import Entry, Found, Raw, Refused
from learning.formats.errors import reading
from learning.formats.json_stream import split_json
from learning.formats.text import as_windows_1252, has_stray_bytes, open_text, unpacked
from learning.types.json_values import parse_json

_HEAD = 1 << 18
_SAMPLE = 200
_MOST_FIELDS = 300
_DAMAGED = (OSError, EOFError, zlib.error, UnicodeError)
_JSON = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*[{\[\]])')
_JSON_LINE = re.compile(r'^\{\s*"', re.MULTILINE)


@dataclass(frozen=True)
class ReadOptions:
    columns: dict[str, str] = field(default_factory=dict)
    encoding: str = ""
    label_source: str = "reviewer"
    """Whose verdicts a table holds."""
    only_utf_8: bool = False
    """For JSON that a program sent, in which a stray byte is damage and not another encoding."""


class Reader:
    def __init__(self, stream: "io.BufferedReader", options: ReadOptions) -> None:
        self.format = ""
        self.columns: Columns | None = None
        self.guessed_encoding = False
        self._options = options
        self._sample = list[dict[str, Any]]()
        try:
            # Held here, because a wrapper that is dropped closes the caller's stream.
            self._bytes = unpacked(stream)
            self._entries = self._open(self._bytes)
        except _DAMAGED as error:
            raise UserError(f"It is damaged or cut off ({error}).") from error

    def __iter__(self) -> Iterator[Entry]:
        if self.columns and self.columns.doubt and self.format == "CSV":
            headers = ", ".join(header[:40] for header in self.columns.headers[:30])
            raise AmbiguousColumns(f"{self.columns.doubt} The columns are: {headers}.")
        index = -1
        try:
            for entry in self._entries:
                index = entry.index
                yield entry
        except _DAMAGED as error:
            yield Refused(f"The rest is damaged or cut off ({error}).", index=index + 1)

    def _open(self, stream: "io.BufferedReader") -> Iterator[Entry]:
        if otlp.is_protobuf(stream.peek(16)):
            self.format = "an OTLP request"
            return _numbered(otlp.read_protobuf_file(stream))
        text = self._text = open_text(stream, self._options.encoding)
        head = text.read(_HEAD)
        if not _JSON.match(head):
            header = table.find_header(head, self._options.columns.values())
            looks_like_json = head.lstrip()[:1] in ("{", "[", "") or _JSON_LINE.search(head)
            if header and (header.recognised > 1 or not looks_like_json):
                return self._open_table(header, head, text)
            if not looks_like_json:
                raise UserError("It is not JSON, JSON Lines, or CSV with a header row.")
        return self._open_json(head, text)

    def _open_json(self, head: str, text: io.TextIOWrapper) -> Iterator[Entry]:
        early = islice(split_json(head, lambda _: ""), 5)
        opening = next((it for it, _ in early if isinstance(it, dict)), {})
        self.format = format_of(opening) or "JSON"
        if self.format == "JSON" and opening:
            records = islice(split_json(head, lambda _: ""), _SAMPLE)
            self._sample = [record for record, _ in records if isinstance(record, dict)]
            self._note_fields(header for record in self._sample for header in record)
        return (
            _placed(entry, index)
            for index, (value, source) in enumerate(split_json(head, text.read))
            for entry in self._read_json(value, source)
        )

    def _read_json(self, value: Any, source: str) -> Iterator[Entry]:
        try:
            if isinstance(value, RecordError):
                raise value
            if has_stray_bytes(source):
                if self._options.only_utf_8:
                    raise RecordError("It is not UTF-8 text.")
                source = self._repaired(source)
                value = parse_json(source)
        except RecordError as error:
            yield Refused(str(error), Raw("json", source.encode(errors="surrogateescape")))
            return
        if not isinstance(value, dict) or format_of(value):
            yield from read_json(value, source)
            return
        self._sample = self._sample or [value]
        columns = self._note_fields(value)
        if not columns.doubt:
            yield self._read_row(value)
        elif columns.chosen.keys() & {"input", "output"}:
            advice = "Choose the columns, in the upload's preview or with --column."
            yield Refused(f"{columns.doubt} {advice}", Raw("json", source.encode()))
        else:
            yield from read_json(value, source)

    def _note_fields(self, fields: Iterable[str]) -> Columns:
        """Flat JSON has no header, and a field may first occur late in the file."""
        known = self.columns.headers if self.columns else []
        new = [field for field in dict.fromkeys(fields) if field not in known]
        if self.columns is None or (new and len(known) < _MOST_FIELDS):
            self.columns = choose_columns(known + new, self._sample, self._options.columns)
        return self.columns

    def _open_table(
        self, header: table.Header, head: str, text: io.TextIOWrapper
    ) -> Iterator[Entry]:
        self.format = "CSV"
        try:
            names = [self._repaired(name) for name in table.column_names(header)]
        except RecordError as error:
            raise UserError(str(error)) from error
        early = islice(table.rows_below(header, io.StringIO(head).readline), _SAMPLE)
        sample = [dict(zip(names, row, strict=False)) for _, row in early if isinstance(row, list)]
        self.columns = choose_columns(names, sample, self._options.columns)
        rest_of_head = io.StringIO(head)

        def readline(limit: int) -> str:
            line = rest_of_head.readline()
            return line if line.endswith("\n") else line + text.readline(limit - len(line))

        return (
            _placed(self._read_cells(names, cells), index, line)
            for index, (line, cells) in enumerate(table.rows_below(header, readline))
        )

    def _read_cells(self, names: list[str], cells: list[str] | RecordError) -> Entry:
        if isinstance(cells, RecordError):
            return Refused(str(cells))
        try:
            return self._read_row(dict(zip(names, map(self._repaired, cells), strict=False)))
        except RecordError as error:
            return Refused(str(error))

    def _read_row(self, row: dict[str, Any]) -> Entry:
        assert self.columns
        raw = Raw("json", json.dumps(row).encode())
        try:
            with reading("a row of a table"):
                return Found(read_row(row, self.columns, self._options.label_source), raw)
        except RecordError as error:
            return Refused(str(error), raw)

    def _repaired(self, text: str) -> str:
        if not has_stray_bytes(text):
            return text
        if self._options.encoding:
            raise RecordError(f"It is not {self._options.encoding} text.")
        text = as_windows_1252(text)
        self.guessed_encoding = True
        return text


def read_bytes(body: bytes, options: ReadOptions) -> Reader:
    return Reader(io.BufferedReader(io.BytesIO(body)), options)


def _placed(entry: Entry, index: int, line: int | None = None) -> Entry:
    entry.index = index
    entry.line = line
    return entry


def _numbered(entries: Iterator[Entry]) -> Iterator[Entry]:
    return (_placed(entry, index) for index, entry in enumerate(entries))
