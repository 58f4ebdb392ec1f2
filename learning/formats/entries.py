"""What a reader finds in a request or a file."""

from dataclasses import dataclass
from typing import Literal

from learning.formats.native import TraceRecord


@dataclass(frozen=True)
class Raw:
    """A record as it was sent."""

    format: Literal["json", "otlp-span", "otlp-event"]
    data: bytes


@dataclass(kw_only=True, eq=False)
class Entry:
    index: int = 0
    """The record's position, from 0. One record can give several entries."""
    line: int | None = None


@dataclass(eq=False)
class Found(Entry):
    record: TraceRecord
    raw: Raw | None
    joins: bool = False
    """Whether this is one call, to be joined with the others of its conversation."""


@dataclass(eq=False)
class Fragment(Entry):
    """A span without messages, or a log event: part of a call whose other parts come apart."""

    key: str
    raw: Raw


@dataclass(eq=False)
class Ignored(Entry):
    """Not about an LLM."""


@dataclass(eq=False)
class Context(Ignored):
    """A span that names the user or session of the calls under it."""

    thread: str
    span: str
    """Empty for a root span, which is above all of its thread's calls."""
    user_id: str
    session_id: str


@dataclass(eq=False)
class Refused(Entry):
    error: str
    raw: Raw | None = None
