import json
from collections.abc import Sequence
from typing import Any

from learning.formats.native import SPLITS, CallRecord, TraceRecord
from learning.formats.request_settings import merged_settings
from learning.types import RequestSettings


def with_details_of(trace: TraceRecord, others: Sequence[TraceRecord]) -> TraceRecord:
    """Adds all but the others' messages and calls. Where they disagree, the first wins."""
    records = [trace, *others]
    merged: dict[str, Any] = {
        name: next(
            (value for record in records if (value := getattr(record, name))), getattr(trace, name)
        )
        for name in ("model", "session_id", "user_id", "group", "timestamp")
    }
    merged["tags"] = list(dict.fromkeys(tag for record in records for tag in record.tags))
    merged["warnings"] = sorted({warning for record in records for warning in record.warnings})
    merged["metadata"] = {k: v for record in reversed(records) for k, v in record.metadata.items()}
    merged["request_settings_history"] = _settings_history(records)
    tools = list(trace.tools)
    names = set(map(_name, trace.tools))
    for other in others:
        if other.tools is not trace.tools:
            tools += [tool for tool in other.tools if _name(tool) not in names]
            names.update(map(_name, other.tools))
    # Where parts of a conversation were used before they met, the more guarded split holds.
    splits = [record.split for record in records if record.split]
    merged |= {"tools": tools, "split": max(splits, key=SPLITS.index, default=None)}
    return trace.model_copy(update=merged)


def _settings_history(records: Sequence[TraceRecord]) -> dict[int, RequestSettings]:
    history: dict[int, RequestSettings] = {}
    for record in records:
        for turn, settings in record.request_settings_history.items():
            history[turn] = merged_settings(history.get(turn), settings) or settings
    return history


def _name(tool: dict[str, Any]) -> str:
    function = tool.get("function")
    if isinstance(function, dict):
        return str(function.get("name"))
    # A provider's own tool has no name, and two reports of it may order its keys differently.
    return json.dumps(tool, sort_keys=True)


def settings_of_duplicates(preferred: CallRecord, other: CallRecord) -> RequestSettings | None:
    """Return the settings of a call that was reported twice."""
    if preferred.candidate and not other.candidate:
        # The gateway saw the whole request, so a setting that it lacks was not sent.
        return preferred.request_settings
    return merged_settings(preferred.request_settings, other.request_settings)
