"""From a file's bytes to its text."""

import codecs
import gzip
import io
import json
import re

from learning.errors import RecordError, UserError

MAX_RECORD = 32 << 20
TOO_LARGE = f"It is larger than {MAX_RECORD >> 20} MB."
GZIP = b"\x1f\x8b"
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook: unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"PAR1": "a Parquet file: save it as JSON Lines or CSV",
    b"%PDF": "a PDF: save the data as JSON Lines or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz: unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2: unpack it, or use gzip",
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# Western text has an accent here and there. Runs of them mean another alphabet.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[\x80-\udc7f\udd00-\U0010ffff]")


def unpacked(stream: "io.BufferedReader") -> "io.BufferedReader":
    if stream.peek(2).startswith(GZIP):
        return io.BufferedReader(gzip.GzipFile(fileobj=stream))
    return stream


def open_text(stream: "io.BufferedReader", encoding: str = "") -> io.TextIOWrapper:
    """Bytes that do not decode are kept as surrogates, so that they cost one record at most."""
    head = stream.peek(8)[:8]
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UserError(f"This is {kind}.")
    try:
        name = codecs.lookup(encoding or json.detect_encoding(head)).name
        return io.TextIOWrapper(stream, "utf-8-sig" if name == "utf-8" else name, "surrogateescape")
    except (LookupError, ValueError) as error:
        raise UserError(f"There is no text encoding named {encoding}.") from error


def has_stray_bytes(text: str) -> bool:
    return not text.isascii() and _STRAY_BYTE.search(text) is not None


def as_windows_1252(text: str) -> str:
    """Text that was not UTF-8, in the encoding in which Western spreadsheets save."""
    if not _NOT_WESTERN.search(text):
        try:
            return text.encode(errors="surrogateescape").decode("cp1252")
        except UnicodeError:
            pass
    raise RecordError("It is not UTF-8 text: save it as UTF-8, or name its encoding.")
