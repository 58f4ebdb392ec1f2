"""The built-in server's replies, from a random model with Qwen3's template."""

import json

import openai
import pytest
import torch

from learning.backends.protocol import TokenisedExample
from learning.backends.selection import local_backend
from learning.models import lora
from learning.models.policy import load_policy
from learning.rewards.judge import judge_request
from learning.rewards.terms import JudgeTerm
from learning.server.app import create_app
from learning.server.engine import Engine
from learning.training import supervised
from learning.types import Reply
from learning.types.tool_calls import ToolCall
from tests import templates
from tests.support import serving

QUESTION = [{"role": "user", "content": "Pay it."}]
BILL = {"type": "object", "properties": {"due": {"type": "boolean"}}, "required": ["due"]}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": BILL, "strict": True}}]
LEARNED = Reply("Paying now.", (ToolCall("pay", {"due": True}),), reasoning="It is due.")
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return templates.save_model(tmp_path_factory.mktemp("qwen3"), "qwen3")


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    """Its server has the adapter "learned", which knows one reply by heart."""
    policy = load_policy(model, torch.float32)
    trained = lora.new_adapter(policy.model, rank=16)
    example = TokenisedExample(*policy.chat.example(QUESTION, TOOLS, LEARNED))
    optimiser = torch.optim.Adam(lora.trainable_weights(trained).values(), lr=5e-3)
    backend = local_backend(trained)
    for _ in range(200):
        [logprobs] = backend.logprobs([example])
        if logprobs.exp().min() > 0.6:
            break
        supervised.compute_gradients(backend, [example])
        optimiser.step()
    adapter = lora.export(trained, lora.snapshot(trained), tmp_path_factory.mktemp("learned"))

    with serving(create_app(Engine(load_policy(model, torch.float32)))) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        body = {"lora_name": "learned", "lora_path": str(adapter)}
        client.post("/load_lora_adapter", body=body, cast_to=str)
        yield client


def ask(client, model, messages=QUESTION, stream=False, **request):
    """Return the reply's parts and its finish reason, whether it is streamed or whole."""
    answer = client.chat.completions.create(
        model=model, messages=messages, stream=stream, seed=0, extra_body=request
    )
    choices = [chunk.choices[0] for chunk in answer] if stream else answer.choices
    parts = [(choice.delta if stream else choice.message).to_dict() for choice in choices]
    reply = Reply(
        content="".join(part.get("content") or "" for part in parts),
        calls=tuple(ToolCall.of(call) for part in parts for call in part.get("tool_calls", ())),
        reasoning="".join(part.get("reasoning", "") for part in parts),
    )
    return reply, choices[-1].finish_reason


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_is_split_into_reasoning_content_and_calls(client, stream):
    request = {"stream": stream, "tools": TOOLS, "temperature": 0}
    assert ask(client, "learned", **request) == (LEARNED, "tool_calls")
    stopped = Reply("Paying", reasoning="It is due.")
    assert ask(client, "learned", stop="now", **request) == (stopped, "stop")


def test_a_reply_that_is_all_reasoning_has_no_content(client):
    answer = client.chat.completions.create(
        model="learned", messages=QUESTION, tools=TOOLS, temperature=0, max_tokens=4
    )
    [choice] = answer.choices
    assert choice.message.to_dict() == {"role": "assistant", "content": None, "reasoning": "It is"}
    assert choice.finish_reason == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_is_enforced(client, model, stream):
    response_format = templates.json_format(BILL)
    reply, reason = ask(
        client, model, stream=stream, response_format=response_format, **THINKING_OFF
    )
    assert json.loads(reply.content) in ({"due": True}, {"due": False})
    assert (reply.reasoning, reason) == ("", "stop")


def test_a_named_tool_is_called(client, model):
    named = {"type": "function", "function": {"name": "pay"}}
    reply, reason = ask(client, model, tools=TOOLS, tool_choice=named, **THINKING_OFF)
    assert reply.calls in [(ToolCall("pay", {"due": due}),) for due in (True, False)]
    assert (reply.content, reason) == ("", "stop")


def test_a_judge_gives_its_choice_and_nothing_else(client, model):
    term = JudgeTerm(name="kind", criterion="It is kind.", choices=["bad", "good"])
    reply, reason = ask(client, model, **judge_request(term, {"reply": "Hello."}))
    assert reply in (Reply('{"choice": "bad"}'), Reply('{"choice": "good"}'))
    assert reason == "stop"


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"response_format": templates.json_format({"uniqueItems": True})}, "uniqueItems"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "rob"}}}, "not among the tools"),
        ({"tools": [{"type": "web_search"}]}, "not a function"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
    ],
)
def test_what_cannot_be_followed_is_refused(client, model, request_fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        ask(client, model, **request_fields)


def test_an_image_is_left_out(client):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": "Pay it."}]}]
    assert ask(client, "learned", messages, tools=TOOLS, temperature=0) == (LEARNED, "tool_calls")
