import httpx
import pytest
import torch
from safetensors.torch import load_file, save_file

from learning.backends.llama.tree_pass import TreePass
from learning.errors import Paused, UserError
from learning.rewards.grader import Grade, Grader
from learning.rewards.terms import CheckTerm, JudgeTerm, Rubric
from learning.sampling.vllm import ServerSampler
from learning.training.config import TrainingConfig
from learning.training.groups import Group, ScoredRollout, TokenisedTask
from learning.training.grpo import set_advantages
from learning.types import Conversation, Prompt, Reply, Rollout, Task
from tests import tiny

QUICK = {"tasks_per_step": 8, "rate": 3e-3, "group_size": 256, "max_new_tokens": 2}
# An untrained model passes through giving one kind for everything.
QUICK["unwatched"] = ["collapse"]


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


@pytest.mark.parametrize("advantage", ["centred", "best"])
def test_grpo_alone_raises_the_reward(tiny_model, tmp_path, advantage):
    rewards = []
    outcome = tiny.trainer(
        tiny_model,
        tiny.tasks(200),
        validation=tiny.tasks(50, start=200),
        report=lambda stage, step, steps, metrics, _: rewards.append(metrics.reward),
        steps=60,
        advantage=advantage,
        **QUICK,
    ).run(tmp_path)
    assert rewards[1] < 0.1
    assert sum(rewards[-10:]) / 10 > 0.4
    assert outcome.summary.start_score < 0.1
    assert outcome.summary.best_score > 0.4
    assert outcome.warm_start is None


@pytest.mark.parametrize("overlap", [False, True])
def test_only_tasks_whose_groups_had_no_spread_are_drawn_less(tiny_model, tmp_path, overlap):
    groups = []
    # The model's vocabulary lacks this word, so no rollout of these tasks is ever right.
    hopeless = [tiny.with_reference(task, "mineral") for task in tiny.tasks(2, start=6)]
    result = tiny.trainer(
        tiny_model,
        tiny.tasks(6) + hopeless,
        report=lambda stage, step, steps, metrics, reported: groups.extend(reported),
        steps=2,
        overlap=overlap,
        demote_cut_off=False,
        warm_start_epochs=0,
        **QUICK | {"group_size": 2048},
    ).run(tmp_path)
    assert sum(group.has_advantages for group in groups) == 12
    assert result.no_spread_streaks == {task.id: 2 for task in hopeless}


def test_the_start_is_kept_when_grpo_makes_validation_worse(tiny_model, adapters, tmp_path):
    misleading = [tiny.with_reference(task, "fruit") for task in tiny.tasks(64)]
    outcome = tiny.trainer(
        tiny_model,
        misleading,
        validation=tiny.tasks(50, start=200),
        parent=adapters["right"],
        steps=30,
        validate_every=30,
        **QUICK | {"unwatched": ["validation", "collapse"]},
    ).run(tmp_path)
    assert outcome.summary.best_step == 0
    torch.testing.assert_close(weights(outcome.adapter), weights(adapters["right"]))


@pytest.mark.parametrize(("overlap", "optimiser"), [(False, "adam"), (True, "muon")])
def test_a_broken_and_paused_run_gives_the_adapter_of_an_unbroken_one(
    tiny_model, tmp_path, overlap, optimiser
):
    tasks = tiny.tasks(32)
    seen = []

    def run(folder, **hooks):
        folder.mkdir(exist_ok=True)
        settings = {"steps": 9, "validate_every": 3, "warm_start_epochs": 1, "overlap": overlap}
        settings["optimiser"] = optimiser
        return tiny.trainer(
            tiny_model, tasks, examples=tiny.examples(tasks), **settings | QUICK | hooks
        ).run(folder)

    def crash(stage, step, *_):
        seen.append(step)
        if (stage, step) == ("grpo", 5):
            raise KeyboardInterrupt

    with pytest.raises(Paused):
        run(tmp_path / "broken", pause_wanted=lambda: Paused("window", "It is day."))
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", report=crash)
    resumed = run(tmp_path / "broken", report=lambda stage, step, *_: seen.append(step))
    unbroken = run(tmp_path / "unbroken")
    assert seen == [2, 3, 4, *range(6), 0, *range(4, 10)]
    torch.testing.assert_close(weights(resumed.adapter), weights(unbroken.adapter), atol=0, rtol=0)
    torch.testing.assert_close(weights(resumed.warm_start), weights(unbroken.warm_start))


@pytest.mark.parametrize("overlap", [False, True])
def test_rollouts_come_from_a_server(tiny_model, inference_url, tmp_path, overlap):
    reports = []
    tiny.trainer(
        tiny_model,
        tiny.tasks(16),
        server=tiny.server(inference_url, tmp_path / "policies"),
        report=lambda *report: reports.append(report[3:]),
        steps=4,
        overlap=overlap,
        demote_cut_off=False,
        **QUICK,
    ).run(tmp_path)
    versions = [groups[0].rollouts[0].rollout.policy_version for _, groups in reports[1:]]
    assert versions == ([0, 0, 1, 2] if overlap else [0, 1, 2, 3])
    assert max(metrics.mismatch for metrics, _ in reports[1:]) < 1e-4
    assert {sum(rollout.count for rollout in group.rollouts) for group in reports[1][1]} == {256}
    assert "policy-" not in httpx.get(f"{inference_url}/models").text
    assert list((tmp_path / "policies").iterdir()) == []


@pytest.mark.parametrize(
    ("served", "cause"), [(None, "from the base model"), ("lazy", "other weights")]
)
def test_a_server_with_the_wrong_weights_stops_the_run(
    tiny_model, adapters, inference_url, tmp_path, served, cause, monkeypatch
):
    publish = ServerSampler.publish

    def publish_other_weights(sampler):
        path = publish(sampler)
        other = {name: weight * bool(served) for name, weight in weights(adapters["lazy"]).items()}
        save_file(other, path / "adapter_model.safetensors")
        return path

    monkeypatch.setattr(ServerSampler, "publish", publish_other_weights)
    animals = [task for task in tiny.tasks(16) if task.reference.text == "animal"]
    options = {
        "parent": adapters["right"],
        "server": tiny.server(inference_url, tmp_path / "policies"),
    }
    with pytest.raises(UserError, match=cause):
        tiny.trainer(tiny_model, animals, **options, **QUICK).run(tmp_path)


def test_running_out_of_memory_shrinks_the_budget_and_goes_on(tiny_model, tmp_path, monkeypatch):
    def run(folder):
        folder.mkdir()
        return tiny.trainer(tiny_model, tiny.tasks(16), steps=2, **QUICK).run(folder)

    roomy = run(tmp_path / "roomy")
    backward = TreePass.backward

    def cramped(self, part, gradient):
        backward(self, part, gradient)
        if len(part) > 100:
            torch.empty(1 << 50)

    monkeypatch.setattr(TreePass, "backward", cramped)
    outcome = run(tmp_path / "cramped")
    assert outcome.summary.token_budget == 64
    torch.testing.assert_close(weights(outcome.adapter), weights(roomy.adapter), atol=2e-4, rtol=0)


def test_a_nan_ends_the_run(tiny_model, tmp_path):
    with pytest.raises(UserError, match="not a number"):
        tiny.trainer(tiny_model, tiny.tasks(16), **QUICK | {"rate": 1e30}).run(tmp_path)
    assert not (tmp_path / "best").exists()


def test_a_kl_penalty_holds_the_policy_near_its_start(tiny_model, tmp_path):
    def last_reward(kl_weight):
        metrics = []
        folder = tmp_path / str(kl_weight)
        folder.mkdir()
        tiny.trainer(
            tiny_model,
            tiny.tasks(64),
            report=lambda *report: metrics.append(report[3]),
            steps=30,
            kl_weight=kl_weight,
            **QUICK,
        ).run(folder)
        return metrics[-1].reward

    assert last_reward(20.0) < last_reward(0.0) / 2


def advantages_of(graded, **config):
    rollouts = [ScoredRollout(rollout, Reply(), grade) for rollout, grade in graded]
    set_advantages(Group(TokenisedTask(tiny.tasks(1)[0], (1,)), rollouts), TrainingConfig(**config))
    return [rollout.advantage for rollout in rollouts]


def test_a_rollout_whose_judge_failed_leaves_its_group():
    rewards = [1.0, None, 0.5]
    group = [(Rollout((i,), (0.0,), True), Grade({}, r, False)) for i, r in enumerate(rewards)]
    assert advantages_of(group, scaling="none") == [0.25, None, -0.25]


def test_even_a_rare_veto_is_trained_against():
    group = [
        (Rollout((1,), (0.0,), True, count=255), Grade({}, 1.0, False)),
        (Rollout((2,), (0.0,), True), Grade({}, 1.0, True)),
    ]
    assert advantages_of(group)[1] == pytest.approx(-1)
    assert advantages_of(group, advantage="best")[1] == pytest.approx(-1)


def test_one_short_reference_does_not_cut_off_every_reply(tiny_model):
    first, *rest = tiny.tasks(9)
    tasks = [
        first,
        *(
            Task(task.id, Prompt(Conversation(tiny.messages(task.id, "dog " * 49)), 2))
            for task in rest
        ),
    ]
    grader = Grader(Rubric(terms=[CheckTerm(name="varied", check="no_repetition")]))
    config = tiny.trainer(tiny_model, tasks, grader=grader).config
    assert (config.max_new_tokens, config.group_size) == (100, 8)


def test_a_judge_that_always_fails_ends_the_run(tiny_model, tmp_path):
    grader = Grader(Rubric(terms=[JudgeTerm(name="kind", criterion="Is it kind?")]))
    with pytest.raises(UserError, match="could not be scored. kind: No judge"):
        tiny.trainer(tiny_model, tiny.tasks(4), grader=grader).run(tmp_path)


def test_unlabelled_tasks_with_no_reward_are_refused(tiny_model, tmp_path):
    tasks = [task.without_labels() for task in tiny.tasks(4)]
    with pytest.raises(UserError, match="nothing to learn from"):
        tiny.trainer(tiny_model, tasks).run(tmp_path)


def test_a_group_that_is_all_vetoed_has_no_advantages():
    group = [(Rollout((i,), (0.0,), True), Grade({}, float(i), True)) for i in range(2)]
    assert advantages_of(group) == [None, None]
