"""Langfuse exports: a trace with its observations, a bare trace, or a bare observation."""

import re
from itertools import pairwise
from typing import Any

from learning.errors import RecordError
from learning.formats.free_form import read_traced_call
from learning.formats.langfuse_generations import (
    is_generation,
    metadata_of,
    model_calls_in,
    read_messages_of,
)
from learning.formats.messages.plain_parts import has_unknown_parts
from learning.formats.native import LabelRecord, TraceRecord
from learning.formats.parts import Json, first_present, usage_of
from learning.formats.times import latency_ms
from learning.formats.validation import read_as
from learning.formats.verdicts import names_a_verdict, verdict_of
from learning.types.conversation import SYSTEM_ROLES
from learning.types.json_values import as_text, parse_if_json

NAME = "a Langfuse export"

# These tell a bare trace from any other record that has an input.
_TRACE_KEYS = {"projectId", "htmlPath", "bookmarked"}
_LABEL_SOURCES = {"ANNOTATION": "reviewer", "EVAL": "judge"}
_UNREAD_NEIGHBOUR = "Other calls of the same run could not be read, so it may be only a piece."
_LOST_OUTPUTS = "The trace's model calls have no output, so only its own input and output are here."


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
        for generation in model_calls_in([observation])
    ]


def _read_trace(raw: Json) -> list[TraceRecord]:
    """Read a trace's generations, or its own input and output if it has none."""
    trace = raw.get("trace") or raw
    observations = raw.get("observations") or trace.get("observations") or []
    generations = model_calls_in(observations)
    if not generations and trace.get("output") in (None, ""):
        raise RecordError("This Langfuse trace has no generation and no output.")

    trace_output = _unquoted(trace.get("output"))
    lacks_outputs = not generations and any(
        is_generation(observation) and observation.get("input") for observation in observations
    )
    if not generations:
        generations = [
            {
                "input": _unquoted(trace.get("input")),
                "output": trace_output,
                "startTime": trace.get("timestamp"),
            }
        ]

    # Beside the answer, a trace may hold calls that classify the question or write a title.
    answer = _content_of(trace_output)
    answers = [
        generation
        for generation in generations
        if answer and _content_of(generation["output"]) == answer
    ]
    main_generation = answers[-1] if answers else generations[-1]
    is_main_certain = bool(answers) or len(generations) == 1

    records = []
    for generation in generations:
        # The main call takes the trace's id, so that feedback on that id finds the answer.
        key = trace["id"] if generation is main_generation else generation["id"]
        records.append(_read_generation(generation, trace, key))
    if lacks_outputs:
        _mark_incomplete(records[0], _LOST_OUTPUTS)
    _restore_openings(records)
    _mark_pieces_of_unread_runs(generations, records)

    _add_scores(
        records,
        scores=raw.get("scores") or trace.get("scores") or [],
        main_record=records[generations.index(main_generation)],
        is_main_certain=is_main_certain,
    )
    return records


def _restore_openings(records: list[TraceRecord]) -> None:
    """Complete each call whose input begins with the tool calls that the call before it made."""
    for earlier, later in pairwise(records):
        new_messages = [
            message for message in later.messages if message["role"] not in SYSTEM_ROLES
        ]
        calls = earlier.messages[-1].get("tool_calls")
        if calls and len(new_messages) > 1 and new_messages[0].get("tool_calls") == calls:
            later.messages = earlier.messages[:-1] + new_messages
            later.calls[0].turn = len(later.messages) - 1


def _mark_pieces_of_unread_runs(generations: list[Json], records: list[TraceRecord]) -> None:
    """Mark each call that has the parent and the name of one whose input could not be read.

    Some SDKs log every block of a reply as a generation, and give only the first its input.
    """
    places = [(item.get("parentObservationId"), item.get("name")) for item in generations]
    unread = {
        place
        for place, record in zip(places, records, strict=True)
        if all(place) and record.calls[0].incomplete and has_unknown_parts(record.messages[0])
    }
    for place, record in zip(places, records, strict=True):
        if place in unread and not record.calls[0].incomplete:
            _mark_incomplete(record, _UNREAD_NEIGHBOUR)


def _mark_incomplete(record: TraceRecord, cause: str) -> None:
    record.calls[0].incomplete = True
    record.warnings = sorted([*record.warnings, cause])


def _content_of(output: Any) -> Any:
    reply = read_traced_call(None, output).messages[-1]
    # Without its request, an answer in JSON cannot be told from an unknown object.
    return as_text(output) if has_unknown_parts(reply) else reply.get("content")


def _read_generation(generation: Json, trace: Json, key: str) -> TraceRecord:
    """Read one model call, with its trace's user, session and tags. `key` becomes its id."""
    call = read_messages_of(generation)
    call_fields = {
        "key": key,
        "names_trace": key == trace["id"],
        "thread": trace["id"],
        "span": generation.get("id"),
        "model": first_present(generation, "model", "providedModelName"),
        "usage": _usage_in(generation),
        "timestamp": generation.get("startTime"),
        "latency_ms": latency_ms(generation.get("startTime"), generation.get("endTime")),
    }

    metadata = {}
    for name in ("name", "environment"):
        if trace.get(name):
            metadata[name] = trace[name]
    trace_fields = {
        "user_id": trace.get("userId"),
        "session_id": trace.get("sessionId"),
        "tags": trace.get("tags"),
        "metadata": metadata | metadata_of(trace),
    }
    return call.to_record(call_fields, trace_fields)


def _usage_in(generation: Json) -> Json:
    counts = first_present(generation, "usageDetails", "usage")
    if not counts:
        counts = {"input": generation.get("inputUsage"), "output": generation.get("outputUsage")}
    return usage_of(parse_if_json(counts))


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
    if not (verdict and names_a_verdict(name)):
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
