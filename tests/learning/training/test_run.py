from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from learning.conversation import Rollout
from learning.errors import UserError
from learning.rewards.rubric import Grade, Grader
from learning.rewards.terms import CheckTerm, JudgeTerm, Rubric
from learning.training.config import TrainingConfig
from learning.training.dataset import Prompted
from learning.training.grpo import lessons_from
from tests import tiny

QUICK = {"tasks_per_step": 8, "rate": 3e-3, "group_size": 256, "max_new_tokens": 2}


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def test_grpo_alone_raises_the_reward(tiny_model, tmp_path):
    rewards = []
    outcome = tiny.trainer(
        tiny_model,
        tiny.tasks(200),
        validation=tiny.tasks(50, start=200),
        report=lambda stage, step, steps, figures: rewards.append(figures.get("reward")),
        steps=60,
        **QUICK,
    ).run(tmp_path, supervised=set())
    assert rewards[1] < 0.1
    assert sum(rewards[-10:]) / 10 > 0.4
    assert outcome.summary["start_score"] < 0.1
    assert outcome.summary["best_score"] > 0.4
    assert outcome.warm_start is None


def test_the_start_is_kept_when_grpo_makes_validation_worse(tiny_model, adapters, tmp_path):
    misleading = [replace(task, reference="fruit") for task in tiny.tasks(64)]
    outcome = tiny.trainer(
        tiny_model,
        misleading,
        validation=tiny.tasks(50, start=200),
        parent=adapters["right"],
        steps=30,
        validate_every=30,
        **QUICK,
    ).run(tmp_path, supervised=set())
    assert outcome.summary["best_step"] == 0
    torch.testing.assert_close(weights(outcome.adapter), weights(adapters["right"]))


def test_a_resumed_run_gives_the_adapter_of_an_unbroken_one(tiny_model, tmp_path):
    tasks, seen = tiny.tasks(32), []

    def run(folder, report=None):
        folder.mkdir(exist_ok=True)
        trainer = tiny.trainer(
            tiny_model,
            tasks,
            report=report,
            steps=9,
            validate_every=3,
            warm_start_epochs=1,
            **QUICK,
        )
        return trainer.run(folder, {task.id for task in tasks})

    def crash(stage, step, *_):
        if (stage, step) == ("grpo", 5):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", crash)
    resumed = run(tmp_path / "broken", lambda stage, step, *_: seen.append(step))
    unbroken = run(tmp_path / "unbroken")
    assert seen == [0, 4, 5, 6, 7, 8, 9]
    torch.testing.assert_close(weights(resumed.adapter), weights(unbroken.adapter))
    torch.testing.assert_close(weights(resumed.warm_start), weights(unbroken.warm_start))


def test_a_kl_penalty_holds_the_policy_near_its_start(tiny_model, tmp_path):
    def last_reward(kl_weight):
        figures, folder = [], tmp_path / str(kl_weight)
        folder.mkdir()
        tiny.trainer(
            tiny_model,
            tiny.tasks(64),
            report=lambda *report: figures.append(report[-1]),
            steps=30,
            kl_weight=kl_weight,
            **QUICK,
        ).run(folder, set())
        return figures[-1]["reward"]

    assert last_reward(20.0) < last_reward(0.0) / 2


def test_a_rollout_whose_judge_failed_leaves_its_group():
    rewards = [1.0, None, 0.5]
    group = [(Rollout((i,), (0.0,), True), Grade({}, r, False)) for i, r in enumerate(rewards)]
    lessons = lessons_from(Prompted(tiny.tasks(1)[0], (1,)), group, TrainingConfig(scaling="none"))
    assert [(lesson.example.reply, lesson.advantage) for lesson in lessons] == [
        ((0,), 0.25),
        ((2,), -0.25),
    ]


def test_even_a_rare_veto_is_trained_against():
    group = [
        (Rollout((1,), (0.0,), True, count=255), Grade({}, 1.0, False)),
        (Rollout((2,), (0.0,), True), Grade({}, 1.0, True)),
    ]
    lessons = lessons_from(Prompted(tiny.tasks(1)[0], (1,)), group, TrainingConfig())
    assert lessons[1].advantage == pytest.approx(-1)


def test_one_short_reference_does_not_cut_off_every_reply(tiny_model, tmp_path):
    first, *rest = tiny.tasks(9)
    tasks = [first, *(replace(task, reference=None, output="dog " * 49) for task in rest)]
    grader = Grader(Rubric(terms=[CheckTerm(name="varied", check="no_repetition")]))
    outcome = tiny.trainer(tiny_model, tasks, grader=grader, steps=1).run(tmp_path, set())
    assert (outcome.config.max_new_tokens, outcome.config.group_size) == (100, 8)


def test_a_judge_that_always_fails_ends_the_run(tiny_model, tmp_path):
    grader = Grader(Rubric(terms=[JudgeTerm(name="kind", criterion="Is it kind?")]))
    with pytest.raises(UserError, match="No rollout of a step could be scored. kind: No judge"):
        tiny.trainer(tiny_model, tiny.tasks(4), grader=grader).run(tmp_path, set())


def test_unlabelled_tasks_with_no_reward_are_refused(tiny_model, tmp_path):
    tasks = [replace(task, reference=None) for task in tiny.tasks(4)]
    with pytest.raises(UserError, match="nothing to learn from"):
        tiny.trainer(tiny_model, tasks).run(tmp_path, set())
