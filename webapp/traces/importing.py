"""Imports a file, in batches and in constant memory, or previews its first records."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from learning.errors import UserError
from learning.formats.entries import Entry, RefusedEntry, TraceEntry
from learning.formats.reader import Reader, ReadOptions
from webapp.projects.models import Project
from webapp.traces.ingest import batches, ingest
from webapp.traces.receipts import position_of

_PREVIEW_RECORDS = 5
# A file can open with many entries that a preview does not show, such as spans about no LLM.
_MAX_ENTRIES_FOR_PREVIEW = 2000
_NO_RECORDS = "It holds no records."
GUESSED_ENCODING = "It is not UTF-8, and was read as Windows-1252."


@dataclass
class ImportProgress:
    """How far an import has come."""

    counts: Counter[str] = field(default_factory=Counter)
    """How many records had each status."""
    entries: int = 0
    """How many entries have been read, which an import that resumes skips."""
    bytes_read: int = 0
    refused: list[str] = field(default_factory=list)
    """A sentence for each record that was refused in the latest batch."""
    guessed_encoding: bool = False


@contextmanager
def _open(path: Path) -> Iterator[io.BufferedReader]:
    try:
        stream = path.open("rb")
    except OSError as error:
        raise UserError(f"It cannot be opened ({error.strerror}).") from error
    with stream:
        yield stream


def import_file(
    *,
    project: Project,
    path: Path,
    options: ReadOptions,
    via: str,
    resume: ImportProgress | None = None,
) -> Iterator[ImportProgress]:
    """Import a file, and yield the progress after each batch has been committed."""
    progress = resume or ImportProgress()
    with _open(path) as stream:
        reader = Reader(stream, options)
        unread = islice(reader, progress.entries, None)
        for batch in batches(unread):
            results = ingest(project=project, entries=batch, via=via)
            progress.counts.update(result.status for result in results)
            progress.entries += len(batch)
            progress.bytes_read = stream.tell() if stream.seekable() else 0
            progress.guessed_encoding = reader.guessed_encoding
            progress.refused = [
                f"{position_of(entry)} was refused. {result.error}"
                for entry, result in zip(batch, results, strict=True)
                if result.status == "refused"
            ]
            yield progress
    if not progress.entries:
        raise UserError(_NO_RECORDS)


@dataclass
class Preview:
    """A file's first records, as they would be read."""

    reader: Reader | None = None
    entries: list[TraceEntry | RefusedEntry] = field(default_factory=list)
    problem: str = ""
    """Why the file cannot be imported, if it cannot."""


def preview(path: Path, options: ReadOptions) -> Preview:
    """Read the first few records of a file. Nothing is stored."""
    reader = None
    try:
        with _open(path) as stream:
            reader = Reader(stream, options)
            entries = _first_entries(reader)
    except UserError as error:
        return Preview(reader, problem=str(error))

    if not entries:
        return Preview(reader, problem=_NO_RECORDS)
    records = [entry for entry in entries if isinstance(entry, TraceEntry | RefusedEntry)]
    return Preview(reader, records)


def _first_entries(reader: Reader) -> list[Entry]:
    entries = []
    record_count = 0
    for entry in islice(reader, _MAX_ENTRIES_FOR_PREVIEW):
        entries.append(entry)
        if isinstance(entry, TraceEntry | RefusedEntry):
            record_count += 1
        if record_count == _PREVIEW_RECORDS:
            break
    return entries
