"""Reads an uploaded document that is plain text, and not a file of traces."""

import io

from learning.errors import RecordError, UserError
from learning.formats.text import GZIP, as_windows_1252, has_stray_bytes, open_text

_NOT_TEXT = "The document must be plain text or Markdown, in UTF-8."


def read_document(data: bytes) -> str:
    """Return a document's text, or raise a UserError if it is not text."""
    try:
        text = open_text(io.BufferedReader(io.BytesIO(data))).read()
        if has_stray_bytes(text):
            text = as_windows_1252(text)
    except (UserError, RecordError, UnicodeError) as error:
        raise UserError(_NOT_TEXT) from error

    if "\x00" in text or data.startswith(GZIP):
        raise UserError(_NOT_TEXT)
    return text
