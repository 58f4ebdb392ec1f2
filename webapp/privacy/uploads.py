"""Finds and deletes the uploaded files that hold an end user's data, and spares all others."""

import html
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from io import BufferedReader
from lzma import LZMAError
from typing import IO
from zipfile import BadZipFile, ZipFile, is_zipfile

from learning.errors import UserError
from learning.formats import table, workbooks
from learning.formats.entries import Entry
from learning.formats.reader import Reader, ReadOptions
from learning.formats.text import DAMAGE_ERRORS, decompressed
from learning.types.json_values import as_text
from webapp.core.jobs import ACTIVE, State
from webapp.core.storage.errors import DamagedFile
from webapp.core.storage.files import store
from webapp.core.storage.names import UPLOADS
from webapp.privacy.mentions import Mentions, text_of_record
from webapp.privacy.short_writes import short_write
from webapp.projects.models import Project
from webapp.traces.models import ImportJob, Upload

_IMPORT_IS_OVER = [State.DONE, State.CANCELLED]
_CHUNK_BYTES = 1 << 20
# An id that lies across two chunks is whole in this much of the first, together with the second.
_OVERLAP_BYTES = 4000
_XML_TAG = re.compile(r"<[^<>]*>")
# zipfile raises RuntimeError for a part that has a password or an unknown compression.
_ARCHIVE_ERRORS = (BadZipFile, RuntimeError, ValueError, OSError, LZMAError, *DAMAGE_ERRORS)


def uploads_holding(project: Project, mentions: Mentions) -> list[Upload]:
    """Return the uploads that name the user, of those that an import may still read."""
    uploads = project.uploads.exclude(job__state__in=_IMPORT_IS_OVER).select_related("job")
    return [upload for upload in uploads if _holds(upload, mentions)]


def finish_imports(uploads: list[Upload]) -> bool:
    """Carry out the queued imports of these files, and say whether none is still under way.

    They bring other people's traces too, so they are not cancelled.
    """
    active_imports = ImportJob.objects.filter(upload__in=uploads, state__in=ACTIVE)
    for pk in list(active_imports.values_list("pk", flat=True)):
        ImportJob.perform(pk)
    return not active_imports.exists()


def delete_uploads(project: Project, uploads: list[Upload]) -> int:
    """Delete these files and all that are imported already, and count those that never were."""
    stored_names = {file.name for file in store().walk(UPLOADS)}
    for imported in project.uploads.filter(job__state__in=_IMPORT_IS_OVER):
        if imported.file_name in stored_names:
            store().delete(imported.file_name)

    count = 0
    for upload in uploads:
        # The file goes first, since nothing would lead a second attempt to it without its row.
        store().delete(upload.file_name)
        with short_write(project):
            row = project.uploads.filter(pk=upload.pk).exclude(job__state__in=_IMPORT_IS_OVER)
            count += row.count()
            row.delete()
    return count


def _holds(upload: Upload, mentions: Mentions) -> bool:
    job = getattr(upload, "job", None)
    options = ReadOptions(**job.options) if job else ReadOptions()
    try:
        stored = store().reading(upload.file_name)
    except FileNotFoundError:
        return False
    except DamagedFile:
        # It cannot be searched, and no import can read it, so it goes.
        return True
    with stored:
        return (
            any(map(mentions.in_record, _texts_in(stored)))
            or any(map(mentions.in_record, _rows_of_all_sheets(stored)))
            or _records_name_user(stored, options, mentions)
        )


def _from_start(stored: BufferedReader) -> BufferedReader:
    """Open a file once more, as a stream that a reader may close."""
    os.lseek(stored.fileno(), 0, os.SEEK_SET)
    return open(stored.fileno(), "rb", closefd=False)


def _texts_in(stored: BufferedReader) -> Iterator[str]:
    """Yield the file as text, which also reaches what no reader takes for a record."""
    with _from_start(stored) as file:
        yield from _chunks(file)
    with suppress(*DAMAGE_ERRORS), _from_start(stored) as file:
        if (unpacked := decompressed(file)) is not file:
            yield from _chunks(unpacked)
    yield from _texts_in_archive(stored)


def _texts_in_archive(stored: BufferedReader) -> Iterator[str]:
    """Yield the text of each part of a zip archive, such as a workbook's hidden sheets."""
    with suppress(*_ARCHIVE_ERRORS), _from_start(stored) as zipped, ZipFile(zipped) as archive:
        for member in archive.infolist():
            is_xml = member.filename.endswith(".xml")
            with archive.open(member) as file:
                for text in _chunks(file):
                    yield html.unescape(_XML_TAG.sub("\t", text)) if is_xml else text


def _chunks(file: IO[bytes]) -> Iterator[str]:
    chunk = b""
    while more := file.read(_CHUNK_BYTES):
        chunk = chunk[-_OVERLAP_BYTES:] + more
        yield chunk.decode(errors="replace")


def _rows_of_all_sheets(stored: BufferedReader) -> Iterator[str]:
    """Yield a workbook's rows as JSON, where a number stands beside its column's name."""
    with _from_start(stored) as file:
        if not is_zipfile(file):
            return
    with suppress(UserError), _from_start(stored) as file:
        for rows in workbooks.read_sheets(file).values():
            header = table.find_sheet_header(rows, requested=[])
            names = table.column_names(header) if header else []
            for cells in rows:
                yield as_text(dict(zip(names, cells, strict=False)))


def _records_name_user(stored: BufferedReader, options: ReadOptions, mentions: Mentions) -> bool:
    """Search the records that an import would read, whatever the file's format and encoding."""
    with suppress(UserError):
        with _from_start(stored) as stream:
            columns = Reader(stream, options).columns
        if columns and columns.problem:
            # Each row keeps all its cells under any choice of columns.
            any_choice = dict(zip(("input", "output"), columns.headers, strict=False))
            options = replace(options, columns=any_choice)
        with _from_start(stored) as stream:
            return any(_entry_names_user(entry, mentions) for entry in Reader(stream, options))
    return False


def _entry_names_user(entry: Entry, mentions: Mentions) -> bool:
    # A trace has its user in its record, and a span's context in itself.
    user_id = getattr(getattr(entry, "record", entry), "user_id", "")
    raw = getattr(entry, "raw", None)
    return user_id in mentions.ids or bool(raw and mentions.in_record(text_of_record(raw)))
