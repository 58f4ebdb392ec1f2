"""Reads a file's JSON records: by their format, as flat rows, or by the chosen columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from learning.errors import RecordError
from learning.formats.column_meanings import Columns, normalise_header
from learning.formats.data_set_columns import has_pair
from learning.formats.detect import format_of, read_json
from learning.formats.entries import Entry, RawRecord, RefusedEntry, RowIdentity, TraceEntry
from learning.formats.native import TraceRecord
from learning.formats.parts import Json, only_keys
from learning.formats.row_reader import RowOptions, RowReader
from learning.types.json_values import as_text, parse_if_json

_CONVERSATION_MEANINGS = ("input", "context", "output", "system", "messages")
_TRACE_FIELDS = ("timestamp", "model", "user_id", "session_id", "group", "tags")
# No field of a record can be named so, since a chosen header is never empty.
_MESSAGES_CELL = ""


class JsonRecords:
    """Reads the records of one JSON or Parquet file."""

    def __init__(
        self,
        options: RowOptions,
        sample: Callable[[], list[Json]],
        all_objects: Callable[[], Iterable[Json]],
    ) -> None:
        """`sample` gives the file's first objects, and `all_objects` reads all of them again."""
        self._options = options
        self._sample = sample
        self._all_objects = all_objects
        self._requested = {meaning: name for meaning, name in options.columns.items() if name}

    @cached_property
    def rows(self) -> RowReader:
        """Return the reader of flat objects. A file of a known format seldom needs one."""
        return self._row_reader(like_the_first=True)

    @cached_property
    def _other_rows(self) -> RowReader:
        return self._row_reader(like_the_first=False)

    @cached_property
    def _begins_with_pair(self) -> bool:
        return any(map(has_pair, self._sample()[:1]))

    def _is_like_the_first(self, record: Json) -> bool:
        """Tell preference pairs from other rows, whose columns differ unless they are chosen."""
        return bool(self._options.columns) or has_pair(record) == self._begins_with_pair

    def _row_reader(self, *, like_the_first: bool) -> RowReader:
        sample = [
            record for record in self._sample() if self._is_like_the_first(record) == like_the_first
        ]
        fields = [name for record in sample for name in record]
        fields += self._requested_fields_beyond(fields)
        return RowReader(fields, sample, self._options, self._all_objects)

    def _requested_fields_beyond(self, fields: list[str]) -> list[str]:
        """Look through the whole file for the chosen fields that its first records lack."""
        missing = set(map(normalise_header, self._requested.values()))
        missing -= set(map(normalise_header, fields))
        if not missing:
            return []
        found: dict[str, None] = {}
        for record in self._all_objects():
            for name in record:
                if normalise_header(name) in missing:
                    found[name] = None
        return list(found)

    def is_row(self, record: Json) -> bool:
        """Tell whether a record's conversation is read from columns, and not by its format."""
        if not format_of(record) or _is_list_as_text(record.get("messages")):
            return True
        chosen = only_keys(self._requested, _CONVERSATION_MEANINGS)
        return chosen not in ({}, {"messages": "messages"})

    def read(self, value: Any, text: str) -> Iterable[Entry]:
        """Read one record, given both parsed and as text."""
        if isinstance(value, dict) and self.is_row(value):
            return self._read_row(value, text)
        if isinstance(value, dict) and self._options.columns:
            return self._read_with_columns(value, text)
        return read_json(value, text, self._options.label_source)

    def _read_row(self, record: Json, text: str) -> Iterator[Entry]:
        rows = self.rows if self._is_like_the_first(record) else self._other_rows
        rows.add_fields(record)
        columns = rows.columns
        if not columns.problem:
            entry = rows.read(record)
            if isinstance(entry, TraceEntry) and entry.row and format_of(record):
                entry.row.other_ids += _ids_with_reply(read_json(record, text), entry.record)
            yield entry
        elif self._requested or "input" in columns.chosen or "output" in columns.chosen:
            error = (
                f"{columns.problem} Choose the columns, in the upload's preview or with --column."
            )
            yield RefusedEntry(rows.with_advice(error), RawRecord("json", text.encode()))
        else:
            # It is not a row at all, and this says what else it lacks.
            for entry in read_json(record, text):
                if isinstance(entry, RefusedEntry):
                    entry.error = rows.with_advice(entry.error)
                yield entry

    def _read_with_columns(self, record: Json, text: str) -> list[Entry]:
        """Read a record by its format, and then take its label and details from chosen fields."""
        entries = list(read_json(record, text, self._options.label_source))
        traces = [entry for entry in entries if isinstance(entry, TraceEntry)]
        if not traces and all(isinstance(entry, RefusedEntry) for entry in entries):
            return entries

        chosen = only_keys(self.rows.columns.chosen, self._requested)
        try:
            if len(entries) > 1 or not traces:
                raise RecordError("It is not one conversation, so --column cannot apply to it.")
            entry = traces[0]
            if "id" in chosen and record.get(chosen["id"]) not in (None, ""):
                entry = self._read_with_id(record, text, record[chosen["id"]], entry)
            self._take_fields(entry.record, record, chosen)
        except RecordError as error:
            return [RefusedEntry(str(error), RawRecord("json", text.encode()))]
        return [entry]

    def _read_with_id(self, record: Json, text: str, cell: Any, as_sent: TraceEntry) -> TraceEntry:
        """Read a record again, with the chosen cell as its id."""
        entry, *_ = read_json(record | {"id": as_text(cell)}, text, self._options.label_source)
        if isinstance(entry, RefusedEntry):
            raise RecordError(entry.error)
        if not isinstance(entry, TraceEntry) or entry.record.id != as_text(cell):
            raise RecordError("Its format has ids of its own, so --column cannot choose another.")
        return replace(entry, row=RowIdentity(other_ids=[as_sent.record.id], has_own_id=True))

    def _take_fields(self, trace: TraceRecord, record: Json, chosen: dict[str, str]) -> None:
        row = only_keys(record, chosen.values()) | {_MESSAGES_CELL: trace.messages}
        columns = Columns(list(row), chosen | {"messages": _MESSAGES_CELL})
        from_row = self.rows.read_record(row, columns)

        for name in self._options.columns.keys() & _TRACE_FIELDS:
            setattr(trace, name, getattr(from_row, name))
        trace.metadata |= from_row.metadata

        # A verdict that the format found in some field gives way to the chosen one.
        if "verdict" in self._options.columns and "labels" not in record:
            trace.labels = []
        is_one_call = any(not call.names_trace for call in trace.calls) and len(trace.calls) == 1
        for label in from_row.labels:
            if is_one_call and label.turn is None:
                label.turn = trace.calls[0].turn
            trace.labels.append(label)


def _is_list_as_text(value: Any) -> bool:
    return isinstance(value, str) and isinstance(parse_if_json(value), list)


def _ids_with_reply(entries: Iterable[Entry], record: TraceRecord) -> list[str]:
    """Return the ids of the entries that end in the same reply as a record."""
    return [
        entry.record.id
        for entry in entries
        if isinstance(entry, TraceEntry) and entry.record.messages[-1] == record.messages[-1]
    ]
