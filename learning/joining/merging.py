from collections.abc import Sequence
from typing import Any

from learning.formats.native import SPLITS, TraceRecord


def with_details_of(trace: TraceRecord, others: Sequence[TraceRecord]) -> TraceRecord:
    """Adds all but the others' messages and calls. Where they disagree, the first wins."""
    records = [trace, *others]
    merged: dict[str, Any] = {
        name: next((value for it in records if (value := getattr(it, name))), getattr(trace, name))
        for name in ("model", "session_id", "user_id", "group", "timestamp")
    }
    merged["tags"] = list(dict.fromkeys(tag for it in records for tag in it.tags))
    merged["warnings"] = sorted({warning for it in records for warning in it.warnings})
    merged["metadata"] = {k: v for it in reversed(records) for k, v in it.metadata.items()}
    tools, names = list(trace.tools), set(map(_name, trace.tools))
    for other in others:
        if other.tools is not trace.tools:
            tools += [tool for tool in other.tools if _name(tool) not in names]
            names.update(map(_name, other.tools))
    # Where parts of a conversation were used before they met, the more guarded split holds.
    splits = [it.split for it in records if it.split]
    merged |= {"tools": tools, "split": max(splits, key=SPLITS.index, default=None)}
    return trace.model_copy(update=merged)


def _name(tool: dict[str, Any]) -> str:
    function = tool.get("function")
    return str(function.get("name") if isinstance(function, dict) else tool)
