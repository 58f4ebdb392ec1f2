"""An SDK's object that was logged with `str` or `repr` is never taken for the model's words."""

import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletion
from openai.types.responses import ResponseOutputMessage, ResponseOutputText

from learning.formats.reader import ReadOptions, read_bytes
from tests.spans import chat

COMPLETION = ChatCompletion(
    id="chatcmpl-1",
    object="chat.completion",
    created=0,
    model="m",
    choices=[{"index": 0, "finish_reason": "stop", "message": chat("", "Hi")[1]}],
)
OUTPUT_TEXT = ResponseOutputText(type="output_text", text="Hi", annotations=[])
OUTPUT_MESSAGE = ResponseOutputMessage(
    id="msg_1", type="message", role="assistant", status="completed", content=[OUTPUT_TEXT]
)


def record_with_answer(answer):
    body = json.dumps({"question": "Hello", "answer": answer}).encode()
    [entry] = read_bytes(body, ReadOptions())
    return entry.record


@pytest.mark.parametrize(
    "logged",
    [
        COMPLETION,
        COMPLETION.choices,
        COMPLETION.choices[0].message,
        [OUTPUT_MESSAGE],
        OUTPUT_TEXT,
        [TextBlock(type="text", text="Hi")],
        [ToolUseBlock(type="tool_use", id="a", name="find", input={})],
        "Message(content='Hi', role='assistant', tool_calls=None)",
        "AIMessageChunk(content='Hi', additional_kwargs={})",
        "GenerateContentResponse(\n  candidates=[\n    Candidate(\n      content=Content(",
    ],
    ids=lambda logged: str(logged).partition("(")[0],
)
def test_a_printed_object_is_marked(logged):
    record = record_with_answer(str(logged))
    assert record.incomplete
    assert record.warnings


@pytest.mark.parametrize(
    "answer",
    [
        "Point(x=1, y=2)",
        "Response(status=404)",
        "Choice(value=1)",
        "[get_weather(city='Oslo')]",
        "Use TextBlock(text='Hi') for that.",
    ],
)
def test_a_reply_that_is_code_stays_the_reply(answer):
    record = record_with_answer(answer)
    assert (record.messages, record.incomplete) == (chat("Hello", answer), False)
