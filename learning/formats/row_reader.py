"""Reads the rows of one table as entries, by the columns and the order of dates that it has."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from learning.errors import RecordError
from learning.formats import dates
from learning.formats.column_advice import suggest_columns
from learning.formats.column_meanings import Columns, choose_columns, normalise_header
from learning.formats.entries import Entry, RawRecord, RefusedEntry, RowIdentity, TraceEntry
from learning.formats.errors import reading
from learning.formats.native import TraceRecord
from learning.formats.parts import Json, without_keys
from learning.formats.rows import read_row
from learning.types import digest, text_of
from learning.types.json_values import as_text, parse_if_json

SAMPLE_ROWS = 200
"""How many of a table's first rows its columns are chosen by."""

_MAX_FIELDS = 300
_LABEL_MEANINGS = ("verdict", "correction", "note", "turn", "source")
_ROLE_OF_MEANING = {"system": "system", "input": "user", "output": "assistant"}
# A column with one of these headers is never read as metadata unless someone says so.
_PLAIN_HEADERS = ("timestamp", "createdat", "datetime", "userid")
_EXPORTED_HEADERS = {"id", "input", "output", "messages", "label_source"}


@dataclass(frozen=True)
class RowOptions:
    """What the sender says about a table. `ReadOptions` explains the fields."""

    columns: Mapping[str, str]
    label_source: str
    date_order: dates.DateOrder | None


class RowReader:
    """Reads the rows of a sheet, or the flat objects of a JSON or Parquet file."""

    def __init__(
        self,
        headers: Iterable[str],
        sample: list[Json],
        options: RowOptions,
        all_rows: Callable[[], Iterable[Json]],
    ) -> None:
        """`all_rows` reads the whole table again. It is called only if a date is ambiguous."""
        self.options = options
        self.columns = choose_columns(list(dict.fromkeys(headers)), sample, options.columns)
        self._sample = sample
        self._all_rows = all_rows
        self._date_orders: dict[str, dict[str, dates.DateOrder]] = {}

    def add_fields(self, row: Json) -> None:
        """Choose the columns again if a field is new. In flat JSON, one may first occur late."""
        headers = self.columns.headers
        new_fields = [name for name in row if name not in headers]
        if new_fields and len(headers) < _MAX_FIELDS:
            self._sample = [*self._sample, row]
            self.columns = choose_columns(headers + new_fields, self._sample, self.options.columns)

    def read(self, row: Json) -> Entry:
        """Read a row, which is kept as JSON for its original."""
        raw = RawRecord("json", json.dumps(row).encode())
        try:
            record = self.read_record(row, self.columns)
        except RecordError as error:
            return RefusedEntry(self.with_advice(str(error)), raw)
        return TraceEntry(record, raw, row=self._identity(row, record))

    def read_record(self, row: Json, columns: Columns) -> TraceRecord:
        """Read a row by these columns, or raise a RecordError."""
        with reading("a row of a table"):
            cells = self._with_time(row, columns)
            record = read_row(cells, columns, self.options.label_source)
            self._check_beside_messages(row, columns, record)
        return record

    def with_advice(self, error: str) -> str:
        """Add the columns that would work to an error, if the chosen ones read no row."""
        return f"{error} {self._advice}" if self._advice else error

    @cached_property
    def _advice(self) -> str:
        return suggest_columns(self.columns.headers, self._sample, self.options.columns)

    def _with_time(self, row: Json, columns: Columns) -> Json:
        """Return the row with its time in ISO 8601."""
        header = columns.chosen.get("timestamp")
        if header is None or row.get(header) in (None, ""):
            return row
        moment = self._read_date(row[header], header)
        if "time_of_day" in columns.chosen and (clock := row.get(columns.chosen["time_of_day"])):
            day, _, _ = str(moment).partition("T")
            moment = dates.read_date(f"{day} {clock}")
        return row | {header: moment}

    def _read_date(self, cell: Any, header: str) -> Any:
        try:
            return dates.read_date(cell, self.options.date_order)
        except dates.AmbiguousDate:
            if header not in self._date_orders:
                column = (row.get(header) for row in self._all_rows())
                self._date_orders[header] = dates.settle_orders(column)
            order = self._date_orders[header].get(dates.separator_of(cell))
            return dates.read_date(cell, order)

    def _check_beside_messages(self, row: Json, columns: Columns, record: TraceRecord) -> None:
        """Refuse a row whose messages column leaves no place for a text that the user chose."""
        if "messages" not in columns.chosen or not row.get(columns.chosen["messages"]):
            return
        for meaning, role in _ROLE_OF_MEANING.items():
            if not self.options.columns.get(meaning):
                continue
            header = columns.chosen[meaning]
            cell = parse_if_json(row.get(header, ""))
            messages = record.conversation.messages
            texts = [text_of(message).strip() for message in messages if message["role"] == role]
            if isinstance(cell, str):
                is_used = not cell or cell.strip() in texts
            else:
                is_used = meaning == "output" and not _ends_in_reply(row, columns)
            if not is_used:
                raise RecordError(
                    f"The column {header} cannot be its {meaning}, because the column "
                    f"{columns.chosen['messages']} holds the whole conversation. Choose one."
                )

    def _identity(self, row: Json, record: TraceRecord) -> RowIdentity:
        chosen = self.columns.chosen
        label_headers = [chosen[meaning] for meaning in _LABEL_MEANINGS if meaning in chosen]
        reply = record.messages[-1]
        keys = [_row_key(row, reply), _row_key(without_keys(row, label_headers), reply)]
        has_own_id = "id" in chosen and row.get(chosen["id"]) not in (None, "")
        is_export = row.keys() >= _EXPORTED_HEADERS and not self.options.columns.get("source")
        return RowIdentity(
            keys=list(dict.fromkeys(keys)),
            other_ids=[] if has_own_id else self._ids_with_more_metadata(row),
            has_own_id=has_own_id,
            editor=self.options.label_source if is_export else "",
        )

    def _ids_with_more_metadata(self, row: Json) -> list[str]:
        """Return the row's default ids if its time or its user were read as metadata.

        A stored trace that has no row key can be found only by these.
        """
        chosen = self.columns.chosen
        choices = [without_keys(chosen, ["time_of_day"])]
        for meaning in ("timestamp", "user_id"):
            if meaning in chosen and normalise_header(chosen[meaning]) not in _PLAIN_HEADERS:
                choices += [without_keys(choice, [meaning]) for choice in choices]

        ids = []
        for choice in choices:
            if choice != chosen:
                with suppress(RecordError):
                    ids.append(self.read_record(row, replace(self.columns, chosen=choice)).id)
        return ids


def _ends_in_reply(row: Json, columns: Columns) -> bool:
    messages = parse_if_json(row[columns.chosen["messages"]])
    last = messages[-1] if isinstance(messages, list) and messages else None
    return not isinstance(last, dict) or last.get("role") == "assistant"


def _row_key(row: Json, reply: Json) -> str:
    """Hash a row's cells, whatever they are taken to mean. The hash is a stored format.

    The reply is part of it, since a row may hold several models' replies to one question.
    """
    cells = [
        (normalise_header(header), as_text(cell))
        for header, cell in row.items()
        if cell not in (None, "")
    ]
    return digest([sorted(cells), reply])
