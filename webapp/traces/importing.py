"""Imports a file, in batches and in constant memory, or previews its first records."""

import io
import shutil
import tempfile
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
from webapp.traces.receipts import NEW_LABELS, are_alike, position_of

_PREVIEW_RECORDS = 5
# A file can open with many entries that a preview does not show, such as spans about no LLM.
_MAX_ENTRIES_FOR_PREVIEW = 2000
_NO_RECORDS = "It holds no records."
_MAX_HELD_REFUSALS = 10_000


@dataclass
class ImportProgress:
    """How far an import has come."""

    counts: Counter[str] = field(default_factory=Counter)
    """How many records had each status."""
    new_labels: int = 0
    entries: int = 0
    """How many entries have been read, which an import that resumes skips."""
    bytes_read: int = 0
    refused: list[tuple[str, str]] = field(default_factory=list)
    """The position and the cause of each record that was refused in the latest batch."""
    notices: list[str] = field(default_factory=list)
    """What was assumed about the file."""

    @property
    def all_counts(self) -> dict[str, int]:
        """Return the counts as a job stores them, and as `describe_counts` takes them."""
        return {**self.counts, NEW_LABELS: self.new_labels}


class RefusalReport:
    """Words an import's refusals. While all records fail alike it waits, to say so only once."""

    def __init__(self) -> None:
        self._held: list[tuple[str, str]] = []
        self._held_count = 0
        self._all_fail_alike = True

    def add(self, progress: ImportProgress) -> list[str]:
        """Take a batch's refusals, and return the sentences that are ready."""
        refused = progress.refused
        if self._all_fail_alike and progress.counts["refused"] == progress.entries:
            _, first_cause = (self._held or refused)[0]
            if all(are_alike(first_cause, cause) for _, cause in refused):
                self._held += refused[: _MAX_HELD_REFUSALS - len(self._held)]
                self._held_count += len(refused)
                return []

        self._all_fail_alike = False
        return self._release() + _sentences(refused)

    def finish(self) -> list[str]:
        """Return what is left to say."""
        if self._held_count > 1:
            _, cause = self._held[0]
            return [all_refused_alike(self._held_count, cause)]
        return self._release()

    def _release(self) -> list[str]:
        sentences = _sentences(self._held)
        if unlisted := self._held_count - len(self._held):
            sentences.append(f"The next {unlisted:,} records were refused for the same reason.")
        self._held = []
        self._held_count = 0
        return sentences


def _sentences(refused: list[tuple[str, str]]) -> list[str]:
    return [f"{position} was refused. {cause}" for position, cause in refused]


def all_refused_alike(count: int, first_cause: str) -> str:
    """Say once why every record of a file was refused."""
    return f"All {count:,} records were refused for the same reason. The first: {first_cause}"


def notices_about(reader: Reader, options: ReadOptions) -> list[str]:
    """Return a sentence for each choice that the reader made, and that the user could change."""
    notices = []
    if not options.encoding and not reader.encoding.startswith("UTF"):
        notices.append(
            f"It is not UTF-8, and was read as {reader.encoding}. "
            "If its letters look wrong, name its encoding."
        )
    other_sheets = [name for name in reader.sheets if name != reader.sheet]
    if other_sheets and not options.sheet:
        notices.append(
            f"Only the sheet {reader.sheet} is read. "
            f"Import the file again for another: {', '.join(other_sheets)}."
        )
    return notices


@contextmanager
def _open(path: Path | io.BufferedReader) -> Iterator[io.BufferedReader]:
    if not isinstance(path, Path):
        yield path
        return
    try:
        stream = path.open("rb")
    except OSError as error:
        raise UserError(f"It cannot be opened ({error.strerror}).") from error
    with stream:
        if stream.seekable():
            yield stream
            return
        # A reader may go through its stream twice, which a pipe does not allow.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            with open(copy.fileno(), "rb", closefd=False) as copied_stream:
                yield copied_stream


def import_file(
    *,
    project: Project,
    path: Path | io.BufferedReader,
    options: ReadOptions,
    via: str,
    resume: ImportProgress | None = None,
) -> Iterator[ImportProgress]:
    """Import a file or an open one, and yield the progress after each batch has been committed."""
    progress = resume or ImportProgress()
    with _open(path) as stream:
        reader = Reader(stream, options)
        progress.notices = notices_about(reader, options)
        unread = islice(reader, progress.entries, None)
        for batch in batches(unread):
            results = ingest(project=project, entries=batch, via=via)
            progress.counts.update(result.status for result in results)
            progress.entries += len(batch)
            progress.new_labels += sum(result.new_labels for result in results)
            progress.bytes_read = stream.tell()
            progress.refused = [
                (position_of(entry), result.error)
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


def preview(path: Path | io.BufferedReader, options: ReadOptions) -> Preview:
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
