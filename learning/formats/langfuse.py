"""Langfuse exports: a trace with its observations, a bare trace, or a bare observation."""

import re
from datetime import datetime
from typing import Any

from learning.errors import RecordError
from learning.formats.free_form import read_free_form
from learning.formats.native import LabelRecord, TraceRecord, read_as
from learning.formats.parts import Json, first_present, tool_definitions, usage_of
from learning.formats.request_settings import parsed_parameters
from learning.formats.verdicts import verdict_of
from learning.types.json_values import parse_if_json

NAME = "a Langfuse export"

# These tell a bare trace from any other record that has an input.
_TRACE_KEYS = {"projectId", "htmlPath", "bookmarked"}
_LABEL_SOURCES = {"ANNOTATION": "reviewer", "EVAL": "judge"}
# Only its name says whether a score of 1 is good: "toxic" is not a verdict.
_VERDICT_NAME = re.compile(r"(user|human)?(feedback|thumbs|verdict|correct|correctness|helpful)")


def recognises(raw: Json) -> bool:
    """Tell whether a record is one of Langfuse's traces or observations."""
    if "messages" in raw:
        return False
    if "observations" in raw:
        return True
    if "traceId" in raw and "type" in raw:
        return True
    return "input" in raw and not _TRACE_KEYS.isdisjoint(raw)


def read(raw: Json) -> list[TraceRecord]:
    """Return one record for each model call."""
    if "traceId" in raw:
        return _read_observation(raw)
    return _read_trace(raw)


def _read_observation(observation: Json) -> list[TraceRecord]:
    # A bare observation carries its trace's fields among its own.
    trace = observation | {"id": observation["traceId"], "name": observation.get("traceName")}
    return [
        _read_generation(generation, trace, key=generation["id"])
        for generation in _generations_in([observation])
    ]


def _read_trace(raw: Json) -> list[TraceRecord]:
    """Read a trace's generations, or its own input and output if it has none."""
    trace = raw.get("trace") or raw
    observations = raw.get("observations") or trace.get("observations") or []
    generations = _generations_in(observations)
    if not generations and trace.get("output") in (None, ""):
        raise RecordError("This Langfuse trace has no generation and no output.")

    trace_output = _unquoted(trace.get("output"))
    if not generations:
        generations = [
            {
                "input": _unquoted(trace.get("input")),
                "output": trace_output,
                "startTime": trace.get("timestamp"),
            }
        ]

    # Beside the answer, a trace may hold calls that classify the question or write a title.
    answers = [
        generation
        for generation in generations
        if _content_of(generation["output"]) == _content_of(trace_output)
    ]
    main_generation = answers[-1] if answers else generations[-1]
    is_main_certain = bool(answers) or len(generations) == 1

    records = []
    for generation in generations:
        # The main call takes the trace's id, so that feedback on that id finds the answer.
        key = trace["id"] if generation is main_generation else generation["id"]
        records.append(_read_generation(generation, trace, key))

    _add_scores(
        records,
        scores=raw.get("scores") or trace.get("scores") or [],
        main_record=records[generations.index(main_generation)],
        is_main_certain=is_main_certain,
    )
    return records


def _content_of(output: Any) -> Any:
    reply = read_free_form(None, output).messages[-1]
    return reply.get("content")


def _generations_in(observations: list[Any]) -> list[Json]:
    """Return the observations that are model calls, in order of time."""
    generations = [
        observation
        for observation in observations
        if isinstance(observation, dict)
        and observation.get("type") == "GENERATION"
        and observation.get("output")
    ]
    # SDKs wrap generations in generations, and the innermost is the call.
    parent_ids = {generation.get("parentObservationId") for generation in generations}
    innermost = [generation for generation in generations if generation["id"] not in parent_ids]
    return sorted(innermost, key=lambda generation: generation["startTime"])


def _read_generation(generation: Json, trace: Json, key: str) -> TraceRecord:
    """Read one model call, with its trace's user, session and tags. `key` becomes its id."""
    call = read_free_form(generation.get("input"), generation["output"])
    call_fields = {
        "key": key,
        "names_trace": key == trace["id"],
        "thread": trace["id"],
        "span": generation.get("id"),
        "model": first_present(generation, "model", "providedModelName"),
        "usage": _usage_in(generation),
        "timestamp": generation.get("startTime"),
        "latency_ms": _latency_ms(generation),
    }

    generation_metadata = _metadata_of(generation)
    call.requests += [
        parsed_parameters(generation.get("modelParameters")),
        # Langfuse's wrapper of OpenAI's client keeps this one setting in the metadata.
        parsed_parameters({"response_format": generation_metadata.get("response_format")}),
    ]

    # Vercel's AI SDK lists the tools among its span's attributes.
    attributes = generation_metadata.get("attributes") or {}
    tools = parse_if_json(attributes.get("ai.prompt.tools"))

    metadata = {}
    for name in ("name", "environment"):
        if trace.get(name):
            metadata[name] = trace[name]
    trace_fields = {
        "user_id": trace.get("userId"),
        "session_id": trace.get("sessionId"),
        "tags": trace.get("tags"),
        "tools": tool_definitions(tools),
        "metadata": metadata | _metadata_of(trace),
    }
    return call.to_record(call_fields, trace_fields)


def _usage_in(generation: Json) -> Json:
    counts = first_present(generation, "usageDetails", "usage")
    if not counts:
        counts = {"input": generation.get("inputUsage"), "output": generation.get("outputUsage")}
    return usage_of(parse_if_json(counts))


def _latency_ms(generation: Json) -> int | None:
    started = generation.get("startTime")
    ended = generation.get("endTime")
    if not (started and ended):
        return None
    duration = datetime.fromisoformat(ended) - datetime.fromisoformat(started)
    return max(0, round(1000 * duration.total_seconds()))


def _metadata_of(trace_or_generation: Json) -> Json:
    metadata = parse_if_json(trace_or_generation.get("metadata")) or {}
    if isinstance(metadata, dict):
        return metadata
    return {"metadata": metadata}


def _unquoted(value: Any) -> Any:
    """Parse a JSON string, which is how Langfuse's own pages export a trace's text."""
    if not (isinstance(value, str) and value.startswith('"')):
        return value
    items = parse_if_json(f"[{value}]")
    if isinstance(items, list) and len(items) == 1:
        return items[0]
    return value


def _add_scores(
    records: list[TraceRecord],
    *,
    scores: list[Any],
    main_record: TraceRecord,
    is_main_certain: bool,
) -> None:
    """Give each score to the call that it names, or else to the trace's main call.

    Where the main call is only a guess, a score that names no call does not become a label.
    """
    records_by_span = {record.calls[0].span: record for record in records}
    for score in scores:
        if not isinstance(score, dict):
            continue
        scored_record = records_by_span.get(score.get("observationId") or "none")
        if scored_record:
            _add_score(scored_record, score, may_label=True)
        else:
            _add_score(main_record, score, may_label=is_main_certain)


def _add_score(record: TraceRecord, score: Json, *, may_label: bool) -> None:
    """Add a numeric score to the record's scores, and a score that is a verdict to its labels."""
    name = score["name"]
    value = score.get("value")
    is_number = type(value) in (int, float)
    if is_number and score.get("dataType") != "CATEGORICAL":
        # The smallest record that holds the score has it validated like any other.
        smallest = {"messages": record.messages[-1:], "scores": {name: value}}
        record.scores |= read_as(TraceRecord, smallest).scores

    if _is_rating(score) or not may_label:
        return
    verdict = verdict_of(score.get("stringValue") or value)
    if not (verdict and _names_a_verdict(name)):
        return

    # A score on an observation is about that call's turn, and any other about the whole trace.
    turn = record.calls[0].turn if score.get("observationId") else None
    label = {
        "id": score.get("id"),
        "verdict": verdict,
        "note": score.get("comment"),
        "source": _LABEL_SOURCES.get(score.get("source", ""), "user"),
        "turn": turn,
    }
    record.labels.append(read_as(LabelRecord, label))


def _is_rating(score: Json) -> bool:
    """Tell whether a score is on a scale, where 1 may as well be one star out of five."""
    if score.get("dataType") != "NUMERIC":
        return False
    return not re.search("feedback|thumbs", score["name"].lower())


def _names_a_verdict(score_name: str) -> bool:
    letters = re.sub(r"[\W_]", "", score_name.lower())
    return _VERDICT_NAME.fullmatch(letters) is not None
