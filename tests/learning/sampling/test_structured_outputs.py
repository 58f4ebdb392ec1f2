import json
import pickle

import jsonschema
import numpy as np
import pytest
import torch

from learning.models.policy import load_base_info, load_policy
from learning.sampling.decoding import generation_for
from learning.types import Reply, RequestSettings
from learning.types.tool_calls import ToolCall
from tests import templates, tiny
from tests.templates import FAMILIES, chat_for, json_format

QUESTION = [{"role": "user", "content": "Pay it."}]
BILL = {
    "type": "object",
    "properties": {"due": {"type": "boolean"}, "note": {"type": "string", "maxLength": 4}},
    "required": ["due"],
}
TOOLS = [
    {"type": "function", "function": {"name": "pay", "parameters": BILL, "strict": True}},
    {"type": "function", "function": {"name": "wait"}},
]
PAY = ToolCall("pay", {"due": True, "note": "soon"})
WAIT = ToolCall("wait", {"days": [1, {"at": "noon"}]})
NAMED = {"type": "function", "function": {"name": "pay"}}


def generation(chat, settings, tools=(), **options):
    prompt = chat.prompt(QUESTION, tools, settings)
    options = {"max_tokens": 200, "rng": np.random.default_rng(0), "tools": tools} | options
    return generation_for(chat, prompt, settings, **options)


def allows_tokens(constraint, tokens):
    state = constraint.start()
    for token in tokens:
        if not state.allowed()[token]:
            return False
        state = state.after(token)
    return True


def allows(chat, reply, tools=(), *, thinking=True, **request):
    settings = RequestSettings(**request).with_thinking(thinking)
    _, tokens = chat.example(QUESTION, tools, reply, settings)
    return allows_tokens(generation(chat, settings, tools).constraint, tokens)


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_schema_holds_for_the_content_and_not_for_the_reasoning(name, thinking):
    def allowed(content, reasoning=""):
        reply = Reply(content, reasoning=reasoning)
        return allows(chat_for(name), reply, thinking=thinking, response_format=json_format(BILL))

    assert allowed('{"due": true}')
    assert allowed('{\n  "due":false,\n  "note": "é"\n}', reasoning="Is it < 3 {days}?")
    assert not allowed('{"due": 1}', reasoning="Hm.")
    assert not allowed('{"due": true, "more": 1}')
    assert not allowed('{"due": true')
    assert not allowed("Paid.")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_tool_choice_forces_a_call_in_the_templates_own_form(name):
    chat = chat_for(name)
    assert allows(chat, Reply(calls=(WAIT,), reasoning="Hm."), TOOLS, tool_choice="required")
    assert allows(chat, Reply(calls=(PAY,)), TOOLS, thinking=False, tool_choice=NAMED)
    assert not allows(chat, Reply(calls=(WAIT,)), TOOLS, tool_choice=NAMED)
    assert not allows(chat, Reply("Paid."), TOOLS, tool_choice="required")
    if chat.template.writes_parallel_calls:
        both = Reply(calls=(PAY, WAIT))
        assert allows(chat, both, TOOLS, tool_choice="required")
        assert not allows(chat, both, TOOLS, tool_choice="required", parallel_tool_calls=False)


def test_a_forced_call_to_a_strict_tool_follows_its_schema():
    wrong = Reply(calls=(ToolCall("pay", {"due": "yes"}),))
    assert not allows(chat_for("qwen3"), wrong, TOOLS, tool_choice="required")


def test_beside_a_schema_a_call_needs_a_strict_tool():
    chat = chat_for("qwen3")
    request = {"response_format": {"type": "json_object"}}
    assert allows(chat, Reply('{"any": [1]}'), TOOLS, **request)
    assert allows(chat, Reply(calls=(WAIT,)), TOOLS, **request)
    assert not allows(chat, Reply(calls=(WAIT,)), TOOLS[1:], **request)


def test_a_reply_cannot_fill_up_with_whitespace():
    chat = chat_for("qwen3_instruct_2507")
    request = {"response_format": json_format(BILL)}
    assert allows(chat, Reply('{"due":' + " " * 20 + "true}"), **request)
    assert not allows(chat, Reply('{"due":' + " " * 200 + "true}"), **request)


def test_a_reply_may_end_within_its_reasoning_as_on_vllm():
    chat = chat_for("qwen3")
    constraint = generation(chat, RequestSettings(response_format=json_format(BILL))).constraint
    assert allows_tokens(constraint, chat.encode("<think>Hm.<|im_end|>"))


def test_think_markers_need_not_be_tokens():
    family = templates.Family("<|im_end|>")
    tokenizer = templates.build_tokenizer(templates.template_of("qwen3"), family)
    chat = templates.ChatRenderer(tokenizer, frozenset())
    request = {"response_format": json_format(BILL)}
    assert allows(chat, Reply('{"due": true}', reasoning="Hm."), **request)
    assert not allows(chat, Reply("Paid.", reasoning="Hm."), **request)


@pytest.mark.parametrize(
    "schema",
    [
        {"$defs": {"bill": BILL}, "$ref": "#/$defs/bill"},
        {"allOf": [{"properties": {"due": {"type": "boolean"}}}, {"properties": {"note": {}}}]},
        {"oneOf": [BILL, {"type": "object", "properties": {"due": {"type": "integer"}}}]},
        {"properties": {"due": {}}, "additionalProperties": {"type": "string"}},
        {},
    ],
)
def test_schemas_that_refer_and_combine_are_enforced(schema):
    reply = Reply('{"due": true, "note": "soon"}')
    assert allows(chat_for("qwen3"), reply, response_format=json_format(schema))


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"response_format": json_format({"type": "array", "uniqueItems": True})}, "uniqueItems"),
        ({"response_format": json_format({"$ref": "other.json"})}, "other.json"),
        ({"response_format": json_format({"properties": 7, "required": 7})}, "cannot be enforced"),
        ({"response_format": {"type": "json_schema"}}, "with a schema"),
        ({"tool_choice": "required"}, "not among the tools"),
    ],
)
def test_what_cannot_be_enforced_gives_no_constraint_and_its_cause(request_fields, cause):
    made = generation(chat_for("qwen3"), RequestSettings(**request_fields))
    assert made.constraint is None
    assert cause in made.unenforced


def test_a_random_model_follows_a_schema_after_a_trip_between_processes(tmp_path):
    policy = load_policy(templates.save_model(tmp_path, "qwen3"), torch.float32)
    settings = RequestSettings(response_format=json_format(BILL)).with_thinking(False)
    made = generation(policy.chat, settings, count=6)
    copied = pickle.loads(pickle.dumps(made))
    for each in (made, copied):
        tiny.sampled(policy.model, policy.chat.stop_tokens, [each])
    assert copied.rollouts == made.rollouts
    for rollout in made.rollouts:
        assert rollout.finished
        reply = policy.chat.parse(made.prompt, rollout.tokens, [], settings)
        jsonschema.validate(json.loads(reply.content), BILL)


def test_a_word_level_tokenizer_follows_only_fixed_choices(tmp_path):
    words = ['{"kind":', '"fruit"}', '"animal"}']
    policy = load_policy(tiny.save_tiny_model(tmp_path, more_words=words), torch.float32)
    schema = {"properties": {"kind": {"enum": ["fruit", "animal"]}}, "required": ["kind"]}
    made = generation(policy.chat, RequestSettings(response_format=json_format(schema)), count=200)
    tiny.sampled(policy.model, policy.chat.stop_tokens, [made])
    replies = {policy.chat.parse(made.prompt, rollout.tokens) for rollout in made.rollouts}
    assert replies == {Reply('{"kind": "fruit"}'), Reply('{"kind": "animal"}')}
    assert sum(np.exp(sum(rollout.logprobs)) for rollout in made.rollouts) == pytest.approx(1)

    free = RequestSettings(response_format=json_format(BILL))
    assert generation(load_base_info(policy.name).chat, free).constraint is None
