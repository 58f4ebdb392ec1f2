"""The writers' output, held to the real clients' own types."""

import json

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from learning.clients.inference import InferenceError
from learning.formats.streams import anthropic as anthropic_streams
from learning.formats.streams.openai_chat import assemble
from learning.joining.exchange import message_fingerprint
from tests.webapp.gateway.asking import call_piece, delta
from webapp.gateway.apis.anthropic import AnthropicMessages
from webapp.gateway.apis.responses import Responses

anthropic = pytest.importorskip("anthropic")

RESPONSE_EVENT = TypeAdapter(ResponseStreamEvent)
MESSAGE_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)
QUESTION = {"role": "user", "content": "Pay."}
BODY = {"model": "shop", "thinking": {"type": "adaptive"}}
USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
STREAMS = {
    "reasoning and text": [
        delta(reasoning="Hm."),
        delta(content="Do"),
        delta("stop", content="ne"),
    ],
    "a refusal": [delta(refusal="I can"), delta("stop", refusal="not.")],
    "interleaved calls": [
        call_piece(0, '{"a"', id="c1", name="pay"),
        call_piece(1, '{"b": 2}', id="c2", name="log"),
        call_piece(0, ": 1}"),
        delta("tool_calls"),
    ],
    "text around a call": [
        delta(content="Paying"),
        call_piece(0, '{"a"', id="c1", name="pay"),
        delta(content=" now."),
        call_piece(0, ": 1}"),
        delta("tool_calls"),
    ],
    "calls with no arguments or id": [
        call_piece(0, "", id="c1", name="ping"),
        call_piece(1, '{"a": 1}', name="pay"),
        delta("tool_calls"),
    ],
    "content in parts": [delta("stop", content=[{"type": "text", "text": "Done"}])],
}


def events_in(data):
    lines = data.decode().splitlines()
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def written(api, chunks, body=BODY):
    """Return a reply as it is recorded, as it is streamed, and as it is sent whole."""
    chunks = [*chunks, {"choices": [], "usage": USAGE}]
    writer = api.writer(f"{api.id_prefix}0123456789", body)
    data = b"".join(writer.events([chunk]) for chunk in chunks)
    reply = writer.checked(assemble(chunks))
    events = events_in(data + writer.last_events(reply))
    return reply["choices"][0]["message"], events, writer.whole(reply)


@pytest.mark.parametrize("name", STREAMS)
def test_a_response_is_valid_and_joins_its_trace_when_it_is_sent_back(name):
    recorded, events, whole = written(Responses(), STREAMS[name])
    for event in events:
        RESPONSE_EVENT.validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    usage = Response.model_validate(whole).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (9, 4)

    streamed = events[-1]["response"]
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert (events[-1]["type"], streamed["output"]) == ("response.completed", done)
    for response in (streamed, whole):
        sent_back = Responses().translate({"model": "shop", "input": response["output"]})
        [message] = sent_back.chat["messages"]
        assert message_fingerprint(message) == message_fingerprint(recorded)
        assert message.get("reasoning_content") == recorded.get("reasoning")


@pytest.mark.parametrize("name", STREAMS)
def test_a_message_is_valid_and_joins_its_trace_when_it_is_sent_back(name):
    recorded, events, whole = written(AnthropicMessages(), STREAMS[name])
    for event in events:
        MESSAGE_EVENT.validate_python(event)
    usage = anthropic.types.Message.model_validate(whole).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (5, 4)

    for reply in (anthropic_streams.assemble(events), whole):
        turns = [{"role": "assistant", "content": reply["content"]}, QUESTION]
        body = {"model": "shop", "max_tokens": 1, "messages": turns}
        message, _ = AnthropicMessages().translate(body).chat["messages"]
        assert message_fingerprint(message) == message_fingerprint(recorded)
        assert message.get("reasoning_content") == recorded.get("reasoning")


@pytest.mark.parametrize("api", [Responses(), AnthropicMessages()])
def test_a_calls_arguments_are_passed_on_as_they_come(api):
    writer = api.writer("id", BODY)
    writer.events([call_piece(0, '{"a"', id="c1", name="pay")])
    [event] = events_in(writer.events([call_piece(0, ": 1")]))
    assert event["delta"] in (": 1", {"type": "input_json_delta", "partial_json": ": 1"})


def stopped_at(sequence):
    return {"choices": [{"delta": {}, "finish_reason": "stop", "stop_reason": sequence}]}


@pytest.mark.parametrize(
    ("last_chunk", "status", "stop_reason"),
    [
        (delta("stop"), "completed", "end_turn"),
        (stopped_at("END"), "completed", "stop_sequence"),
        (stopped_at(2), "completed", "end_turn"),
        (delta("length"), "incomplete", "max_tokens"),
        (delta("content_filter"), "incomplete", "refusal"),
        (delta(), "incomplete", None),
    ],
)
def test_each_api_says_why_a_reply_ended(last_chunk, status, stop_reason):
    chunks = [delta(content="Done"), last_chunk]
    assert written(Responses(), chunks)[1][-1]["type"] == f"response.{status}"
    assert written(AnthropicMessages(), chunks)[1][-2]["delta"]["stop_reason"] == stop_reason


def test_thinking_is_shown_only_to_a_caller_who_asked_for_it():
    _, events, whole = written(AnthropicMessages(), STREAMS["reasoning and text"], {"model": "m"})
    answer = [{"type": "text", "text": "Done"}]
    assert (whole["content"], anthropic_streams.assemble(events)["content"]) == (answer, answer)


def test_arguments_that_are_not_an_object_fail_a_message_unless_the_limit_cut_them():
    broken = call_piece(0, '{"a', id="c1", name="pay")
    with pytest.raises(InferenceError, match="called pay with arguments that are not a JSON"):
        written(AnthropicMessages(), [broken, delta("tool_calls")])
    _, _, whole = written(AnthropicMessages(), [broken, delta("length")])
    assert (whole["stop_reason"], whole["content"][0]["input"]) == ("max_tokens", {})
    _, _, response = written(Responses(), [broken, delta("tool_calls")])
    assert response["output"][0]["arguments"] == '{"a'


@pytest.mark.parametrize(
    "fields",
    [
        {"content": 7},
        {"content": [{"type": "image_url"}]},
        {"reasoning": {"a": "b"}},
        {"tool_calls": [7]},
        {"tool_calls": [{"id": "c1", "function": {"arguments": "{}"}}]},
    ],
)
def test_a_reply_that_cannot_be_read_is_the_servers_failure(fields):
    with pytest.raises(InferenceError):
        written(Responses(), [delta("stop", **fields)])
    with pytest.raises(InferenceError):
        Responses().writer("id", BODY).checked({"choices": [{"message": fields}]})
