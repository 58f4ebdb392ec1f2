"""Reads the sheets of an .xlsx workbook as text, as a spreadsheet would save them to CSV."""

import math
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import TYPE_CHECKING, Any, BinaryIO

from learning.errors import UserError
from learning.formats import table
from learning.formats.errors import quote_names

if TYPE_CHECKING:
    import pandas

MAGIC = b"PK\x03\x04"
"""The bytes with which a workbook begins, as any zip archive does."""
MAX_UNPACKED_BYTES = 100 << 20
MAX_CELLS = 10_000_000
"""The most cells in a workbook, counting the empty ones above and to the left of any other."""

_MAX_SHEETS_NAMED = 30
_TOO_LARGE_ADVICE = "Save the sheet as CSV, which may be of any size."
# With these formats, a number is shown with other digits than it is stored with: 15% and 007.
_PERCENT_FORMAT = re.compile(r"0(?:\.(0{1,30}))?%")
_PADDED_FORMAT = re.compile("0{2,30}")


@dataclass
class _Layout:
    """What pandas does not tell about a sheet."""

    width: int = 0
    shown_numbers: dict[tuple[int, int], str] = field(default_factory=dict)
    """The text of each percentage and padded number, by its row and column from 0."""


def read_sheets(stream: BinaryIO) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet that is not hidden, by the sheet's name."""
    # It takes half a second to import, and most processes never read a workbook.
    import pandas

    try:
        _check_unpacked_size(stream)
        with pandas.ExcelFile(stream, engine="openpyxl") as workbook:
            layouts = _measure_sheets(workbook)
            return {name: _read_sheet(workbook, name, layout) for name, layout in layouts.items()}
    except UserError:
        raise
    except Exception as error:
        # openpyxl raises whatever a malformed part happens to cause.
        raise UserError(
            "This is a zip archive, or a workbook that is damaged or not .xlsx: "
            "unpack it, or save the sheet as CSV."
        ) from error


def choose_sheet(
    sheets: dict[str, list[list[str]]], requested_sheet: str, requested_headers: Collection[str]
) -> tuple[str, table.Header]:
    """Return the name and the header of the sheet to read.

    Unless one is requested, it is the first whose header has known names, or else any header.
    """
    if requested_sheet and requested_sheet not in sheets:
        names = quote_names(sheets, limit=_MAX_SHEETS_NAMED)
        raise UserError(f"It has no visible sheet {requested_sheet} with cells. It has: {names}.")

    tables = []
    for name in [requested_sheet] if requested_sheet else sheets:
        if header := table.find_sheet_header(sheets[name], requested_headers):
            tables.append((name, header))
    if not tables:
        subject = f"The sheet {requested_sheet}" if requested_sheet else "It"
        raise UserError(f"{subject} has no table with a header row.")
    convincing = [(name, header) for name, header in tables if header.is_convincing]
    return (convincing or tables)[0]


def _check_unpacked_size(stream: BinaryIO) -> None:
    """Add up the sizes that the archive declares. zipfile never reads a member past its own."""
    with zipfile.ZipFile(stream) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        limit = MAX_UNPACKED_BYTES >> 20
        raise UserError(f"It unpacks to more than {limit} MB. {_TOO_LARGE_ADVICE}")


def _measure_sheets(workbook: "pandas.ExcelFile") -> dict[str, _Layout]:
    """Return the layout of each visible sheet, unless it is empty.

    pandas pads a sheet to a rectangle, so one cell in a far corner could fill the memory.
    """
    book: Any = workbook.book
    layouts: dict[str, _Layout] = {}
    cell_count = 0
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()
        widest_row = 1
        area = 0
        for height, row in enumerate(sheet.iter_rows(), start=1):
            widest_row = max(widest_row, len(row))
            area = height * widest_row
            if cell_count + area > MAX_CELLS:
                raise UserError(f"It spans more than {MAX_CELLS:,} cells. {_TOO_LARGE_ADVICE}")
            for column, cell in enumerate(row):
                if cell.value in (None, ""):
                    continue
                layout = layouts.setdefault(sheet.title, _Layout())
                layout.width = max(layout.width, column + 1)
                if shown := _shown_number(cell):
                    layout.shown_numbers[height - 1, column] = shown
        cell_count += area
    return layouts


def _shown_number(cell: Any) -> str:
    """Return a percentage or a padded number as the sheet shows it, and "" for any other cell."""
    if type(cell.value) not in (int, float):
        return ""
    if percent := _PERCENT_FORMAT.fullmatch(cell.number_format):
        decimals = len(percent[1] or "")
        with localcontext(rounding=ROUND_HALF_UP):
            return f"{Decimal(str(cell.value)):.{decimals}%}"
    if _PADDED_FORMAT.fullmatch(cell.number_format) and isinstance(cell.value, int):
        return str(cell.value).zfill(len(cell.number_format))
    return ""


def _read_sheet(workbook: "pandas.ExcelFile", name: str, layout: _Layout) -> list[list[str]]:
    import pandas

    # Without converters, pandas would read "007" as 7, "NA" as missing, and 1 beside TRUE as TRUE.
    frame = pandas.read_excel(
        workbook,
        sheet_name=name,
        header=None,
        na_filter=False,
        converters=dict.fromkeys(range(layout.width), _cell_text),
    )
    rows = [list(row) for row in frame.itertuples(index=False, name=None)]
    for (row, column), shown in layout.shown_numbers.items():
        rows[row][column] = shown
    return [table.trim(row) for row in rows]


def _cell_text(cell: object) -> str:
    from openpyxl.utils.escape import unescape

    match cell:
        case str():
            return unescape(cell).replace("\r\n", "\n")
        case bool():
            return str(cell).upper()
        case datetime() if cell.time() == time():
            return cell.date().isoformat()
        case float() if math.isnan(cell):
            # This is how pandas gives an error, such as #N/A.
            return ""
    return str(cell)
