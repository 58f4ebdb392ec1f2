"""Reads the body of a request to the webhook or to OTLP, into batches that are ready to store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from learning.errors import UserError
from learning.formats import otlp
from learning.formats.entries import Entry, RefusedEntry
from learning.formats.reader import ReadOptions, read_bytes
from learning.types.json_size import MAX_OTLP_VALUES
from learning.types.json_values import parse_request
from webapp.projects.models import Project
from webapp.traces.ingest import batches, without_admin_fields
from webapp.traces.label_limits import refusing_large_labels

_MAX_REFUSED = 10_000

BodyReader = Callable[[bytes, bool], Iterable[Entry]]
"""Takes a request's body, and whether its key has the admin scope."""


@dataclass(frozen=True)
class IntakeRequest:
    """A request that has been received and authenticated."""

    project: Project
    via: str
    """The route's path."""
    body: bytes
    read: BodyReader
    trusted: bool
    """Whether its key has the admin scope."""

    def batches(self) -> Iterator[list[Entry]]:
        """Read the body, one batch at a time."""
        entries = _until_too_many_refused(self.read(self.body, self.trusted))
        if not self.trusted:
            entries = without_admin_fields(entries)
        return batches(refusing_large_labels(entries))


def read_any_format(body: bytes, trusted: bool) -> Iterator[Entry]:
    """Read a request to the webhook."""
    label_source = "reviewer" if trusted else "user"
    options = ReadOptions(label_source=label_source, only_utf_8=True)
    entries = iter(read_bytes(body, options))
    first = next(entries, None)
    if first is None:
        raise UserError("The request holds no trace.")
    yield first
    yield from entries


def read_otlp(signal: otlp.Signal, is_json: bool, body: bytes, trusted: bool) -> Iterator[Entry]:
    """Read an OTLP request, in JSON or protobuf."""
    if is_json or body.startswith(b"{"):
        request = parse_request(body, MAX_OTLP_VALUES)
        if not isinstance(request, dict):
            raise UserError("An OTLP request must be a JSON object.")
        entries = otlp.read_json_request(request)
    else:
        entries = otlp.read_protobuf(body, signal)

    for index, entry in enumerate(entries):
        entry.index = index
        yield entry


def _until_too_many_refused(entries: Iterable[Entry]) -> Iterator[Entry]:
    refused = 0
    for entry in entries:
        if isinstance(entry, RefusedEntry):
            refused += 1
        if refused > _MAX_REFUSED:
            cause = (
                f"{_MAX_REFUSED:,} records were refused, so this one and the rest were not read."
            )
            yield RefusedEntry(cause, index=entry.index)
            return
        yield entry
