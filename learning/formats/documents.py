"""Reads an uploaded document that is plain text, and not a file of traces."""

import io

from learning.errors import UserError
from learning.formats.text import GZIP, has_stray_bytes, open_text

_NOT_TEXT = "The document must be plain text or Markdown, in UTF-8."


def read_document(data: bytes) -> str:
    """Return a document's text, or raise a UserError if it is not text."""
    try:
        text = open_text(io.BufferedReader(io.BytesIO(data))).read()
    except (UserError, UnicodeError) as error:
        raise UserError(_NOT_TEXT) from error

    if "\x00" in text or has_stray_bytes(text) or data.startswith(GZIP):
        raise UserError(_NOT_TEXT)
    return text
