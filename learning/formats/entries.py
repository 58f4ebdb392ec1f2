"""What a reader finds in a request or a file."""

from dataclasses import dataclass, field
from typing import Literal

from learning.formats.native import TraceRecord


@dataclass(frozen=True)
class RawRecord:
    """A record as it was sent. It is stored, so that it can be exported or read again."""

    format: Literal["json", "otlp-span", "otlp-event"]
    data: bytes


@dataclass(kw_only=True)
class RowIdentity:
    """How a table's row is recognised when it is imported again."""

    keys: list[str] = field(default_factory=list)
    """Hashes of its cells, with its label and without, which no choice of columns changes."""
    other_ids: list[str] = field(default_factory=list)
    """The ids that it would have had under other choices."""
    has_own_id: bool = False
    """Whether a column gives its id."""
    editor: str = ""
    """For a row of Tracewheel's CSV export, the source of a label that was changed in the sheet."""


@dataclass(kw_only=True, eq=False)
class Entry:
    """One result of reading a record. Each subclass is one kind of result."""

    index: int = 0
    """The record's position, from 0. One record can give several entries."""
    line: int | None = None
    """The line on which the record begins, if it is a row of a sheet."""


@dataclass(eq=False)
class TraceEntry(Entry):
    """A conversation, or one model call, that is ready to be stored."""

    record: TraceRecord
    raw: RawRecord | None
    """The record as it was sent, or None where another entry carries it."""
    should_join: bool = False
    """Whether this is one call, to be joined with the others of its conversation."""
    row: RowIdentity | None = None
    """It is set if the record is a table's row."""


@dataclass(eq=False)
class FragmentEntry(Entry):
    """A span without messages, or a log event: one part of a call whose parts arrive separately."""

    key: str
    """The trace id and span id that all the parts of the call share."""
    raw: RawRecord


@dataclass(eq=False)
class IgnoredEntry(Entry):
    """A record that is not about a call to an LLM."""


@dataclass(eq=False)
class ContextEntry(IgnoredEntry):
    """A span that names the user or session of the calls under it."""

    thread: str
    """OpenTelemetry's trace id."""
    span: str
    """The span's id. It is empty for a root span, which is above all of its thread's calls."""
    user_id: str
    session_id: str


@dataclass(eq=False)
class RefusedEntry(Entry):
    """A record that cannot be read, with the reason to show to its sender."""

    error: str
    raw: RawRecord | None = None
