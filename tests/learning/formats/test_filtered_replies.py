"""A reply that a provider's content filter stopped is incomplete, whatever reports it."""

import json

import pytest

from learning.formats.bedrock_completions import read as read_bedrock_completion
from learning.formats.detect import read_json
from learning.formats.otlp import read_protobuf
from tests.spans import chat, chat_span, request_of, span

REQUEST = {"messages": chat("How?")}
REPLY = {"role": "assistant", "content": "First you"}


def from_response(response):
    [entry] = read_json({"request": REQUEST, "response": response})
    return entry.record


def from_span(sent):
    [entry] = read_protobuf(request_of([sent]), "traces")
    return entry.record


def chat_completion(reason):
    return from_response({"choices": [{"message": REPLY, "finish_reason": reason}]})


def chat_stream(reason):
    return from_response([{"choices": [{"delta": REPLY, "finish_reason": reason}]}])


def anthropic_message(reason):
    content = [{"type": "text", "text": REPLY["content"]}]
    return from_response({"type": "message", "content": content, "stop_reason": reason})


def titan_completion(reason):
    result = {"outputText": REPLY["content"], "completionReason": reason}
    return read_bedrock_completion({"inputText": "How?"}, {"results": [result]})


def genai_attribute(reason):
    more = {"gen_ai.response.finish_reasons": json.dumps([reason, "content_filter"])}
    return from_span(chat_span(1, 1, chat("How?", "First you"), more=more))


def genai_output_message(reason):
    more = {"gen_ai.output.messages": json.dumps([REPLY | {"finish_reason": reason}])}
    return from_span(chat_span(1, 1, chat("How?", "First you"), more=more))


def genai_event(reason):
    events = [
        {"event.name": "gen_ai.user.message", "content": "How?"},
        {"event.name": "gen_ai.choice", "message": REPLY, "finish_reason": reason},
    ]
    return from_span(span(1, 1, {"gen_ai.operation.name": "chat", "events": json.dumps(events)}))


def openllmetry(reason):
    attributes = {
        "gen_ai.prompt.0.content": "How?",
        "gen_ai.completion.0.content": "First you",
        "gen_ai.completion.0.finish_reason": reason,
    }
    return from_span(span(1, 1, attributes))


def openinference(reason):
    attributes = {
        "llm.input_messages.0.message.content": "How?",
        "llm.output_messages.0.message.content": "First you",
        "llm.finish_reason": reason,
    }
    return from_span(span(1, 1, attributes))


def vercel(reason):
    attributes = {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.prompt.messages": json.dumps(chat("How?")),
        "ai.response.text": "First you",
        "ai.response.finishReason": reason,
    }
    return from_span(span(1, 1, attributes))


@pytest.mark.parametrize(
    ("read", "filtered", "at_limit"),
    [
        (chat_completion, "content_filter", "length"),
        (chat_stream, "content_filter", "length"),
        (anthropic_message, "refusal", "max_tokens"),
        (titan_completion, "CONTENT_FILTERED", "LENGTH"),
        (genai_attribute, "SAFETY", "MAX_TOKENS"),
        (genai_output_message, "content_filter", "length"),
        (genai_event, "content_filter", "length"),
        (openllmetry, "content_filter", "length"),
        (openinference, "content_filter", "length"),
        (vercel, "content-filter", "length"),
    ],
)
def test_a_filter_makes_a_call_incomplete_and_the_requests_own_limit_does_not(
    read, filtered, at_limit
):
    def outcome(reason):
        found = read(reason)
        call = found.calls[0] if hasattr(found, "calls") else found
        return found.messages[-1]["content"], call.incomplete, found.warnings

    warning = "The provider's content filter stopped the reply."
    assert outcome(filtered) == ("First you", True, [warning])
    assert outcome(at_limit) == ("First you", False, [])
