"""A trace in the webhook's form, which imports back with its labels."""

from typing import Any

from webapp.traces.models import Label, Trace

_AS_STORED = (
    *("messages", "tools", "model", "session_id", "user_id", "group"),
    *("tags", "metadata", "warnings", "split"),
)


def export_trace(trace: Trace) -> dict[str, Any]:
    return {
        "id": trace.external_id,
        "timestamp": trace.timestamp.isoformat(),
        **{name: getattr(trace, name) for name in _AS_STORED},
        "labels": [export_label(label) for label in trace.labels.all()],
    }


def export_label(label: Label) -> dict[str, Any]:
    return {
        "id": label.external_id,
        "verdict": label.verdict,
        "turn": label.turn,
        "note": label.note or None,
        "correction": label.correction or None,
        "source": label.source,
        "evidence": label.evidence,
    }
