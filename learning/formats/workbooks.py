"""Reads the sheets of an .xlsx workbook as text, as a spreadsheet would save them to CSV."""

import math
import zipfile
from collections.abc import Collection
from datetime import datetime, time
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


def read_sheets(stream: BinaryIO) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet that is not hidden, by the sheet's name."""
    # It takes half a second to import, and most processes never read a workbook.
    import pandas

    try:
        _check_unpacked_size(stream)
        with pandas.ExcelFile(stream, engine="openpyxl") as workbook:
            widths = _measure_sheets(workbook)
            return {name: _read_sheet(workbook, name, width) for name, width in widths.items()}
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


def _measure_sheets(workbook: "pandas.ExcelFile") -> dict[str, int]:
    """Return the number of columns that each visible sheet uses, unless it is empty.

    pandas pads a sheet to a rectangle, so one cell in a far corner could fill the memory.
    """
    book: Any = workbook.book
    widths: dict[str, int] = {}
    cell_count = 0
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()
        widest_row = 1
        area = 0
        for height, row in enumerate(sheet.iter_rows(values_only=True), start=1):
            widest_row = max(widest_row, len(row))
            area = height * widest_row
            if cell_count + area > MAX_CELLS:
                raise UserError(f"It spans more than {MAX_CELLS:,} cells. {_TOO_LARGE_ADVICE}")
            filled = [number for number, cell in enumerate(row, start=1) if cell not in (None, "")]
            if filled:
                widths[sheet.title] = max(filled[-1], widths.get(sheet.title, 0))
        cell_count += area
    return widths


def _read_sheet(workbook: "pandas.ExcelFile", name: str, width: int) -> list[list[str]]:
    import pandas

    # Without converters, pandas would read "007" as 7, "NA" as missing, and 1 beside TRUE as TRUE.
    frame = pandas.read_excel(
        workbook,
        sheet_name=name,
        header=None,
        na_filter=False,
        converters=dict.fromkeys(range(width), _cell_text),
    )
    return [table.trim(list(row)) for row in frame.itertuples(index=False, name=None)]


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
