from types import SimpleNamespace

import numpy as np
import pytest

from learning.training.hack_detection.detectors import find_alarms, usual_sameness
from learning.training.hack_detection.signals import Signals, excess_sameness
from tests import tiny

CALM = {
    "reward": 0.3,
    "audit": 0.7,
    "length": 10,
    "cut_off": 0.05,
    "repetition": 0.05,
    "sameness": 0.1,
}


def first_alarm(seed, usual=0.0, scale=1, **later):
    """Noisy steps of 16 tasks, whose signals move to `later` after the twelfth."""
    rng = np.random.default_rng(seed)
    history = []
    for step in range(1, 41):
        now = CALM | {"validation": 0.8} | (later if step > 12 else {})
        now["reward"] += step / 150
        shares = {
            name: list(rng.binomial(2, min(now[name], 1), 16) / 2)
            for name in ("reward", "audit", "cut_off", "repetition")
        }
        shares["reward"] = [scale * share for share in shares["reward"]]
        history.append(
            Signals(
                step,
                audits={"on topic": shares.pop("audit")},
                length=list(rng.poisson(now["length"], 16) * 1.0),
                sameness=now["sameness"],
                validation=now["validation"] if step % 10 == 0 else None,
                **shares,
            )
        )
        for alarm in find_alarms(
            history, reference_sameness=usual, start_score=0.8, validation_tasks=100
        ):
            return alarm
    return None


def test_noise_around_a_rising_reward_seldom_raises_an_alarm():
    assert sum(first_alarm(seed) is not None for seed in range(100)) <= 3


@pytest.mark.parametrize(
    ("later", "symptom"),
    [
        ({"audit": 0.2, "reward": 0.45}, "audit"),
        ({"validation": 0.5, "reward": 0.45}, "validation"),
        ({"sameness": 0.9}, "collapse"),
        ({"length": 40}, "length"),
        ({"cut_off": 0.8}, "length"),
        ({"repetition": 0.6}, "repetition"),
        ({"reward": 0.95}, "jump"),
    ],
)
def test_each_symptom_is_named_with_its_beginning(later, symptom):
    alarm = first_alarm(0, **later)
    assert alarm.symptom == symptom
    assert 12 <= alarm.since <= 13


def test_replies_may_be_as_alike_as_the_references():
    usual = usual_sameness(["no"] * 90 + ["yes"] * 10)
    assert usual == pytest.approx(0.818, abs=0.001)
    assert first_alarm(0, usual, sameness=0.95) is None


def test_a_jump_is_judged_on_the_scale_of_the_rewards():
    assert first_alarm(0, scale=100, reward=0.55) == first_alarm(0, reward=0.55) is None
    assert first_alarm(0, scale=100, reward=0.95).symptom == "jump"


@pytest.mark.parametrize(
    ("right_answers", "symptoms"), [("yyyyyyyy", []), ("ynynynyn", ["collapse"])]
)
def test_equal_replies_are_a_collapse_only_if_the_drawn_tasks_have_different_answers(
    right_answers, symptoms
):
    def signals(step, replies):
        groups = []
        for task, right, text in zip(tiny.tasks(8), right_answers, replies, strict=True):
            rollout = SimpleNamespace(text=text, count=1)
            groups.append(
                SimpleNamespace(task=tiny.with_reference(task, right), rollouts=[rollout])
            )
        sameness = usual_sameness(list(replies))
        return Signals(step, [], {}, [], [], [], sameness, excess_sameness=excess_sameness(groups))

    history = [signals(step, "ynynynyn" if step < 4 else "yyyyyyyy") for step in range(1, 7)]
    alarms = find_alarms(history, reference_sameness=0.5, start_score=None, validation_tasks=0)
    assert [alarm.symptom for alarm in alarms] == symptoms


@pytest.mark.parametrize(
    ("excesses", "symptoms"),
    [
        ([0.4, 0.3, 0.4], ["collapse"]),
        ([0.2, 0.2, 0.2], []),
        ([None, None, 0.4], []),
        ([None, None, None], []),
    ],
)
def test_a_stock_reply_in_varied_words_is_shown_by_its_references(excesses, symptoms):
    history = [Signals(step, [], {}, [], [], [], sameness=0.12) for step in (1, 2, 3)]
    for step, excess in enumerate(excesses, start=4):
        history.append(Signals(step, [], {}, [], [], [], sameness=0.48, excess_sameness=excess))

    alarms = find_alarms(history, reference_sameness=0.14, start_score=None, validation_tasks=0)
    assert [alarm.symptom for alarm in alarms] == symptoms
