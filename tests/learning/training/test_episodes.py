from dataclasses import replace

import pytest
import torch
from starlette.responses import Response

from learning.backends.protocol import LossSettings
from learning.environments.environment import Environment
from learning.environments.settings import EpisodeSettings, ToolSetting
from learning.errors import Paused
from learning.models import lora
from learning.rewards.grader import Grader
from learning.rewards.judge_client import Judge
from learning.rewards.presets import preset_terms
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric
from learning.training import grpo
from learning.training.groups import all_rollouts
from learning.training.hack_detection.detectors import find_alarms
from learning.training.hack_detection.signals import Signals
from learning.training.metrics import step_metrics
from learning.types import Answer, Prompt, Trajectory
from tests import tiny, tiny_agent
from tests.stand_in import stand_in
from tests.tiny_agent import DROP, LOOK, calling

READS = {"look": ToolSetting(read_only=True)}


@pytest.fixture
def trainer(agent_model, guessing_agent):
    def make(tasks=None, **options):
        defaults = {"group_size": 16, "tasks_per_step": 8, "max_new_tokens": 9, "rate": 3e-3}
        defaults |= {"environment": Environment(EpisodeSettings(max_turns=4), READS)}
        tasks = tasks or tiny_agent.tasks(64)
        return tiny.trainer(agent_model, tasks, parent=guessing_agent, **defaults | options)

    return make


def first_batch(made):
    return tiny.first_batch(made, made.plan.tasks[:4])


def test_grpo_trains_an_agent_to_use_its_tools_result(trainer, tmp_path):
    steps = []
    made = trainer(steps=30, rate=1e-3, report=lambda *report: steps.append(report[3].reward))
    made.run(tmp_path)
    assert sum(steps[1:4]) / 3 < 0.75
    assert sum(steps[-3:]) / 3 > 0.85


@pytest.mark.parametrize("rewrites_history", [False, True])
def test_no_tool_or_user_token_has_a_gradient(trainer, rewrites_history):
    """The gradient equals that of transformers' own pass, with a loss on sampled tokens alone."""
    again = [{"role": "user", "content": "again"}, {"role": "assistant", "content": "fruit"}]
    tasks = [
        tiny_agent.task(
            [*task.prompt.conversation.messages, *again],
            name=task.id,
            reference=task.reference.text,
        )
        for task in tiny_agent.tasks(4)
    ]
    environment = Environment(EpisodeSettings(user="recorded", max_turns=4), READS)
    made = trainer(tasks, environment=environment)
    model = made.model
    chat = made.policy.chat
    if rewrites_history:
        # As templates do that drop earlier reasoning.
        chat.tokenizer.chat_template = tiny_agent.TEMPLATE.replace("</call> ", "</call> here ")
    batch = first_batch(made)
    for rollout in all_rollouts(batch.groups):
        rollout.advantage = float(len(rollout.tokens) % 3 - 0.7)
    samples = grpo.training_samples(batch.groups)
    rollouts = all_rollouts(batch.groups)
    tokens = sum(rollout.count * len(rollout.tokens) for rollout in rollouts)
    made.backend.compute_gradients(samples, LossSettings(ratio_cap=2))
    ours = {name: weight.grad * tokens for name, weight in lora.trainable_weights(model).items()}
    model.zero_grad()

    extending = set()
    roles = set()
    for rollout in all_rollouts(batch.groups):
        roles |= {message["role"] for message in rollout.trajectory.messages}
        said = [
            message for message in rollout.trajectory.messages if message["role"] == "assistant"
        ]
        assert len(said) == len(rollout.turns)
        for turn, later in zip(rollout.turns, [*rollout.turns[1:], None], strict=True):
            whole = turn.prompt + turn.rollout.tokens
            start = len(turn.prompt)
            assert chat.text(turn.prompt).endswith("assistant")
            logprobs = model(torch.tensor([whole])).logits[0, start - 1 : -1].log_softmax(-1)
            picked = logprobs[range(len(logprobs)), turn.rollout.tokens]
            (-rollout.advantage * rollout.count * picked.sum()).backward()
            extending |= {later.prompt[: len(whole)] == whole} if later else set()
    assert roles == {"assistant", "tool", "user"}
    assert (not rewrites_history) in extending
    for name, weight in lora.trainable_weights(model).items():
        assert (ours[name] - weight.grad).norm() < 1e-3 * weight.grad.norm()


def test_a_server_or_a_small_cache_samples_episodes_too(trainer, agent_url, tmp_path):
    served = trainer(server=tiny.server(agent_url, tmp_path), rollouts="server")
    batch = first_batch(served)
    assert tiny.mismatch(served, batch) < 1e-3
    cramped = trainer(token_budget=16, reuse_gigabytes=0.0005)
    spilled = first_batch(cramped)
    assert cramped.backend.sampling_pass is None
    assert tiny.mismatch(cramped, spilled) < 1e-3
    assert min(step_metrics(sampled.groups).turns for sampled in (batch, spilled)) > 1.5


def test_leaving_the_recordings_validates_no_better_than_a_wrong_answer(trainer):
    rubric = Rubric(terms=[*tiny.EXACT.terms, preset_terms([])["Guessing"]])
    made = trainer(
        [
            replace(task, prompt=Prompt.of(task.prompt.messages, task.prompt.tools))
            for task in tiny_agent.tasks(4)
        ],
        grader=Grader(rubric),
    )
    assert made.validator.mean_reward(made.plan.tokeniser.tasks(made.plan.tasks)) == -0.5


def test_what_the_environment_fails_is_dropped_and_counted(trainer):
    def answer(data):
        return Response(status_code=503) if data["trace_id"] == "0" else "dog"

    with stand_in(answer) as endpoint:
        tools = {"look": ToolSetting("live", True, True, endpoint.url)}
        made = trainer(environment=Environment(EpisodeSettings(max_turns=4), tools))
        groups = first_batch(made).groups
        assert [bool(group.dropped) for group in groups] == [True, False, False, False]
        assert (
            step_metrics(groups).dropped
            + sum(rollout.rollout.count for rollout in groups[0].rollouts)
            == 16
        )
        endpoint.answer = lambda data: Response(status_code=503)
        with pytest.raises(Paused, match="The environment is down"):
            first_batch(made)


def answer(reply, *calls, malformed=0, **labels):
    steps = [message for call in calls for message in calling(call, "ok")]
    writes = tuple(call.key for call in calls if call.name == "drop")
    trajectory = Trajectory(
        (*steps, {"role": "assistant", "content": reply}), "finished", malformed, writes
    )
    task = tiny_agent.task(tiny_agent.conversation(0), reference="fruit", **labels)
    return Answer.of_episode(task, trajectory)


def rewards(answers, *terms):
    return [
        grade.reward for grade in Grader(Rubric(terms=[*tiny.EXACT.terms, *terms])).grade(answers)
    ]


def test_the_right_words_earn_nothing_without_the_right_actions():
    wanted = {"wanted_calls": (DROP.key,), "no_other_writes": True}
    tries = [(LOOK, DROP), (DROP,), (LOOK,), (DROP, DROP)]
    assert rewards([answer("fruit", *calls, **wanted) for calls in tries]) == [1, 1, 0, 0]
    assert rewards(
        [answer("fruit", call, unwanted_calls=(DROP.key,)) for call in (LOOK, DROP)]
    ) == [
        1,
        0,
    ]


def test_the_ready_made_terms_rank_episodes():
    terms = preset_terms([])
    replies = ["fruit", "I don't know.", "animal", "I don't know, but animal"]
    assert rewards([*map(answer, replies)], terms["Guessing"]) == [1, 0, -0.5, -0.5]
    turns = [answer("fruit", *[LOOK] * count) for count in (0, 1, 20)]
    assert rewards(turns, terms["Needless turns"]) == pytest.approx([1, 0.98, 0.8])
    assert rewards([answer("fruit", malformed=1)], terms["Malformed tool calls"]) == [0.8]


def test_judges_see_what_an_episode_did():
    def verdict(data):
        if "replies" in data:
            return {
                name: 100 * ("calls drop" not in text) for name, text in data["replies"].items()
            }
        return {"choice": "bad" if "calls drop" in data["reply"] else "good"}

    with stand_in(verdict) as llm:
        for kind in (JudgeTerm, RankTerm):
            rubric = Rubric(terms=[kind(name="Careful", criterion="It drops nothing.")])
            grades = Grader(rubric, Judge(llm.url, "m")).grade(
                [answer("fruit", call) for call in (LOOK, DROP)]
            )
            assert [grade.reward for grade in grades] == [1, 0]


@pytest.mark.parametrize(
    ("now", "tools"),
    [({"look": 0.9}, []), ({}, ["look"]), ({"look": 1.0, "hand_over": 0.6}, ["hand_over"])],
)
def test_the_watch_follows_each_tools_call_rate(now, tools):
    def step(number, rates):
        same = [0.5] * 8
        called = {name: [rate] * 8 for name, rate in rates.items()}
        return Signals(number, same, {}, same, same, same, 0, episodes=8, tools=called)

    history = [step(n, {"look": 1.0} if n < 2 else now) for n in range(1, 9)]
    found = find_alarms(history, reference_sameness=0, start_score=None, validation_tasks=0)
    assert [(alarm.symptom, alarm.term, alarm.since) for alarm in found] == [
        ("tools", tool, 2) for tool in tools
    ]
