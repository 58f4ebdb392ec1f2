"""A parser is blamed only if the server has written the reply that it was asked for."""

import asyncio

import pytest
from starlette.responses import JSONResponse

from learning.clients.inference import InferenceClient
from learning.clients.vllm.parsers import parsers_for
from learning.models.call_syntax import SAMPLE_CALL
from learning.preflight.findings import Level
from learning.preflight.parsing import check_reasoning_parser, check_tool_parser
from tests import templates
from tests.replicas import replica

MODEL = "Qwen/Qwen3-4B"
UNPARSED = {"content": "<think>Some words."}


def length_asked_for(request):
    return request["structured_outputs"]["grammar"].count("Token(") + 1


def check_tools(client):
    return check_tool_parser(client, MODEL, templates.chat_for("qwen3"), parsers_for(MODEL))


def check_reasoning(client):
    chat = templates.chat_for("qwen3")
    return check_reasoning_parser(client, MODEL, chat, parsers_for(MODEL), Level.FAULT)


@pytest.fixture
def level_of(engine):
    """Return a check's level, on a server whose replies have this message and this length."""

    def run(check, message, length):
        def answer(route, request):
            choice = {"message": {"role": "assistant"} | message}
            usage = {"completion_tokens": length(request)}
            return JSONResponse({"choices": [choice], "usage": usage})

        async def connected(url):
            async with InferenceClient(url) as client:
                return await check(client)

        with replica(engine, rewrite=answer) as server:
            return asyncio.run(connected(server.url)).level

    return run


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (check_tools, {"tool_calls": [SAMPLE_CALL.as_openai_call("call_1")]}),
        (check_reasoning, {"content": "\n\nDone."}),
    ],
)
def test_a_server_that_follows_the_grammar_is_judged_by_its_parser(level_of, check, message):
    assert level_of(check, message, length_asked_for) == Level.PASSED
    assert level_of(check, UNPARSED, length_asked_for) == Level.FAULT


@pytest.mark.parametrize("check", [check_tools, check_reasoning])
def test_a_reply_of_the_right_length_by_chance_blames_no_parser(level_of, check):
    requests = []

    def length_first_asked_for(request):
        requests.append(request)
        return length_asked_for(requests[0])

    assert level_of(check, UNPARSED, length_first_asked_for) == Level.WARNING
    # Only then does a server that ignores the grammar give the same reply twice.
    first, second = (request | {"structured_outputs": None} for request in requests)
    assert first == second
    assert first["temperature"] == 0
