"""A plain-text document's bytes to its text."""

import io

from learning.errors import RecordError, UserError
from learning.formats.text import GZIP, as_windows_1252, has_stray_bytes, open_text

_NOT_TEXT = "The document must be plain text or Markdown, in UTF-8."


def read_document(data: bytes) -> str:
    try:
        text = open_text(io.BufferedReader(io.BytesIO(data))).read()
        text = as_windows_1252(text) if has_stray_bytes(text) else text
    except (UserError, RecordError, UnicodeError) as error:
        raise UserError(_NOT_TEXT) from error
    if "\x00" in text or data.startswith(GZIP):
        raise UserError(_NOT_TEXT)
    return text
