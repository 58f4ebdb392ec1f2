"""Turns a file's bytes into its text, whatever its encoding."""

import codecs
import gzip
import io
import json
import re
from contextlib import suppress

from learning.errors import RecordError, UserError

MAX_RECORD = 32 << 20
"""The size of the largest record that is read."""
TOO_LARGE = f"It is larger than {MAX_RECORD >> 20} MB."
GZIP = b"\x1f\x8b"
"""The bytes with which gzip's output begins."""

_MAGIC_BYTES = 8
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook: unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"PAR1": "a Parquet file: save it as JSON Lines or CSV",
    b"%PDF": "a PDF: save the data as JSON Lines or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz: unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2: unpack it, or use gzip",
}
# Python keeps each byte that does not decode as one of these surrogates.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# Western text has an accent here and there. Runs of them mean another alphabet.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[\x80-\udc7f\udd00-\U0010ffff]")


def decompressed(stream: "io.BufferedReader") -> "io.BufferedReader":
    """Return the stream, through gzip if it is compressed."""
    if stream.peek(len(GZIP)).startswith(GZIP):
        return io.BufferedReader(gzip.GzipFile(fileobj=stream))
    return stream


def open_text(stream: "io.BufferedReader", encoding: str = "") -> io.TextIOWrapper:
    """Open a stream as text, in the named encoding or else in the Unicode one that it shows.

    Bytes that do not decode are kept as surrogates, so that they cost one record at most.
    """
    head = stream.peek(_MAGIC_BYTES)[:_MAGIC_BYTES]
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UserError(f"This is {kind}.")

    try:
        name = codecs.lookup(encoding or json.detect_encoding(head)).name
        if name == "utf-8":
            # This one also drops a byte order mark.
            name = "utf-8-sig"
        return io.TextIOWrapper(stream, encoding=name, errors="surrogateescape")
    except (LookupError, ValueError) as error:
        raise UserError(f"There is no text encoding named {encoding}.") from error


def has_stray_bytes(text: str) -> bool:
    """Tell whether text from `open_text` holds bytes that did not decode."""
    return not text.isascii() and _STRAY_BYTE.search(text) is not None


def as_windows_1252(text: str) -> str:
    """Decode text that was not UTF-8 again, in the encoding that Western spreadsheets save in."""
    if not _NOT_WESTERN.search(text):
        with suppress(UnicodeError):
            return text.encode(errors="surrogateescape").decode("cp1252")
    raise RecordError("It is not UTF-8 text: save it as UTF-8, or name its encoding.")
