"""Searches every table and file for a text, without knowing what any of them is for."""

import base64
import re
import zlib
from contextlib import suppress
from pathlib import Path

import zstandard
from django.conf import settings
from django.db import connection

from tests.webapp.furnishing import tables_with

_ZSTD_FRAME = re.compile(re.escape(zstandard.FRAME_HEADER))
_GZIP_MEMBER = re.compile(rb"\x1f\x8b\x08")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{24,}={0,2}")
_LONGEST_FRAME = 1 << 18


def readings(data, depth=2):
    """Yield the bytes, and whatever is compressed or encoded anywhere in them."""
    yield data
    if not depth:
        return
    for found in _ZSTD_FRAME.finditer(data):
        with suppress(zstandard.ZstdError):
            frame = data[found.start() : found.start() + _LONGEST_FRAME]
            unpacked = zstandard.ZstdDecompressor().decompressobj().decompress(frame)
            yield from readings(unpacked, depth - 1)
    for start in [0, *(found.start() for found in _GZIP_MEMBER.finditer(data))]:
        with suppress(zlib.error):
            either_header = zlib.decompressobj(zlib.MAX_WBITS | 32)
            unpacked = either_header.decompress(data[start : start + _LONGEST_FRAME])
            yield from readings(unpacked, depth - 1)
    for encoded in set(_BASE64.findall(data)):
        with suppress(ValueError):
            yield base64.b64decode(encoded)


def holds(data, text):
    spellings = [text.lower().encode(encoding) for encoding in ("utf-8", "utf-16-le")]
    return any(spelling in form.lower() for form in readings(data) for spelling in spellings)


def remains_of(text):
    """Return the tables and the files that hold the text, in any case."""
    found = tables_with(text)
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            cells = [cell for row in cursor.fetchall() for cell in row]
            blobs = [bytes(cell) for cell in cells if isinstance(cell, bytes | memoryview)]
            if any(holds(data, text) for data in [*blobs, str(cells).encode()]):
                found.add(table)

    for file in settings.HOME.rglob("*"):
        if file.is_file() and holds(file.read_bytes(), text):
            found.add(f"{file.relative_to(settings.HOME).parts[0]}/")
    if connection.vendor == "sqlite":
        database = Path(connection.settings_dict["NAME"])
        for file in (database, database.with_name(f"{database.name}-wal")):
            if holds(file.read_bytes(), text):
                found.add("SQLite's files")
    return found
