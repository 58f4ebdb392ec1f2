"""The limit on the texts of a new label. Labels from files are not held to it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from learning.errors import UserError
from learning.formats.entries import Entry, RefusedEntry, TraceEntry
from learning.types.json_values import TOO_DEEP, as_text

_MAX_MEGABYTES = 1


def check_label_size(fields: Mapping[str, Any]) -> None:
    """Raise UserError if the note, the correction or the corrected call is too large."""
    for name in ("note", "correction", "corrected_call"):
        try:
            text = as_text(fields.get(name))
        except RecursionError as error:
            raise UserError(TOO_DEEP) from error
        if len(text.encode(errors="replace")) > _MAX_MEGABYTES << 20:
            raise UserError(f"The {name} is larger than {_MAX_MEGABYTES} MB: shorten it.")


def refusing_large_labels(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the entries, with a refusal in place of each trace whose new label is too large.

    A label with `created_at` is from an export, and is kept whatever its size.
    """
    for entry in entries:
        if isinstance(entry, TraceEntry):
            try:
                for label in entry.record.labels:
                    if label.created_at is None:
                        check_label_size(label.model_dump())
            except UserError as error:
                entry = RefusedEntry(str(error), entry.raw, index=entry.index, line=entry.line)
        yield entry
