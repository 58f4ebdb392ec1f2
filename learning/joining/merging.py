"""Merges the details of several records of one conversation: its tags, tools, split and so on."""

import json
from collections.abc import Sequence
from typing import Any

from learning.formats.native import SPLITS, CallRecord, TraceRecord
from learning.formats.request_settings import merged_settings
from learning.types import RequestSettings

_SINGLE_VALUED_FIELDS = ("model", "session_id", "user_id", "group", "timestamp")


def merge_details(trace: TraceRecord, others: Sequence[TraceRecord]) -> TraceRecord:
    """Return the trace with the other records' details, but not their messages or calls.

    Where records disagree, the first wins.
    """
    records = [trace, *others]
    tags: list[str] = []
    warnings: set[str] = set()
    for record in records:
        tags += record.tags
        warnings.update(record.warnings)

    metadata: dict[str, Any] = {}
    for record in reversed(records):
        metadata.update(record.metadata)

    changes = {name: _first_value(records, name) for name in _SINGLE_VALUED_FIELDS}
    changes |= {
        "tags": list(dict.fromkeys(tags)),
        "warnings": sorted(warnings),
        "metadata": metadata,
        "request_settings_history": _merged_settings_history(records),
        "tools": merged_tools(trace, others),
        "split": _strictest_split(records),
    }
    return trace.model_copy(update=changes)


def settings_of_duplicates(preferred: CallRecord, other: CallRecord) -> RequestSettings | None:
    """Return the settings of a call that was reported twice."""
    if preferred.candidate and not other.candidate:
        # The gateway saw the whole request, so a setting that it lacks was not sent.
        return preferred.request_settings
    return merged_settings(preferred.request_settings, other.request_settings)


def _first_value(records: Sequence[TraceRecord], name: str) -> Any:
    """Return the field's value in the first record where it is not empty."""
    for record in records:
        if value := getattr(record, name):
            return value
    return getattr(records[0], name)


def _merged_settings_history(records: Sequence[TraceRecord]) -> dict[int, RequestSettings]:
    history: dict[int, RequestSettings] = {}
    for record in records:
        for turn, settings in record.request_settings_history.items():
            history[turn] = merged_settings(history.get(turn), settings) or settings
    return history


def merged_tools(trace: TraceRecord, others: Sequence[TraceRecord]) -> list[dict[str, Any]]:
    """Return the trace's tools, and after them those that only the others define."""
    tools = list(trace.tools)
    names = {_tool_name(tool) for tool in tools}
    for other in others:
        # The calls of one stored trace share its list of tools.
        if other.tools is trace.tools:
            continue
        tools += [tool for tool in other.tools if _tool_name(tool) not in names]
        names.update(_tool_name(tool) for tool in other.tools)
    return tools


def _tool_name(tool: dict[str, Any]) -> str:
    function = tool.get("function")
    if isinstance(function, dict):
        return str(function.get("name"))
    # A provider's own tool has no name, and two reports of it may order its keys differently.
    return json.dumps(tool, sort_keys=True)


def _strictest_split(records: Sequence[TraceRecord]) -> str | None:
    """Return the split that is furthest from training.

    Parts of a conversation may have been used before they met, and held-out must stay held out.
    """
    splits = [record.split for record in records if record.split]
    return max(splits, key=SPLITS.index, default=None)
