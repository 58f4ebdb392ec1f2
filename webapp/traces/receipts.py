"""What became of each record."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from learning.formats.entries import Entry
from learning.types.json_values import storable_text
from webapp.traces.drafts import Draft

Status = Literal["accepted", "duplicate", "refused", "waiting", "ignored", "part"]
NO_CONTENT = (
    "LLM spans came without their messages. Unless log events bring them, content capture is off: "
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY (in older instrumentation, "
    "true) and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental."
)


@dataclass(frozen=True)
class RecordResult:
    status: Status
    id: str = ""
    error: str = ""
    draft: Draft | None = None
    shift: int = 0
    """How many places later the record's messages stand in the trace."""
    news: bool = False
    """Whether the record told anything that was not known."""


@dataclass
class Receipt:
    counts: Counter[str] = field(default_factory=Counter)
    rejected: list[dict[str, Any]] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)

    def add(self, entry: Entry, outcome: RecordResult) -> None:
        self.counts[outcome.status] += 1
        if outcome.id:
            self.ids.append(outcome.id)
        if outcome.status == "refused":
            where = f"Line {entry.line}: " if entry.line else ""
            error = storable_text(where + outcome.error)
            self.rejected.append({"index": entry.index, "error": error})


def position_of(entry: Entry) -> str:
    return f"Line {entry.line}" if entry.line else f"Record {entry.index + 1}"


def summary(counts: dict[str, int]) -> str:
    words = {"accepted": "stored", "duplicate": "known", "refused": "refused"}
    rare = {"waiting": "without messages", "ignored": "not about an LLM"}
    words |= {status: word for status, word in rare.items() if counts.get(status)}
    return ", ".join(f"{counts.get(status, 0):,} {word}" for status, word in words.items())
