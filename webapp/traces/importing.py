"""Imports a file, in batches and in constant memory."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from learning.errors import UserError
from learning.formats.entries import Entry, Found, Refused
from learning.formats.reader import Reader, ReadOptions
from webapp.projects.models import Project
from webapp.traces.ingest import batches, ingest
from webapp.traces.receipts import position_of

_PREVIEWED = 5
_SEARCHED_FOR_A_PREVIEW = 2000
GUESSED_ENCODING = "It is not UTF-8, and was read as Windows-1252."


@dataclass
class ImportProgress:
    counts: Counter[str] = field(default_factory=Counter)
    entries: int = 0
    bytes_read: int = 0
    refused: list[str] = field(default_factory=list)
    """In the latest batch."""
    guessed_encoding: bool = False


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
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
    """Yields after each batch has been committed."""
    progress = resume or ImportProgress()
    with _opened(path) as stream:
        reader = Reader(stream, options)
        for batch in batches(islice(reader, progress.entries, None)):
            outcomes = ingest(project=project, entries=batch, via=via)
            progress.counts.update(outcome.status for outcome in outcomes)
            progress.entries += len(batch)
            progress.bytes_read = stream.tell() if stream.seekable() else 0
            progress.guessed_encoding = reader.guessed_encoding
            progress.refused = [
                f"{position_of(entry)} was refused. {outcome.error}"
                for entry, outcome in zip(batch, outcomes, strict=True)
                if outcome.status == "refused"
            ]
            yield progress
    if not progress.entries:
        raise UserError("It holds no records.")


@dataclass
class Preview:
    reader: Reader | None = None
    entries: list[Entry] = field(default_factory=list)
    problem: str = ""


def preview(path: Path, options: ReadOptions) -> Preview:
    """The first few records as they would be read. Nothing is stored."""
    result = Preview()
    try:
        with _opened(path) as stream:
            result.reader = Reader(stream, options)
            early = list(islice(_first_entries(result.reader), _SEARCHED_FOR_A_PREVIEW))
        result.entries = [entry for entry in early if isinstance(entry, Found | Refused)]
        result.problem = "" if early else "It holds no records."
    except UserError as error:
        result.problem = str(error)
    return result


def _first_entries(reader: Reader) -> Iterator[Entry]:
    shown = 0
    for entry in reader:
        yield entry
        if (shown := shown + isinstance(entry, Found | Refused)) == _PREVIEWED:
            return
