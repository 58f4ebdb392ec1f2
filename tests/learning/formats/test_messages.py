"""Every SDK's messages, in everything that can wrap them."""

import csv
import io
import json

import pytest

from learning.formats import otlp
from learning.formats.entries import IgnoredEntry, RefusedEntry
from learning.formats.reader import ReadOptions, read_bytes
from tests.learning.formats.shapes import (
    ANSWER,
    ARGUMENTS,
    LOOP,
    QUESTION,
    RESULT,
    SHAPES,
    SYSTEM,
    TOOL,
    outline,
    text,
    turn,
)
from tests.spans import chat, chat_span, request_of, span

ASKED = [{"role": "user", "content": QUESTION}]
ANSWERED = [("user", QUESTION, []), ("assistant", ANSWER, [])]


def entries(sent):
    body = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
    return list(read_bytes(body, ReadOptions()))


def record_of(sent):
    [entry] = entries(sent)
    assert not isinstance(entry, RefusedEntry), entry.error
    return entry.record


def is_incomplete(record):
    return record.incomplete or any(call.incomplete for call in record.calls)


def as_cell(value):
    return value if isinstance(value, str) else json.dumps(value)


def generation(request, response, number=1, **fields):
    about = {"id": f"g{number}", "type": "GENERATION", "startTime": f"2026-05-20T10:00:0{number}Z"}
    return about | {"input": request, "output": response} | fields


def langfuse(request, response):
    return {"id": "t", "observations": [generation(request, response)]}


def langsmith(request, response):
    return {"id": "r", "run_type": "llm", "inputs": request, "outputs": response}


def flat_row(request, response):
    return {"input": request, "output": response}


def csv_row(request, response, write=as_cell):
    table = io.StringIO()
    csv.writer(table).writerows([["input", "output"], [write(request), write(response)]])
    return table.getvalue().encode()


def pandas_row(request, response):
    return csv_row(request, response, write=str)


def openinference(request, response):
    values = {"input.value": as_cell(request), "output.value": as_cell(response)}
    return request_of([span(1, 1, {"openinference.span.kind": "LLM"} | values)])


def logged_pair(request, response):
    return {"request": request, "response": response}


def bedrock_log(request, response):
    bodies = {"input": {"inputBodyJson": request}, "output": {"outputBodyJson": response}}
    return {"schemaType": "ModelInvocationLog", "requestId": "r", "modelId": "m"} | bodies


FREE_FORM = [langfuse, langsmith, flat_row, csv_row, pandas_row]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_call_is_read_alike_in_every_wrapper(shape):
    request, _, response = SHAPES[shape]
    has_tools = "tools" in request or "toolConfig" in request
    for wrap in (*FREE_FORM, logged_pair, bedrock_log, openinference):
        sent = wrap(request, response)
        [entry] = otlp.read_protobuf(sent, "traces") if wrap is openinference else entries(sent)
        assert outline(entry.record.messages) == LOOP, wrap
        assert entry.record.tools == ([TOOL] if has_tools else []), wrap
        assert (entry.record.warnings, is_incomplete(entry.record)) == ([], False), wrap


@pytest.mark.parametrize("shape", SHAPES)
def test_a_record_may_hold_any_sdks_messages(shape):
    request, reply, _ = SHAPES[shape]
    [name] = request.keys() & {"messages", "contents", "input"}
    messages = [*request[name], reply]
    if shape == "responses":
        request = {"system": SYSTEM}
        name = "messages"
    label = {"verdict": "good", "turn": len(messages) - 1}
    record = record_of(request | {name: messages, "labels": [label]})
    assert outline(record.messages) == LOOP
    assert record.labels[0].turn == 4


def test_chat_messages_are_stored_as_they_came():
    messages = [
        {"role": "user", "content": [text("Hi") | {"cache_control": {"type": "ephemeral"}}]},
        {"role": "assistant", "content": '[{"type": "text", "text": "Hi"}]', "weight": 0},
    ]
    assert record_of({"messages": messages}).messages == messages


@pytest.mark.parametrize(
    "answer",
    [
        {"intent": "track", "slots": {"code": "P7"}},
        {"name": "Ada", "role": "engineer", "content": "A CV"},
        {"text": "Lovely.", "sentiment": "positive"},
        {"question": "Capital?", "choices": [{"text": "Paris"}, {"text": "Rome"}]},
        {"candidates": [{"name": "Ada"}], "model": "Civic", "usage": "daily"},
        {"error": "No order found", "message": "Sorry"},
        {"output": ["a", "b"]},
        {"parts": [{"name": "bolt"}]},
        {"answer": "2"},
        [{"type": "date", "text": "Monday"}, {"type": "person", "text": "Ada"}],
        [],
    ],
)
def test_json_is_the_answer_if_it_was_asked_for_or_came_as_text(answer):
    text = json.dumps(answer)
    asking = {"messages": ASKED, "response_format": {"type": "json_object"}}
    records = [langfuse(ASKED, text), csv_row(QUESTION, text), {"messages": ASKED, "reply": text}]
    if answer:
        records += [wrap(asking, answer) for wrap in (langfuse, flat_row, csv_row)]
        records.append(flat_row(QUESTION, answer) | {"system": "Answer in JSON."})
    for record in map(record_of, records):
        assert json.loads(record.messages[-1]["content"]) == answer
        assert not is_incomplete(record)


def test_a_lone_text_field_is_an_envelope_unless_json_was_asked_for():
    output = {"text": ANSWER}
    assert outline(record_of(langfuse(ASKED, output)).messages) == ANSWERED
    request = {"messages": ASKED, "response_format": {"type": "json_object"}}
    for sent in (langfuse(request, output), csv_row(QUESTION, output)):
        assert json.loads(record_of(sent).messages[-1]["content"]) == output


@pytest.mark.parametrize(
    ("request_", "response"),
    [
        ({"customer": "Ada", "topic": "parcels"}, ANSWER),
        ({"question": QUESTION, "context": "It left on Monday."}, ANSWER),
        ({"messages": ["role='user' content='Hi'"]}, ANSWER),
        ('[{"role": "user", "content": "Where is', ANSWER),
        ([{"role": "user", "utterance": QUESTION}], ANSWER),
        (ASKED, {"results": [{"outputText": ANSWER, "completionReason": "FINISH"}]}),
        (ASKED, {"data": {"said": ANSWER}, "usage": {"total_tokens": 9}}),
        (ASKED, "content='Hi' additional_kwargs={} response_metadata={}"),
        (ASKED, {"error": {"message": "Slow down."}}),
        (ASKED, {"data": {"reply": ANSWER}, "status": 200}),
        (ASKED, [{"generated_text": ANSWER}]),
        (ASKED, [{"message": turn("assistant", text(piece)), "done": False} for piece in "AB"]),
        (ASKED, [{"type": "AIMessageChunk", "content": piece} for piece in "AB"]),
    ],
)
def test_an_unknown_shape_is_marked_and_never_becomes_text(request_, response):
    for wrap in FREE_FORM:
        record = record_of(wrap(request_, response))
        assert {content for _, content, _ in outline(record.messages)} in (
            {"<unknown>", ANSWER},
            {QUESTION, "<unknown>"},
        )
        assert is_incomplete(record)
        assert len(record.warnings) == 2


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"speaker": "user", "said": "Hi"}, "Message 1 is an object with the fields speaker, said"),
        ({"role": "user", "said": "Hi"}, "Message 1 is an object with the fields role, said"),
        (turn("user", {"type": "text", "said": "Hi"}), "A text part has no text"),
        ({"role": "find", "content": "Leeds"}, "role must be one of"),
    ],
)
def test_a_record_with_an_unknown_message_is_refused(message, cause):
    [entry] = entries({"messages": [message, {"role": "assistant", "content": ANSWER}]})
    assert cause in entry.error


def test_every_turn_of_an_agents_run_is_kept():
    vercel = SHAPES["vercel"]
    steps = [*vercel[0]["messages"][1:], vercel[1]]
    graph, reply, _ = SHAPES["langchain"]
    tool_part = {"type": "tool-find", "toolCallId": "c", "state": "output-available"}
    tool_part |= {"input": ARGUMENTS, "output": RESULT}
    step = {"type": "step-start"}
    outputs = [
        {"text": ANSWER, "finishReason": "stop", "response": {"messages": steps}},
        {"messages": [*graph["messages"][1:], reply]},
        turn("assistant", step, tool_part, step, text(ANSWER), key="parts"),
    ]
    for output in outputs:
        record = record_of(flat_row({"system": SYSTEM, "prompt": QUESTION}, output))
        assert outline(record.messages) == LOOP


def test_a_graphs_remembered_turns_come_before_its_input():
    state = {"messages": chat("Hi", "Hello.", QUESTION, ANSWER)}
    assert record_of(langfuse({"messages": ASKED}, state)).messages == state["messages"]


def test_thought_signatures_and_other_fields_of_a_provider_are_kept():
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    call = {"functionCall": {"name": "find", "args": {}}, "thoughtSignature": "c2ln"}
    content = turn("model", {"text": "Look.", "thought": True}, call, key="parts")
    sent = logged_pair({"contents": QUESTION}, {"candidates": [{"content": content}]})
    function = {"name": "find", "arguments": "{}"}
    reply = {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Look.",
        "tool_calls": [{"id": "call_1_0", "type": "function", "function": function} | signed],
    }
    assert record_of(sent).messages[-1] == reply

    reply |= signed | {"reasoning_details": [{"type": "reasoning.encrypted", "data": "AA"}]}
    for response in (reply, {"choices": [{"message": reply}]}):
        assert record_of(langfuse(ASKED, response)).messages[-1] == reply


def test_an_envelope_in_an_assistants_content_is_not_its_text():
    reply = {"role": "assistant", "content": turn("model", {"text": ANSWER}, key="parts")}
    assert outline(record_of(langfuse(ASKED, reply)).messages)[-1] == ("assistant", "<unknown>", [])


def test_signed_and_encrypted_reasoning_is_kept():
    signed = {"type": "thinking", "thinking": "Look.", "signature": "c2ln"}
    redacted = {"type": "redacted_thinking", "data": "AA"}
    deltas = [
        (0, {"reasoningContent": {"text": "Lo"}}),
        (0, {"reasoningContent": {"text": "ok."}}),
        (0, {"reasoningContent": {"signature": "c2ln"}}),
        (1, {"reasoningContent": {"redactedContent": "AA"}}),
        (2, {"text": ANSWER}),
    ]
    bedrock = [
        {"contentBlockDelta": {"contentBlockIndex": at, "delta": delta}} for at, delta in deltas
    ]
    anthropic = {"type": "message", "content": [signed, redacted, text(ANSWER)]}
    answer = {"role": "assistant", "content": ANSWER}
    for response in (anthropic, [{"messageStart": {}}, *bedrock, {"messageStop": {}}]):
        reply = record_of(logged_pair({"messages": ASKED}, response)).messages[-1]
        assert reply == answer | {
            "reasoning_content": "Look.",
            "thinking_blocks": [signed, redacted],
        }

    items = [{"type": "reasoning", "summary": [], "encrypted_content": data} for data in "AB"]
    response = {"output": [*items, answer | {"type": "message"}]}
    reply = record_of(logged_pair({"input": QUESTION}, response)).messages[-1]
    assert reply == answer | {"reasoning_items": items}


@pytest.mark.parametrize(
    "outputs",
    [{"generations": [[{"text": ANSWER}]]}, {"outputs": ANSWER}, {"output": ["assistant", ANSWER]}],
)
def test_langsmiths_other_outputs(outputs):
    assert outline(record_of(langsmith({"prompts": [QUESTION]}, outputs)).messages) == ANSWERED


def test_geminis_and_bedrocks_streams_and_settings():
    def chunk(piece, **fields):
        return {"candidates": [{"content": {"parts": [{"text": piece}]}} | fields]}

    def delta(piece):
        return {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": piece}}}

    gemini = {"contents": QUESTION, "generationConfig": {"maxOutputTokens": 9}}
    chunks = [chunk("It is "), chunk("in Leeds.", finishReason="STOP")]
    bedrock = {"messages": ASKED, "inferenceConfig": {"maxTokens": 9}}
    events = [{"messageStart": {}}, delta("It is "), delta("in Leeds."), {"messageStop": {}}]
    for request, stream in ((gemini, chunks), (bedrock, events)):
        record = record_of(logged_pair(request, stream))
        assert (outline(record.messages), is_incomplete(record)) == (ANSWERED, False)
        assert record.calls[0].request_settings.max_tokens == 9
        for ending in ([], [{"error": {"message": "Overloaded."}}]):
            assert is_incomplete(record_of(logged_pair(request, stream[:-1] + ending)))


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (logged_pair({"contents": "Hi"}, {"promptFeedback": {"blockReason": "SAFETY"}}), "SAFETY"),
        (bedrock_log({}, {}) | {"errorCode": "ThrottlingException"}, "ThrottlingException"),
        (
            bedrock_log({}, {}) | {"input": {"inputBodyS3Path": "s3://logs/1"}},
            "kept the input in S3",
        ),
        (
            logged_pair({"contents": [{"role": "usr", "parts": []}]}, SHAPES["gemini"][2]),
            "role must be",
        ),
        ({"prompt": "Q", "chosen": {"said": "A"}, "rejected": "B"}, "chosen reply is an object"),
        (langsmith({}, None) | {"error": "Timed out."}, "Timed out."),
        (flat_row("P7", "Leeds") | {"span_attributes": {"type": "tool"}}, "the span of a tool"),
        ({"messages": chat("A?", "A.", "B?"), "choices": ["x", "y"]}, "Its `choices` is a list"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused_with_its_cause(sent, cause):
    [entry] = entries(sent)
    assert cause in entry.error


def test_a_langsmith_chain_gives_its_model_calls_and_their_feedback():
    request, _, response = SHAPES["langchain-serialised"]
    call = langsmith({"messages": [request["messages"]]}, response) | {
        "start_time": "2026-05-20T10:00:00",
        "end_time": "2026-05-20T10:00:02",
        "extra": {"invocation_params": {"model": "m", "temperature": 0, "tools": [TOOL]}},
    }
    chain = langsmith({"question": QUESTION}, {"output": ANSWER}) | {
        "id": "root",
        "run_type": "chain",
        "session_id": "the project",
        "extra": {"metadata": {"thread_id": "s1", "user_id": "ada"}},
        "feedback_stats": {"correctness": {"n": 1, "avg": 0}, "tone": {"n": 2, "avg": 0.5}},
    }
    record = record_of(chain | {"child_runs": [call]})
    assert (outline(record.messages), record.tools, record.model) == (LOOP, [TOOL], "m")
    assert (record.session_id, record.user_id, record.calls[0].latency_ms) == ("s1", "ada", 2000)
    assert record.scores == {"correctness": 0, "tone": 0.5}
    assert [label.verdict for label in record.labels] == ["bad"]

    assert [type(entry) for entry in entries(chain)] == [IgnoredEntry]
    assert outline(record_of(chain | {"child_run_ids": []}).messages) == ANSWERED


def test_a_langfuse_wrappers_answer_follows_the_tool_spans_result():
    calls = json.dumps([{"toolCallId": "c", "toolName": "find", "input": ARGUMENTS}])
    attributes = {"attributes": {"ai.response.toolCalls": calls}}
    observations = [
        generation({"prompt": QUESTION}, ANSWER),
        generation(
            chat(QUESTION, system=SYSTEM), None, 2, parentObservationId="g1", metadata=attributes
        ),
        {"type": "TOOL", "output": RESULT, "metadata": {"attributes": {"ai.toolCall.id": "c"}}},
    ]
    first, last = entries({"id": "t", "observations": observations})
    assert outline(first.record.messages) == LOOP[:3]
    assert (outline(last.record.messages), is_incomplete(last.record)) == (LOOP, False)


def test_tool_calls_that_were_logged_as_a_messages_content_are_calls():
    request, reply, _ = SHAPES["chat"]
    system, question, caller, result = request["messages"]
    for calls in (caller["tool_calls"], json.dumps(caller["tool_calls"])):
        messages = [system, question, {"role": "tool", "content": calls}, result]
        assert outline(record_of(langfuse(messages, reply)).messages) == LOOP


def test_a_flattened_transcript_is_split_and_is_incomplete_if_it_lost_a_call():
    transcript = f"system: {SYSTEM}\nuser: {QUESTION}"
    record = record_of(langfuse(transcript, ANSWER))
    assert (outline(record.messages), is_incomplete(record)) == ([LOOP[0], *ANSWERED], False)
    assert is_incomplete(record_of(langfuse(f"{transcript}\nassistant: None\ntool: Leeds", ANSWER)))
    assert record_of(csv_row(transcript, ANSWER)).messages[0]["content"] == transcript


def test_vercels_spans():
    attributes = {
        "ai.operationId": "ai.streamText.doStream",
        "ai.prompt.messages": json.dumps(chat(QUESTION, system=SYSTEM)),
        "ai.prompt.tools": json.dumps([json.dumps(TOOL["function"])]),
        "ai.response.toolCalls": json.dumps(
            [{"toolCallId": "c", "toolName": "find", "args": ARGUMENTS}]
        ),
        "ai.settings.maxOutputTokens": 9,
        "ai.telemetry.metadata.userId": "ada",
    }
    outer = span(1, 1, {"ai.operationId": "ai.streamText", "ai.response.text": ANSWER})
    ignored, entry = otlp.read_protobuf(request_of([outer, span(1, 2, attributes, 1)]), "traces")
    assert isinstance(ignored, IgnoredEntry)
    record = entry.record
    assert (outline(record.messages), record.tools, record.user_id) == (LOOP[:3], [TOOL], "ada")
    assert record.calls[0].request_settings.max_tokens == 9


def test_an_operations_name_may_be_in_any_case():
    sent = chat_span(1, 1, chat(QUESTION, ANSWER), more={"gen_ai.operation.name": "Chat"})
    [entry] = otlp.read_protobuf(request_of([sent]), "traces")
    assert outline(entry.record.messages) == ANSWERED


def test_litellms_times_may_be_text():
    log = {"call_type": "completion", "messages": ASKED, "response": ANSWER}
    times = {"startTime": "2026-05-20 10:00:00.5", "endTime": "2026-05-20T10:00:02Z"}
    assert record_of(log | times).calls[0].latency_ms == 1500
    [entry] = entries(log | times | {"endTime": "soon"})
    assert entry.error == "The time 'soon' is neither Unix time nor ISO 8601."


def test_one_odd_score_costs_no_other():
    scores = {"a": 1, "b": "0.5", "c": None, "d": float("nan"), "e": "high"}
    record = record_of({"messages": chat(QUESTION, ANSWER), "scores": scores})
    assert (record.scores, record.metadata) == ({"a": 1, "b": 0.5}, {"scores": {"e": "high"}})
    assert "A score that is null, NaN or infinite was left out." in record.warnings
    assert "A score that is not a number is kept in the metadata." in record.warnings


def test_an_export_comes_back_as_it_was_stored():
    request, reply, _ = SHAPES["anthropic"]
    messages = [*request["messages"], reply]
    assert record_of({"messages": messages, "split": "train", "calls": []}).messages == messages

    table = io.StringIO()
    headers = ["id", "input", "output", "label_source", "messages"]
    csv.writer(table).writerows([headers, ["t", QUESTION, ANSWER, "", json.dumps(messages)]])
    assert record_of(table.getvalue().encode()).messages == messages
