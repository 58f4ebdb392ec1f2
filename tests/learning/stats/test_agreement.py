import numpy as np
import pytest
from scipy.stats import binomtest

from learning.stats.agreement import agreement
from learning.stats.intervals import proportion_interval, wilson_interval


def test_wilsons_interval_is_scipys():
    expected = binomtest(7, 20).proportion_ci(method="wilson")
    assert wilson_interval(7 / 20, 20) == pytest.approx(tuple(expected))
    assert proportion_interval(7, 20) == pytest.approx(wilson_interval(7 / 20, 20))


@pytest.mark.parametrize(
    ("shares", "kappa"), [([0.4, 0.1, 0.1, 0.4], 0.6), ([0.64, 0.16, 0.16, 0.04], 0)]
)
def test_kappas_interval_covers_the_truth(shares, kappa):
    rng = np.random.default_rng(0)
    cells = [("a", "a"), ("a", "b"), ("b", "a"), ("b", "b")]
    samples = ([cells[n] for n in rng.choice(4, 60, p=shares)] for _ in range(1000))
    intervals = [agreement(sample).kappa_interval for sample in samples]
    assert 930 <= sum(low <= kappa <= high for low, high in intervals) <= 990


def test_few_or_constant_answers_prove_nothing():
    assert agreement([("a", None)]).errors == 1
    assert agreement([("a", "a")] * 5).kappa is None
    assert agreement([("a", "a"), ("b", "b")]).kappa_interval[0] < 0
