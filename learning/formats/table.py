"""CSV as people save it, and as spreadsheets can open it safely."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from learning.errors import RecordError
from learning.formats.columns import is_known, plain
from learning.formats.text import MAX_RECORD, TOO_LARGE

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 30
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_GUARDED = re.compile(r"'+(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    line: int
    recognised: int


def find_header(head: str, wanted: Collection[str]) -> Header | None:
    """The early row with the most known names, or else the widest. Rows above it are a title."""
    wanted = {plain(name) for name in wanted if name}
    found = []
    for separator in _SEPARATORS:
        for line, cells in islice(_rows(io.StringIO(head).readline, separator), _TITLE_ROWS):
            if isinstance(cells, list) and any(cells):
                known = sum(is_known(c) or plain(c) in wanted for c in cells if len(c) < 100)
                found.append(Header(separator, cells, line, known))

    def rank(header: Header) -> tuple[int, int, int]:
        width = sum(map(bool, header.names))
        enough = header.recognised > 1 or "messages" in map(str.casefold, header.names)
        return header.recognised * enough, width > 1, width if enough else -header.line

    best = max(found, key=rank, default=None)
    return best if best and rank(best)[:2] != (0, False) else None


def column_names(header: Header) -> list[str]:
    """Every column gets a name of its own."""
    names: dict[str, None] = {}
    for number, name in enumerate(header.names, 1):
        name = name or f"column {number}"
        names[f"{name} {number}" if name in names else name] = None
    return list(names)


def rows_below(
    header: Header, readline: Callable[[int], str]
) -> Iterator[tuple[int, list[str] | RecordError]]:
    """Each row that holds something, with its line's number."""
    repeated = [name.casefold() for name in header.names]
    for line, cells in _rows(readline, header.separator):
        if line <= header.line:
            continue
        if isinstance(cells, RecordError):
            yield line, cells
        elif any(cells[len(header.names) :]):
            yield line, RecordError("It has more cells than the header: put its text in quotes.")
        elif any(cells) and [cell.casefold() for cell in cells] != repeated:
            yield line, [cell[1:] if _GUARDED.match(cell) else cell for cell in cells]


def _rows(
    readline: Callable[[int], str], separator: str
) -> Iterator[tuple[int, list[str] | RecordError]]:
    csv.field_size_limit(MAX_RECORD)
    again = deque[str]()
    taken = list[str]()
    line = 1

    def lines() -> Iterator[str]:
        size = 0
        while text := again.popleft() if again else readline(MAX_RECORD + 1):
            size = len(text) + (size if taken else 0)
            taken.append(text)
            if size > MAX_RECORD:
                while len(taken) == 1 and text and not text.endswith("\n"):
                    text = readline(1 << 20)
                raise RecordError(TOO_LARGE)
            yield text

    while True:
        try:
            for cells in csv.reader(
                lines(), delimiter=separator, skipinitialspace=True, strict=True
            ):
                # Indentation is part of a text of several lines.
                yield line, [cell.rstrip() if "\n" in cell else cell.strip() for cell in cells]
                line += len(taken)
                taken.clear()
            return
        except (csv.Error, RecordError) as error:
            unclosed = RecordError("A quote in it is not closed, or not doubled inside a cell.")
            yield line, error if isinstance(error, RecordError) else unclosed
            # An open quote has swallowed the lines after it, so they are read again.
            again.extendleft(reversed(taken[1:]))
            taken.clear()
            line += 1


def csv_line(cells: Iterable[object]) -> str:
    """A leading apostrophe keeps a cell from running as a formula. Import takes it off again."""
    texts = ("" if cell is None else str(cell) for cell in cells)
    safe = [f"'{text}" if _FORMULA.match(text) or _GUARDED.match(text) else text for text in texts]
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(safe)
    return line.getvalue()
