"""The models of traces, their labels, their intake and the jobs on them."""

from webapp.traces.models.conversations import (
    AppendedMessage,
    Arm,
    Call,
    Label,
    Lookup,
    PolicyChoice,
    PolicyDecision,
    Score,
    Source,
    Split,
    Stretch,
    Trace,
    Verdict,
)
from webapp.traces.models.intake import IgnoredCount, Original, RefusedRecord, SpanContext
from webapp.traces.models.jobs import BulkAction, BulkJob, ImportJob, Upload
from webapp.traces.models.lists import SavedList

__all__ = [
    "AppendedMessage",
    "Arm",
    "BulkAction",
    "BulkJob",
    "Call",
    "IgnoredCount",
    "ImportJob",
    "Label",
    "Lookup",
    "Original",
    "PolicyChoice",
    "PolicyDecision",
    "RefusedRecord",
    "SavedList",
    "Score",
    "Source",
    "SpanContext",
    "Split",
    "Stretch",
    "Trace",
    "Upload",
    "Verdict",
]
