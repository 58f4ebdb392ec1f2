"""What became of each record that was sent."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from django.template.defaultfilters import pluralize

from learning.formats.entries import Entry
from learning.types.json_values import storable_text
from webapp.traces.drafts import TraceDraft
from webapp.traces.responses import WebhookReceipt, WebhookRejection

Status = Literal["accepted", "duplicate", "refused", "waiting", "ignored", "part"]
"""`waiting` is a call without messages, and `part` is a further fragment of a counted call."""

NEW_LABELS = "labels"
"""The key under which an import counts its new labels, beside its records' statuses."""
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|\(has: [^)]*\)|\S*\d\S*")

NO_CONTENT_ADVICE = (
    "LLM spans came without their messages. Unless log events bring them, content capture is off: "
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY (in older instrumentation, "
    "true) and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental."
)


@dataclass(frozen=True)
class RecordResult:
    """What became of one record."""

    status: Status
    id: str = ""
    error: str = ""
    draft: TraceDraft | None = None
    """The trace that the record is part of."""
    shift: int = 0
    """How many places later the record's messages stand in that trace."""
    adds_information: bool = False
    """Whether the record told anything that was not known."""
    new_labels: int = 0
    """How many of its labels were stored, and not known already."""


@dataclass
class Receipt:
    """A tally of what became of the records of one request."""

    counts: Counter[str] = field(default_factory=Counter)
    rejected: list[WebhookRejection] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)

    def add(self, entry: Entry, result: RecordResult) -> None:
        self.counts[result.status] += 1
        if result.id:
            self.ids.append(result.id)
        if result.status == "refused":
            prefix = f"Line {entry.line}: " if entry.line else ""
            error = storable_text(prefix + result.error)
            self.rejected.append(WebhookRejection(index=entry.index, error=error))

    def add_all(self, entries: list[Entry], results: list[RecordResult]) -> None:
        for entry, result in zip(entries, results, strict=True):
            self.add(entry, result)

    @property
    def kept_any(self) -> bool:
        """Say whether any record was stored or already known."""
        dropped = self.counts["refused"] + self.counts["ignored"]
        return self.counts.total() > dropped

    def as_response(self) -> WebhookReceipt:
        """Return the webhook's answer, which has the rare counts only where they are not zero."""
        response = WebhookReceipt(
            accepted=self.counts["accepted"],
            duplicates=self.counts["duplicate"],
            rejected=self.rejected,
            ids=self.ids,
        )
        if self.counts["ignored"]:
            response.ignored = self.counts["ignored"]
        if self.counts["waiting"]:
            response.waiting = self.counts["waiting"]
        return response


def position_of(entry: Entry) -> str:
    """Return where an entry stood in its file or request, in words."""
    if entry.line:
        return f"Line {entry.line}"
    return f"Record {entry.index + 1}"


def describe_counts(counts: dict[str, int]) -> str:
    """Put counts into words, such as "12 stored, 3 known, 0 refused; 2 labels added"."""
    descriptions = {
        "accepted": "stored",
        "duplicate": "known",
        "refused": "refused",
    }
    if counts.get("waiting"):
        descriptions["waiting"] = "without messages"
    if counts.get("ignored"):
        descriptions["ignored"] = "not about an LLM"

    parts = []
    for status, description in descriptions.items():
        count = counts.get(status, 0)
        parts.append(f"{count:,} {description}")
    summary = ", ".join(parts)
    if labels := counts.get(NEW_LABELS):
        summary += f"; {labels:,} label{pluralize(labels)} added"
    return summary


def are_alike(error: str, other: str) -> bool:
    """Tell whether two refusals have one cause, whatever values they quote."""
    return _PARTICULARS.sub("", error) == _PARTICULARS.sub("", other)
