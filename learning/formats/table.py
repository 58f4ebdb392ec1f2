"""Reads sheets and CSV as people save them, and writes CSV that spreadsheets can open safely."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from learning.errors import RecordError
from learning.formats.column_meanings import is_known_header, normalise_header
from learning.formats.text import MAX_RECORD, TOO_LARGE

Readline = Callable[[int], str]
"""Returns the next line, or as many of its characters as the argument allows."""
NumberedRow = tuple[int, list[str] | RecordError]
"""The number of a row's first line, with its cells or the reason why it cannot be read."""

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 30
_MAX_HEADER_LENGTH = 100
_SKIPPED_AT_ONCE = 1 << 20
_BAD_QUOTE = "A quote in it is not closed, or not doubled inside a cell."
_TOO_MANY_CELLS = "Too many columns: it has more cells than the header. Put its text in quotes."
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_ESCAPED_FORMULA = re.compile(rf"'+(?={_FORMULA.pattern})")


@dataclass(frozen=True)
class Header:
    """A table's header row."""

    separator: str
    names: list[str]
    line: int
    known_names: int
    """How many of the names suggest a meaning, or were chosen by the user."""

    @property
    def is_convincing(self) -> bool:
        """Tell whether its names show it to be the header. One known word may be chance."""
        if self.known_names > 1:
            return True
        return any(name.casefold() == "messages" for name in self.names)

    @property
    def width(self) -> int:
        """Count the names that are not empty."""
        return sum(1 for name in self.names if name)


def find_header(head: str, requested: Collection[str]) -> Header | None:
    """Find the header among a file's first rows, and with it the separator.

    It is the row with the most known names, or else the first with several cells. Rows above it
    are a title. `requested` has the headers that the user chose, which count as known.
    """
    readings = {
        separator: _read_rows(io.StringIO(head).readline, separator) for separator in _SEPARATORS
    }
    return _best_header(readings, requested)


def find_sheet_header(rows: Iterable[list[str]], requested: Collection[str]) -> Header | None:
    """Find the header among rows that are already split into cells, as `find_header` does."""
    return _best_header({"": enumerate(rows, start=1)}, requested)


def _best_header(
    readings: Mapping[str, Iterable[NumberedRow]], requested: Collection[str]
) -> Header | None:
    """Choose among the first rows, as each separator splits them."""
    requested = {normalise_header(name) for name in requested if name}
    candidates = []
    for separator, rows in readings.items():
        for line, cells in islice(rows, _MAX_TITLE_ROWS):
            if isinstance(cells, list) and any(cells):
                known_names = sum(1 for cell in cells if _is_known_name(cell, requested))
                candidates.append(Header(separator, cells, line, known_names))

    best = max(candidates, key=_rank, default=None)
    if best is None:
        return None
    if best.width > 1:
        return best
    # Any text is a table of one column, so that column's name has to show that it is meant as one.
    if best.is_convincing and best.known_names > 0:
        return best
    return None


def _is_known_name(cell: str, requested: Collection[str]) -> bool:
    if len(cell) >= _MAX_HEADER_LENGTH:
        return False
    return is_known_header(cell) or normalise_header(cell) in requested


def _rank(header: Header) -> tuple[int, bool, int]:
    """Prefer the most known names, and then the widest row. With none, prefer the earliest."""
    has_several_cells = header.width > 1
    if header.is_convincing:
        return header.known_names, has_several_cells, header.width
    return 0, has_several_cells, -header.line


def column_names(header: Header) -> list[str]:
    """Give every column a name of its own, also where its header is empty or repeated."""
    names: dict[str, None] = {}
    for number, name in enumerate(header.names, start=1):
        if not name:
            name = f"column {number}"
        if name in names:
            name = f"{name} {number}"
        names[name] = None
    return list(names)


def rows_below(header: Header, readline: Readline) -> Iterator[NumberedRow]:
    """Read CSV, and yield its `data_rows`."""
    return data_rows(header, _read_rows(readline, header.separator))


def data_rows(header: Header, rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
    """Yield each row after the header, but not one that is empty or that repeats the header."""
    header_cells = [name.casefold() for name in header.names]
    for line, cells in rows:
        if line <= header.line:
            continue
        if isinstance(cells, RecordError):
            yield line, cells
        elif any(cells[len(header.names) :]):
            yield line, RecordError(_TOO_MANY_CELLS)
        elif any(cells) and [cell.casefold() for cell in cells] != header_cells:
            yield line, _unescape_formulas(cells)


def _unescape_formulas(cells: list[str]) -> list[str]:
    """Take off the apostrophe that `csv_line` puts before a formula."""
    return [cell[1:] if _ESCAPED_FORMULA.match(cell) else cell for cell in cells]


class _Lines:
    """Feeds lines to the csv module, and remembers those of the present row."""

    def __init__(self, readline: Readline) -> None:
        self._readline = readline
        self._to_read_again: deque[str] = deque()
        self._row_lines: list[str] = []
        self.row_start = 1
        """The number of the present row's first line."""

    def __iter__(self) -> Iterator[str]:
        row_size = 0
        while True:
            if self._to_read_again:
                line = self._to_read_again.popleft()
            else:
                line = self._readline(MAX_RECORD + 1)
            if not line:
                return

            if not self._row_lines:
                row_size = 0
            row_size += len(line)
            self._row_lines.append(line)
            if row_size > MAX_RECORD:
                if len(self._row_lines) == 1:
                    self._skip_rest_of(line)
                raise RecordError(TOO_LARGE)
            yield line

    def finish_row(self) -> None:
        """Move on past all the lines of a row that was read."""
        self.row_start += len(self._row_lines)
        self._row_lines.clear()

    def abandon_row(self) -> None:
        """Drop only the row's first line, since an open quote has swallowed the rows after it."""
        self._to_read_again.extendleft(reversed(self._row_lines[1:]))
        self._row_lines.clear()
        self.row_start += 1

    def _skip_rest_of(self, line: str) -> None:
        while line and not line.endswith("\n"):
            line = self._readline(_SKIPPED_AT_ONCE)


def _read_rows(readline: Readline, separator: str) -> Iterator[NumberedRow]:
    """Yield every row. After a broken one, a new csv reader goes on from the next line."""
    csv.field_size_limit(MAX_RECORD)
    lines = _Lines(readline)
    while True:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in rows:
                yield lines.row_start, trim(cells)
                lines.finish_row()
            return
        except csv.Error:
            yield lines.row_start, RecordError(_BAD_QUOTE)
        except RecordError as error:
            yield lines.row_start, error
        lines.abandon_row()


def trim(cells: list[str]) -> list[str]:
    """Strip each cell, but keep the indentation of a text of several lines."""
    return [cell.rstrip() if "\n" in cell else cell.strip() for cell in cells]


def csv_line(cells: Iterable[object]) -> str:
    """Write one row of CSV.

    A leading apostrophe keeps a cell from running as a formula. Import takes it off again.
    """
    texts = []
    for cell in cells:
        text = "" if cell is None else str(cell)
        if _FORMULA.match(text) or _ESCAPED_FORMULA.match(text):
            text = f"'{text}"
        texts.append(text)

    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(texts)
    return line.getvalue()
