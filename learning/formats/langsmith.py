"""LangSmith's runs, as its API, its SDKs and its exports give them."""

from collections.abc import Iterator
from typing import Any

from learning.errors import RecordError
from learning.formats.errors import failed_call
from learning.formats.free_form import read_traced_call
from learning.formats.native import LabelRecord, TraceRecord
from learning.formats.parts import Json, first_present, usage_of
from learning.formats.scores import read_scores
from learning.formats.times import latency_ms
from learning.formats.tools import tools_in
from learning.formats.validation import read_as
from learning.formats.verdicts import names_a_verdict
from learning.types import digest
from learning.types.json_values import parse_if_json

NAME = "a LangSmith run"

# A run's own `session_id` is its project.
_SESSION_FIELDS = ("session_id", "thread_id", "conversation_id")
_VERDICTS = {1: "good", 0: "bad"}


def recognises(raw: Json) -> bool:
    """Tell whether a record is one of LangSmith's runs."""
    return "run_type" in raw and "inputs" in raw and "messages" not in raw


def read(raw: Json) -> list[TraceRecord]:
    """Return one record for each model call in a run, or under it."""
    calls = list(_model_calls_in(raw))
    # In a flat export, a chain only repeats what the records of its model calls hold.
    stands_alone = raw.get("child_run_ids") == [] and not raw.get("parent_run_id")
    if not calls and stands_alone and raw["run_type"] == "chain":
        calls = [raw]

    answered = [run for run in calls if run.get("outputs") and not run.get("error")]
    if calls and not answered:
        if error := calls[-1].get("error"):
            raise failed_call(error)
        raise RecordError("This LangSmith run has no outputs.")

    records = [_read_run(run, root=raw) for run in answered]
    for run, record in zip(answered, records, strict=True):
        _add_feedback(record, run, turn=record.calls[0].turn)
    if records and answered[-1] is not raw:
        _add_feedback(records[-1], raw, turn=None)
    return records


def _model_calls_in(run: Json) -> Iterator[Json]:
    """Yield the innermost runs that call a model, in order of time."""
    children = sorted(run.get("child_runs") or [], key=lambda child: str(child.get("start_time")))
    inner = [call for child in children for call in _model_calls_in(child)]
    if inner:
        yield from inner
    elif str(run.get("run_type")).lower() in ("llm", "chat_model"):
        yield run


def _read_run(run: Json, root: Json) -> TraceRecord:
    parameters = _extra_of(run).get("invocation_params") or {}
    metadata = (_extra_of(root).get("metadata") or {}) | (_extra_of(run).get("metadata") or {})
    call = read_traced_call(run["inputs"], _outputs_of(run), [parameters])

    counts = {name: run.get(name) for name in ("prompt_tokens", "completion_tokens")}
    model = first_present(parameters, "model", "model_name") or metadata.get("ls_model_name")
    call_fields = {
        "key": run.get("id") or digest(run),
        "thread": run.get("trace_id") or root.get("id"),
        "span": run.get("id"),
        "model": call.model or model,
        "usage": usage_of(counts) | call.usage,
        "timestamp": run.get("start_time"),
        "latency_ms": latency_ms(run.get("start_time"), run.get("end_time")),
    }
    trace_fields = {
        "tools": call.tools or tools_in(parameters),
        "user_id": metadata.get("user_id"),
        "session_id": first_present(metadata, *_SESSION_FIELDS),
        "tags": parse_if_json(run.get("tags")),
        "metadata": metadata,
    }
    return call.to_record(call_fields, trace_fields)


def _extra_of(run: Json) -> Json:
    return dict(parse_if_json(run.get("extra")) or {})


def _outputs_of(run: Json) -> Any:
    """Return what the run gave. Python's SDK and JavaScript's each wrap what is no object."""
    outputs = parse_if_json(run["outputs"])
    if isinstance(outputs, dict) and outputs.keys() in ({"output"}, {"outputs"}):
        [outputs] = outputs.values()
    match outputs:
        case ["assistant" | "ai", str(text)]:
            return {"role": "assistant", "content": text}
    return outputs


def _add_feedback(record: TraceRecord, run: Json, turn: int | None) -> None:
    """Keep each kind of feedback's mean as a score. A unanimous verdict also becomes a label."""
    statistics = parse_if_json(run.get("feedback_stats")) or {}
    means = read_scores({name: fields.get("avg") for name, fields in statistics.items()}).numbers
    # The smallest record that holds the scores has them validated like any others.
    record.scores |= read_as(
        TraceRecord, {"messages": record.messages[-1:], "scores": means}
    ).scores
    for name, mean in means.items():
        if names_a_verdict(name) and mean in _VERDICTS:
            label = {"verdict": _VERDICTS[int(mean)], "turn": turn}
            record.labels.append(read_as(LabelRecord, label))
