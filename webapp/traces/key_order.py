"""Gives tool definitions back the order of their keys, after PostgreSQL's jsonb has sorted them.

Only migrations use this, for rows that were stored before `OrderedJSONField` held them.
"""

from typing import Any

from learning.types.json_values import dump_json

Tools = list[dict[str, Any]]


def in_sent_order(stored: Tools, sent: Tools) -> Tools | None:
    """Return the stored tools with their keys as they were sent, or None if nothing would change.

    The values stay the stored ones, which jsonb may have respelled, so no hash of them changes.
    """
    tools = []
    for tool in stored:
        # A tool that is not sorted has its own order still, or has been given it back.
        if _is_sorted(tool) and tool in sent:
            sent_tool = sent[sent.index(tool)]
            tool = _ordered_like(tool, sent_tool)
        tools.append(tool)
    if dump_json(tools) == dump_json(stored):
        return None
    return tools


def copy_order_from_traces(model: Any, trace_model: Any) -> None:
    """Reorder the `tools` of each row of a model that copied them from the trace in `trace_id`."""
    pks = list(model.objects.values_list("pk", flat=True))
    for pk in pks:
        row = model.objects.only("project", "trace_id", "tools").get(pk=pk)
        if not row.tools:
            continue
        traces = trace_model.objects.filter(project=row.project_id, external_id=row.trace_id)
        sent = traces.values_list("tools", flat=True).first() or []
        tools = in_sent_order(row.tools, sent)
        if tools:
            model.objects.filter(pk=pk).update(tools=tools)


def _is_sorted(value: Any) -> bool:
    """Tell whether each object's keys are in jsonb's order: by length, and then by their bytes."""
    if isinstance(value, list):
        return all(_is_sorted(item) for item in value)
    if not isinstance(value, dict):
        return True
    keys = [key.encode() for key in value]
    sorted_keys = sorted(keys, key=lambda key: (len(key), key))
    if keys != sorted_keys:
        return False
    return all(_is_sorted(item) for item in value.values())


def _ordered_like(value: Any, example: Any) -> Any:
    """Return a JSON value with its keys in the order of an equal one's, at every depth."""
    if isinstance(value, list):
        pairs = zip(value, example, strict=True)
        return [_ordered_like(item, example_item) for item, example_item in pairs]
    if isinstance(value, dict):
        return {key: _ordered_like(value[key], example[key]) for key in example}
    return value
