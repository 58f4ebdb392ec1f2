"""Turns a file's bytes into its text."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from learning.errors import UserError

MAX_RECORD = 32 << 20
"""The size of the largest record that is read."""
TOO_LARGE = f"It is larger than {MAX_RECORD >> 20} MB."
GZIP = b"\x1f\x8b"
"""The bytes with which gzip's output begins."""
DAMAGE_ERRORS = (OSError, EOFError, zlib.error, UnicodeError)
"""What reading raises if a stream is damaged or cut off."""

_MAGIC_BYTES = 8
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook: save the sheet as CSV or .xlsx",
    b"PAR1": "a Parquet file: import it as a file, without gzip",
    b"%PDF": "a PDF: save the data as JSON Lines or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz: unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2: unpack it, or use gzip",
}
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WINDOWS_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949")
_CANDIDATES = (*_UNICODE, *_WINDOWS_CODE_PAGES)
# A short text fits several code pages about equally well, and this one is by far the most common.
_PRIOR_WEIGHTS: dict[str | None, int] = {"cp1252": 5}
_BLOCK_BYTES = 4096
_SAMPLE_BYTES = 32 << 10
_DAMAGED_UTF_8 = (
    "It is UTF-8 with a damaged byte, or it mixes encodings. Name its encoding: with utf-8, "
    "only the records that do not decode are refused."
)
# Python keeps each byte that does not decode as one of these surrogates.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def decompressed(stream: "io.BufferedReader") -> "io.BufferedReader":
    """Return the stream, through gzip if it is compressed."""
    if stream.peek(len(GZIP)).startswith(GZIP):
        return io.BufferedReader(gzip.GzipFile(fileobj=stream))
    return stream


def open_text(stream: "io.BufferedReader", encoding: str = "") -> io.TextIOWrapper:
    """Open a seekable stream as text, in the named encoding or else in the one that chardet finds.

    Bytes that do not decode are kept as surrogates, so that they cost one record at most.
    """
    head = stream.peek(_MAGIC_BYTES)[:_MAGIC_BYTES]
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UserError(f"This is {kind}.")

    encoding = encoding or _detect_encoding(_sample_of(stream))
    try:
        name = codecs.lookup(encoding).name
        if name == "utf-8":
            # This one also drops a byte order mark.
            name = "utf-8-sig"
        return io.TextIOWrapper(stream, encoding=name, errors="surrogateescape")
    except (LookupError, ValueError) as error:
        raise UserError(f"There is no text encoding named {encoding}.") from error


def _detect_encoding(sample: bytes) -> str:
    # It is slow to import, and a request's JSON never needs it.
    import chardet

    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        compat_names=False,
        include_encodings=("ascii", *_CANDIDATES),
        no_match_encoding="utf-8",
    )
    best = max(
        guesses, key=lambda guess: guess["confidence"] * _PRIOR_WEIGHTS.get(guess["encoding"], 1)
    )
    if best["encoding"] in _WINDOWS_CODE_PAGES and _is_mostly_utf_8(sample):
        raise UserError(_DAMAGED_UTF_8)
    return best["encoding"] if best["encoding"] in _CANDIDATES else "utf-8"


def _is_mostly_utf_8(sample: bytes) -> bool:
    """Tell whether a code page would garble a sample. One bad byte rules UTF-8 out for chardet."""
    text = sample.decode(errors="surrogateescape")
    beyond_ascii = sum(not character.isascii() for character in text)
    return beyond_ascii >= 2 * len(_STRAY_BYTE.findall(text)) > 0


def _sample_of(stream: "io.BufferedReader") -> bytes:
    """Return the first block and the next ones that are not ASCII, and rewind."""
    sample = stream.read(_BLOCK_BYTES)
    with suppress(*DAMAGE_ERRORS):
        while len(sample) < _SAMPLE_BYTES and (block := stream.read(_BLOCK_BYTES)):
            # An ASCII byte may end a character that began in the block before.
            if not (block.isascii() and sample[-1:].isascii()):
                sample += block
    stream.seek(0)
    return sample


@contextmanager
def from_the_start(text: io.TextIOWrapper) -> Iterator[io.TextIOWrapper]:
    """Read a text a second time, as far as it is whole, without disturbing the first reading."""
    stream = cast("io.BufferedReader", text.buffer)
    position = stream.tell()
    stream.seek(0)
    second = io.TextIOWrapper(stream, encoding=text.encoding, errors=text.errors)
    try:
        with suppress(*DAMAGE_ERRORS):
            yield second
    finally:
        second.detach()
        stream.seek(position)


def has_stray_bytes(text: str) -> bool:
    """Tell whether text from `open_text` holds bytes that did not decode."""
    return not text.isascii() and _STRAY_BYTE.search(text) is not None


def encoding_of(text: io.TextIOWrapper) -> str:
    """Name a text's encoding as people know it, such as "UTF-8" or "Windows-1252"."""
    name = text.encoding.removesuffix("-sig").upper()
    return re.sub("^CP(?=125)", "Windows-", name)
