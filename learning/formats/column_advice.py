"""Finds the columns that would read a table, when the chosen ones read none of its rows."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress

from learning.errors import RecordError
from learning.formats.column_meanings import (
    MEANINGS,
    choose_columns,
    is_known_header,
    normalise_header,
)
from learning.formats.errors import reading
from learning.formats.parts import Json
from learning.formats.rows import read_row
from learning.formats.verdicts import verdict_of
from learning.types.json_values import as_text, parse_if_json

_ROWS_TRIED = 20
_MAX_HEADERS_TRIED = 5
_MAX_HEADERS = 300
_MAX_HEADER_LENGTH = 60


def suggest_columns(headers: list[str], sample: list[Json], requested: Mapping[str, str]) -> str:
    """Return a sentence that names columns with which the first rows can be read.

    It is empty if some of them can be read already, or if no choice helps.
    """
    rows = sample[:_ROWS_TRIED]
    headers = headers[:_MAX_HEADERS]
    if _count_readable(headers, rows, requested):
        return ""
    for choice in _choices(headers, rows, requested):
        if _count_readable(headers, rows, {**requested, **choice}) > len(rows) / 2:
            options = [shlex.quote(f"{meaning}={header}") for meaning, header in choice.items()]
            return f"Try --column {' --column '.join(options)}."
    return ""


def _count_readable(headers: list[str], rows: list[Json], requested: Mapping[str, str]) -> int:
    # A date has an error and an option of its own.
    without_time = {**requested, "timestamp": "", "time_of_day": ""}
    columns = choose_columns(headers, rows, without_time)
    if columns.problem:
        return 0
    count = 0
    for row in rows:
        with suppress(RecordError), reading("a row of a table"):
            read_row(row, columns, "reviewer")
            count += 1
    return count


def _choices(
    headers: list[str], rows: list[Json], requested: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Yield the choices that are worth trying, the likeliest first."""
    chosen = choose_columns(headers, rows, requested).chosen
    cells = {
        header: [row[header] for row in rows if row.get(header) not in (None, "")]
        for header in headers
        if len(header) <= _MAX_HEADER_LENGTH
    }
    unused = [header for header in cells if cells[header] and header not in chosen.values()]
    unused.sort(key=lambda header: len(as_text(cells[header])), reverse=True)
    lists = [header for header in unused if isinstance(parse_if_json(cells[header][0]), list)]
    texts = [header for header in unused if header not in lists and _is_prose(cells[header][0])]

    for header in lists[:_MAX_HEADERS_TRIED]:
        yield {"messages": header}
    inputs = _likeliest("input", texts)
    outputs = _likeliest("output", texts)
    for header in outputs:
        yield {"output": header}
    for header in inputs:
        yield {"input": header}
    if inputs and outputs and inputs[0] != outputs[0]:
        yield {"input": inputs[0], "output": outputs[0]}
    elif len(inputs) > 1:
        first, second = sorted(inputs[:2], key=headers.index)
        yield {"input": first, "output": second}
    verdicts = [header for header in unused if all(map(verdict_of, cells[header]))]
    for header in verdicts[:_MAX_HEADERS_TRIED]:
        yield {"verdict": header}


def _likeliest(meaning: str, headers: list[str]) -> list[str]:
    """Return the headers that hint at a meaning, as "response 1" does, and then unknown ones."""
    hinting = [
        header
        for header in headers
        if any(name in normalise_header(header) for name in MEANINGS[meaning])
    ]
    unknown = [
        header for header in headers if header not in hinting and not is_known_header(header)
    ]
    return (hinting + unknown)[:_MAX_HEADERS_TRIED]


def _is_prose(cell: object) -> bool:
    return isinstance(cell, str) and any(character.isalpha() for character in cell)
