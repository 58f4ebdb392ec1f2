import json

import pytest

from learning.formats.detect import read_json
from learning.formats.entries import RefusedEntry

ASKED = {"role": "user", "content": "Where is 7?"}
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOL = {"type": "function", "function": {"name": "find", "parameters": SCHEMA}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


def called(call_id):
    function = {"name": "find", "arguments": '{"order": 7}'}
    return {"id": call_id, "type": "function", "function": function}


def read(raw):
    [entry] = read_json(raw)
    assert not isinstance(entry, RefusedEntry), entry.error
    return entry.record


def stream(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n"


def test_chat_completions_whole_and_streamed_are_the_same():
    request = {"model": "m", "messages": [ASKED], "tools": [TOOL], "user": "ada"}
    reply = {"role": "assistant", "content": None, "reasoning_content": "Look."}
    reply["tool_calls"] = [called("c")]
    about = {"id": "r", "model": "m-1", "usage": {"prompt_tokens": 5, "completion_tokens": 3}}
    pieces = [{"id": "c", "function": {"name": "find", "arguments": '{"order"'}}]
    pieces += [{"function": {"arguments": ": 7}"}}]
    deltas = [{"reasoning_content": "Look."}, *({"tool_calls": [piece]} for piece in pieces)]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    last = about | {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    for response in (about | {"choices": [{"message": reply}]}, stream(*chunks, last)):
        record = read({"request": request, "response": response, "latency_ms": 40, "tags": ["a"]})
        [call] = record.calls
        assert (record.messages, record.tools) == ([ASKED, reply], [TOOL])
        assert (record.model, record.user_id, record.tags) == ("m-1", "ada", ["a"])
        assert (call.id, call.usage, call.latency_ms) == ("r", about["usage"], 40)
        assert not call.incomplete
    assert read({"request": request, "response": stream(*chunks)}).calls[0].incomplete


def test_responses():
    picture = {"type": "input_image", "image_url": IMAGE["image_url"]["url"]}
    request = {
        "instructions": "Help.",
        "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "This?"}, picture]},
            {"type": "function_call", "call_id": "c", "name": "find", "arguments": '{"order": 7}'},
            {"type": "function_call_output", "call_id": "c", "output": "sent"},
        ],
    }
    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "It left."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Sent."}]},
    ]
    response = {"id": "resp_1", "output": output, "usage": {"input_tokens": 9, "output_tokens": 2}}
    events = stream(
        {"type": "response.created"}, {"type": "response.completed", "response": response}
    )
    for sent in (response, events):
        record = read({"request": request, "response": sent})
        assert record.messages == [
            {"role": "system", "content": "Help."},
            {"role": "user", "content": [{"type": "text", "text": "This?"}, IMAGE]},
            {"role": "assistant", "content": None, "tool_calls": [called("c")]},
            {"role": "tool", "tool_call_id": "c", "content": "sent"},
            {"role": "assistant", "content": "Sent.", "reasoning_content": "It left."},
        ]
        assert record.tools == [TOOL]
        assert record.calls[0].usage == {"prompt_tokens": 9, "completion_tokens": 2}


def test_anthropic():
    source = {"type": "base64", "media_type": "image/png", "data": "AA=="}
    use = {"type": "tool_use", "id": "c", "name": "find", "input": {"order": 7}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "sent"}
    request = {
        "system": [{"type": "text", "text": "Help."}],
        "tools": [{"name": "find", "input_schema": SCHEMA}],
        "metadata": {"user_id": "ada"},
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": source}]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Look."}, use]},
            {"role": "user", "content": [result, {"type": "text", "text": "Well?"}]},
            {"role": "assistant", "content": "It is"},
        ],
    }
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 2}
    response = {"type": "message", "content": [{"type": "text", "text": " sent."}], "usage": usage}
    record = read({"request": request, "response": response})
    thought = {"reasoning_content": "Look.", "tool_calls": [called("c")]}
    assert record.messages == [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": [IMAGE]},
        {"role": "assistant", "content": None} | thought,
        {"role": "tool", "tool_call_id": "c", "content": "sent"},
        {"role": "user", "content": "Well?"},
        {"role": "assistant", "content": "It is sent."},
    ]
    assert (record.tools, record.user_id) == ([TOOL], "ada")
    assert record.calls[0].usage["prompt_tokens"] == 10


def test_old_function_calls_and_sharegpts_become_tool_calls():
    function = called("")["function"]
    done = {"role": "assistant", "content": "Sent."}
    old = [{"role": "assistant", "function_call": function}, {"role": "function", "content": "ok"}]
    turns = [("human", ASKED["content"]), ("function_call", json.dumps(function))]
    turns += [("observation", "ok"), ("gpt", "Sent.")]
    shared = [{"from": speaker, "value": text} for speaker, text in turns]
    for raw, call_id in (
        ({"messages": [ASKED, *old, done], "functions": [TOOL["function"]]}, "call_1"),
        ({"conversations": shared, "tools": json.dumps([TOOL["function"]])}, "call_1_0"),
    ):
        record = read(raw)
        assert (record.tools, record.metadata) == ([TOOL], {})
        assert record.messages[1:] == [
            {"role": "assistant", "content": None, "tool_calls": [called(call_id)]},
            {"role": "tool", "tool_call_id": call_id, "content": "ok"},
            done,
        ]


def test_only_a_langfuse_score_that_is_named_as_a_verdict_becomes_a_label():
    scores = [
        {"name": "user-feedback", "value": 0, "dataType": "NUMERIC", "comment": "Rude."},
        {"name": "Correct", "value": 1, "dataType": "BOOLEAN", "source": "ANNOTATION"},
        {"name": "toxic", "value": 1, "dataType": "BOOLEAN", "source": "EVAL"},
    ]
    row = {"id": "t", "projectId": "p", "input": '"Hi"', "output": "Yes?", "scores": scores}
    record = read({"data": [row], "meta": {}})
    assert [message["content"] for message in record.messages] == ["Hi", "Yes?"]
    assert record.scores == {"user-feedback": 0, "Correct": 1, "toxic": 1}
    assert [(label.verdict, label.source) for label in record.labels] == [
        ("bad", "user"),
        ("good", "reviewer"),
    ]


def test_a_langfuse_traces_id_and_feedback_go_to_the_call_that_answered():
    use = [{"type": "tool_use", "id": "c", "name": "find", "input": {"order": 7}}]
    generations = [
        {"id": f"g{n}", "type": "GENERATION", "startTime": n, "input": "Q", "output": output}
        for n, output in enumerate([use, "The answer", "A title"], 1)
    ]
    scores = [{"name": "thumbs", "value": 0}]
    raw = {"id": "t", "output": "The answer", "observations": generations, "scores": scores}
    records = [entry.record for entry in read_json(raw)]
    assert [(record.id, len(record.labels)) for record in records] == [
        ("g1", 0),
        ("t", 1),
        ("g3", 0),
    ]
    assert records[0].messages[-1]["tool_calls"] == [called("c")]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ({"request": {"messages": [ASKED]}}, "no response"),
        ({"request": {}, "response": {"error": {"message": "Slow down."}}}, "Slow down."),
        ({"request": {}, "response": {"choices": [{"message": {}}]}}, "lacks the field 'messages'"),
        ({"request": {}, "response": {"text": "?"}}, "not from OpenAI's or Anthropic's API"),
        ({"conversations": [{"from": "narrator", "value": "x"}]}, "role must be one of"),
        ({"call_type": "completion", "startTime": 1, "status": "failure"}, "The call failed"),
    ],
)
def test_a_malformed_record_is_refused_with_its_cause(raw, cause):
    [entry] = read_json(raw)
    assert cause in entry.error
