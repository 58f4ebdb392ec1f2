import json

import pytest

from learning.formats.detect import read_json
from learning.formats.entries import RefusedEntry
from learning.formats.streams import anthropic
from tests.streams import END, STREAMS, A, B, call, chunk, event_text, misread_streams

ASKED = [{"role": "user", "content": "Well?"}]
STARTED = {"type": "message_start", "message": {"type": "message", "content": []}}
CREATED = {"type": "response.created", "response": {"status": "in_progress", "output": []}}


def imported(response):
    """Return the reply and whether it is incomplete, or else the refusal."""
    [entry] = read_json({"request": {"messages": ASKED, "input": ASKED}, "response": response})
    if isinstance(entry, RefusedEntry):
        return entry.error
    return entry.record.messages[-1], entry.record.calls[0].incomplete


def reply(**fields):
    return {"role": "assistant", "content": None} | fields


@pytest.mark.parametrize("name", STREAMS)
def test_a_chat_stream_is_read_in_each_form_that_a_log_keeps(name):
    chunks, fields, incomplete = STREAMS[name]
    text = event_text(chunks)
    for logged in (chunks, [*chunks, "[DONE]"], text, text.split("\n")):
        assert imported(logged) == (reply(**fields), incomplete)


def test_the_sample_streams_are_read_rightly():
    for chunks, fields, incomplete in misread_streams().values():
        assert imported(chunks) == (reply(**fields), incomplete)


def test_only_a_streams_last_event_may_be_broken_off():
    half = f'data: {json.dumps(chunk(content="Half"))}\n\ndata: {{"choi'
    assert imported(half) == (reply(content="Half"), True)
    assert "not valid JSON" in imported(f"{half}\n\n{event_text([END])}")


def test_a_whole_reply_that_ends_in_an_error_is_incomplete():
    choice = {"message": {"content": "Half"}, "finish_reason": "error"}
    assert imported({"choices": [choice]}) == (reply(content="Half"), True)


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
    ]


def stopped(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


def test_anthropics_blocks_stay_apart_and_keep_their_signatures():
    def use(call_id, arguments):
        start = {"type": "tool_use", "id": call_id, "name": "find", "input": {}}
        return block(1, start, {"partial_json": arguments})

    thinking = block(0, {"type": "thinking"}, {"thinking": "Hm."}, {"signature": "s"})
    events = [STARTED, *thinking, *use("c1", A), *use("c2", B), stopped("tool_use")]
    message, incomplete = imported(events)
    assert (message["tool_calls"], incomplete) == ([call("c1", A), call("c2", B)], False)
    assert anthropic.assemble(events)["content"][0]["signature"] == "s"


def test_anthropics_stream_is_incomplete_with_no_stop_reason():
    half = [STARTED, *block(0, {"type": "text", "text": ""}, {"text": "Half"})]
    error = {"type": "error", "error": {"message": "Overloaded."}}
    for ending in ([], [stopped(None), {"type": "message_stop"}], [error]):
        assert imported(half + ending) == (reply(content="Half"), True)
    assert "Overloaded." in imported([STARTED, error])


def item_event(stage, **item):
    return {"type": f"response.output_item.{stage}", "output_index": 0, "item": item}


def test_a_responses_stream_is_incomplete_unless_it_completed():
    half = [
        CREATED,
        item_event("added", type="message", id="m", role="assistant", content=[]),
        {"type": "response.output_text.delta", "item_id": "m", "delta": "Ha"},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "lf"},
    ]
    failed = {"type": "response.failed", "response": {"error": {"message": "Overloaded."}}}
    ran_out = {"type": "response.incomplete", "response": {"status": "incomplete"}}
    for ending in ([], [failed], [ran_out], [{"type": "error", "message": "Overloaded."}]):
        assert imported(half + ending) == (reply(content="Half"), True)
    assert "Overloaded." in imported([CREATED, failed])
    assert "ends before" in imported([CREATED])


def test_responses_calls_are_read_from_their_events_if_the_last_has_no_output():
    events = [CREATED]
    for call_id, arguments in (("c1", A), ("c2", B)):
        item = {"type": "function_call", "call_id": call_id, "name": "find"}
        delta = {"type": "response.function_call_arguments.delta", "output_index": 0}
        events += [item_event("added", **item), delta | {"delta": arguments}]
        events += [item_event("done", **item, arguments=arguments)]
    events.append({"type": "response.completed", "response": {"output": []}})
    assert imported(events) == (reply(tool_calls=[call("c1", A), call("c2", B)]), False)
