import numpy as np
import pytest

from learning.stats import SequentialComparison
from learning.stats.paired import paired_interval


def intervals(rng, champion, challenger, batches):
    comparison = SequentialComparison()
    for _ in range(batches):
        for arm, draw in zip(rng.random(50) < 0.5, rng.random(50), strict=True):
            rate = challenger if arm else champion
            comparison.add("challenger" if arm else "champion", float(draw < rate))
        yield comparison.interval()


@pytest.mark.parametrize(("champion", "challenger"), [(0.7, 0.7), (0.99, 0.99), (0.8, 0.77)])
def test_the_truth_stays_inside_however_often_it_is_read(champion, challenger):
    rng = np.random.default_rng(0)
    truth = challenger - champion
    misses = sum(
        any(not low <= truth <= high for low, high in intervals(rng, champion, challenger, 20))
        for _ in range(100)
    )
    assert misses <= 5


def test_a_real_gain_is_found():
    *_, (low, high) = intervals(np.random.default_rng(0), 0.7, 0.8, 60)
    assert 0 < low < 0.1 < high < 0.2


def test_an_empty_arm_or_constant_values_decide_nothing():
    comparison = SequentialComparison()
    for _ in range(200):
        comparison.add("challenger", 1)
    assert comparison.interval() == (-1, 1)
    for _ in range(200):
        comparison.add("champion", 1)
    low, high = comparison.interval()
    assert low < 0 < high


@pytest.mark.parametrize(("arm", "value"), [("other", 1), ("champion", 2), ("champion", np.nan)])
def test_a_bad_unit_is_refused(arm, value):
    with pytest.raises(ValueError, match="must"):
        SequentialComparison().add(arm, value)


def test_a_few_equal_paired_differences_are_not_certain():
    assert paired_interval([1, 1, 1])[0] < 0
    assert paired_interval([0] * 50)[0] < 0 < paired_interval([0] * 50)[1]


@pytest.mark.parametrize("tasks", [20, 200])
def test_the_paired_interval_rarely_calls_an_equal_model_better(tasks):
    draws = np.random.default_rng(0).choice([-1, 0, 1], (2000, tasks), p=[0.1, 0.8, 0.1])
    assert np.mean([paired_interval(row)[0] > 0 for row in draws]) < 0.035


def test_arms_that_come_in_blocks_lose_no_unit():
    mixed = SequentialComparison()
    blocked = SequentialComparison()
    for arm in ["champion", "challenger"] * 300:
        mixed.add(arm, 0.5 + 0.1 * (arm == "challenger"))
    for arm in (["champion"] * 100 + ["challenger"] * 100) * 3:
        blocked.add(arm, 0.5 + 0.1 * (arm == "challenger"))
    assert blocked.interval() == mixed.interval()
