"""A request's settings reach rollouts and validation, and reasoning is never scored."""

import json
from dataclasses import replace

import pytest

from learning.rewards.grader import Grade, Grader
from learning.rewards.terms import default_rubric
from learning.sampling.decoding import Decoding
from learning.training.config import TrainingConfig
from learning.training.groups import Group, ScoredRollout, TokenisedTask
from learning.training.grpo import set_advantages
from learning.training.plan import TrainingData
from learning.training.schema_order import in_schema_order
from learning.training.scoring import ParsedRollout, UnscoredGroup, score_groups
from learning.types import (
    Conversation,
    Prompt,
    Reference,
    Reply,
    RequestSettings,
    Rollout,
    SftExample,
    Task,
)
from learning.types.tool_calls import ToolCall
from tests import templates, tiny

SCHEMA = {
    "type": "object",
    "properties": {"kind": {"enum": ["fruit", "animal"]}},
    "required": ["kind"],
    "additionalProperties": False,
}
AS_JSON = {"response_format": templates.json_format(SCHEMA)}


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    return templates.save_model(tmp_path_factory.mktemp("qwen3"), "qwen3")


def with_settings(task, **settings):
    return replace(task, prompt=replace(task.prompt, settings=RequestSettings.of(settings)))


@pytest.mark.parametrize("name", [*templates.REAL_FAMILIES, "think-scored-a", "think-scored-b"])
def test_a_right_answer_with_reasoning_scores_one(name):
    chat = templates.chat_for(name)
    [task] = [with_settings(tiny.tasks(1)[0], chat_template_kwargs={"enable_thinking": True})]
    thoughtful = replace(task.reference.reply, reasoning="It could be either.")
    prompt, tokens = chat.example(task.prompt.messages, [], thoughtful, task.prompt.settings)
    decoding = Decoding(chat, 100, 4096, on_policy=True)
    generation = decoding.generation(task.prompt, prompt, count=1, rng=None)
    rollout = Rollout(tokens, (0.0,) * len(tokens), finished=True)
    attempt = ParsedRollout(rollout, decoding.reply(task.prompt, generation, rollout))
    [group] = score_groups(
        Grader(default_rubric()), [UnscoredGroup(TokenisedTask(task, prompt), [attempt])]
    )
    assert group.rollouts[0].grade.reward == 1


def test_rollouts_keep_the_requests_limit_and_stop_but_not_its_temperature(tiny_model):
    asked = {"temperature": 0, "top_k": 1, "max_tokens": 4, "stop": ["dog"]}
    trainer = tiny.trainer(tiny_model, [with_settings(tiny.tasks(1)[0], **asked)], group_size=200)
    [group] = tiny.first_batch(trainer).groups
    assert len(group.rollouts) > 50
    assert max(len(member.rollout.tokens) for member in group.rollouts) == 4
    assert not any("dog" in member.text for member in group.rollouts)


def test_a_limit_that_the_run_names_holds_against_a_higher_one(tiny_model):
    tasks = [with_settings(tiny.tasks(1)[0], max_tokens=40)]
    assert tiny.trainer(tiny_model, tasks).config.max_new_tokens == 40
    [group] = tiny.first_batch(tiny.trainer(tiny_model, tasks, max_new_tokens=2)).groups
    assert max(len(member.rollout.tokens) for member in group.rollouts) == 2


def test_a_schema_is_enforced_in_rollouts_and_the_update_is_on_policy(qwen3):
    task = tiny.with_reference(tiny.tasks(1)[0], '{"kind": "fruit"}')
    trainer = tiny.trainer(qwen3, [with_settings(task, **AS_JSON, max_tokens=40)], group_size=16)
    batch = tiny.first_batch(trainer)
    kinds = {json.loads(member.text)["kind"] for member in batch.groups[0].rollouts}
    assert kinds == {"fruit", "animal"}
    assert tiny.mismatch(trainer, batch) < 1e-4


def test_where_the_sampler_cannot_enforce_a_schema_it_is_rewarded(
    tiny_model, inference_url, tmp_path
):
    task = with_settings(tiny.tasks(1)[0], **AS_JSON)
    trainer = tiny.trainer(tiny_model, [task], server=tiny.server(inference_url, tmp_path))
    rollouts = tiny.first_batch(trainer).groups[0].rollouts
    assert {(member.breaks_schema, member.turns[0].constraint) for member in rollouts} == {
        (True, None)
    }
    pair = [
        ScoredRollout(
            Rollout((n,), (0.0,), True), Reply(), Grade({}, 0.0, False), breaks_schema=bool(n)
        )
        for n in range(2)
    ]
    set_advantages(Group(TokenisedTask(task, (1,)), pair), TrainingConfig())
    assert [member.advantage for member in pair] == pytest.approx([1, -1])


def test_a_reference_is_taught_in_its_schemas_order():
    inner = {"properties": {"x": {}, "y": {}}}
    points = {"anyOf": [{"items": {"$ref": "#/$defs/Point"}}, {"type": "null"}]}
    schema = {"$defs": {"Point": inner}, "properties": {"a": points, "b": {}}}
    trained_on = in_schema_order(Reply('{"c": 0, "b": "é", "a": [{"y": 1, "x": 2}]}'), schema)
    assert trained_on.content == '{"a": [{"x": 2, "y": 1}], "b": "é", "c": 0}'
    assert in_schema_order(Reply('{"a":[],"b":1}'), schema).content == '{"a":[],"b":1}'


ON = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.mark.parametrize(
    ("request_says", "reasoning", "run_says", "thinking"),
    [
        ({}, "", None, False),
        ({}, "Because.", None, True),
        (ON, "", None, True),
        ({"reasoning_effort": "none"}, "Because.", None, False),
        ({}, "", True, True),
    ],
)
def test_thinking_follows_the_run_then_the_requests_then_the_examples(
    qwen3, request_says, reasoning, run_says, thinking
):
    prompt = Prompt.of(tiny.messages("apple"), settings=RequestSettings.of(request_says))
    reply = Reply("fruit", reasoning=reasoning)
    data = TrainingData([Task("t", prompt, Reference(reply))], [SftExample("t", prompt, reply)])
    plan = tiny.plan(qwen3, data, thinking=run_says)
    assert (plan.config.thinking, plan.config.max_new_tokens > 1000) == (thinking, thinking)
    [example] = plan.tokeniser.examples(plan.examples)
    trained_on = plan.tokeniser.chat.tokenizer.decode(example.reply)
    thought = f"<think>\n{reasoning}\n</think>\n\n" if thinking else ""
    assert trained_on == f"{thought}fruit<|im_end|>"


def test_a_prompt_is_too_long_by_reasoning_that_later_prompts_drop(qwen3):
    thought = Reply(calls=(ToolCall("look", {}),), reasoning="Let me see. " * 200)
    conversation = Conversation(
        [
            {"role": "user", "content": "Where is it?"},
            thought.as_message(1),
            {"role": "tool", "content": "Leeds"},
            {"role": "assistant", "content": "In Leeds."},
            {"role": "user", "content": "Thanks."},
            {"role": "assistant", "content": "Welcome."},
        ]
    )
    tasks = [Task(str(turn), Prompt(conversation, turn), Reference.of("a")) for turn in (1, 3, 5)]
    plan = tiny.plan(qwen3, TrainingData(tasks, []), thinking=True, max_prompt_tokens=400)
    assert ([task.id for task in plan.tasks], plan.unfit.total()) == (["1", "5"], 1)


def test_a_model_with_no_thinking_switch_is_sent_none(tiny_model):
    assert tiny.trainer(tiny_model, tiny.tasks(2), thinking=True).config.thinking is None
