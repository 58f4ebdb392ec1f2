"""Langfuse exports: a trace with its observations, a bare trace, or a bare observation."""

import re
from datetime import datetime
from typing import Any

from learning.errors import RecordError
from learning.formats.loose import read_loosely
from learning.formats.native import LabelRecord, TraceRecord, read_as
from learning.formats.parts import Json, first, tool_definition, usage_of
from learning.formats.request_settings import parsed_parameters
from learning.formats.verdicts import verdict_of
from learning.types.json_values import unwrap

NAME = "a Langfuse export"
_SOURCES = {"ANNOTATION": "reviewer", "EVAL": "judge"}
# Only its name says whether a score of 1 is good: "toxic" is not a verdict.
_VERDICT_NAME = re.compile(r"(user|human)?(feedback|thumbs|verdict|correct|correctness|helpful)")


def recognises(raw: Json) -> bool:
    return "messages" not in raw and (
        "observations" in raw
        or ("traceId" in raw and "type" in raw)
        or ("input" in raw and not raw.keys().isdisjoint({"projectId", "htmlPath", "bookmarked"}))
    )


def read(raw: Json) -> list[TraceRecord]:
    if "traceId" in raw:
        owner = raw | {"id": raw["traceId"], "name": raw.get("traceName")}
        return [_record(it, owner, it["id"]) for it in _generations([raw])]
    trace = raw.get("trace") or raw
    calls = _generations(raw.get("observations") or trace.get("observations") or [])
    if not calls and trace.get("output") in (None, ""):
        raise RecordError("This Langfuse trace has no generation and no output.")
    whole = {name: _unquoted(trace.get(name)) for name in ("input", "output")}
    calls = calls or [whole | {"startTime": trace.get("timestamp")}]
    # Beside the answer, a trace may hold calls that classify the question or write a title.
    answers = [call for call in calls if _said(call["output"]) == _said(whole["output"])]
    main = (answers or calls)[-1]
    records = [_record(call, trace, trace["id"] if call is main else call["id"]) for call in calls]
    by_span = {record.calls[0].span: record for record in records}
    for score in raw.get("scores") or trace.get("scores") or []:
        if isinstance(score, dict):
            named = by_span.get(score.get("observationId") or "none")
            sure = bool(named or answers) or len(calls) == 1
            _add_score(named or records[calls.index(main)], score, may_label=sure)
    return records


def _said(output: Any) -> Any:
    return read_loosely(None, output).messages[-1].get("content")


def _generations(observations: list[Any]) -> list[Json]:
    """In order of time. SDKs wrap generations in generations, and the innermost is the call."""
    found = [
        observation
        for observation in observations
        if isinstance(observation, dict)
        and observation.get("type") == "GENERATION"
        and observation.get("output")
    ]
    parents = {it.get("parentObservationId") for it in found}
    return sorted((it for it in found if it["id"] not in parents), key=lambda it: it["startTime"])


def _record(generation: Json, trace: Json, key: str) -> TraceRecord:
    call = read_loosely(generation.get("input"), generation["output"])
    started = generation.get("startTime")
    ended = generation.get("endTime")
    counts = first(generation, "usageDetails", "usage") or {
        "input": generation.get("inputUsage"),
        "output": generation.get("outputUsage"),
    }
    facts = {
        "key": key,
        "names_trace": key == trace["id"],
        "thread": trace["id"],
        "span": generation.get("id"),
        "model": first(generation, "model", "providedModelName"),
        "usage": usage_of(unwrap(counts)),
        "timestamp": started,
    }
    if started and ended:
        took = datetime.fromisoformat(ended) - datetime.fromisoformat(started)
        facts["latency_ms"] = max(0, round(1000 * took.total_seconds()))
    metadata = _metadata(generation)
    call.requests += [
        parsed_parameters(generation.get("modelParameters")),
        # Langfuse's wrapper of OpenAI's client keeps this one setting in the metadata.
        parsed_parameters({"response_format": metadata.get("response_format")}),
    ]
    attributes = metadata.get("attributes") or {}
    fields = {
        "user_id": trace.get("userId"),
        "session_id": trace.get("sessionId"),
        "tags": trace.get("tags"),
        "tools": [tool_definition(it) for it in unwrap(attributes.get("ai.prompt.tools")) or []],
        "metadata": {name: trace[name] for name in ("name", "environment") if trace.get(name)}
        | _metadata(trace),
    }
    return call.record(facts, fields)


def _metadata(owner: Json) -> Json:
    metadata = unwrap(owner.get("metadata")) or {}
    return metadata if isinstance(metadata, dict) else {"metadata": metadata}


def _unquoted(value: Any) -> Any:
    """Langfuse's own pages export a trace's text as a JSON string."""
    if isinstance(value, str) and value.startswith('"'):
        listed = unwrap(f"[{value}]")
        return listed[0] if isinstance(listed, list) and len(listed) == 1 else value
    return value


def _add_score(record: TraceRecord, score: Json, may_label: bool) -> None:
    name = score["name"]
    value = score.get("value")
    if type(value) in (int, float) and score.get("dataType") != "CATEGORICAL":
        probe = {"messages": record.messages[-1:], "scores": {name: value}}
        record.scores |= read_as(TraceRecord, probe).scores
    # Among numbers, 1 may as well be one star out of five.
    rating = score.get("dataType") == "NUMERIC" and not re.search("feedback|thumbs", name.lower())
    verdict = verdict_of(score.get("stringValue") or value)
    if (
        may_label
        and verdict
        and not rating
        and _VERDICT_NAME.fullmatch(re.sub(r"[\W_]", "", name.lower()))
    ):
        label = {
            "id": score.get("id"),
            "verdict": verdict,
            "note": score.get("comment"),
            "source": _SOURCES.get(score.get("source", ""), "user"),
            "turn": record.calls[0].turn if score.get("observationId") else None,
        }
        record.labels.append(read_as(LabelRecord, label))
