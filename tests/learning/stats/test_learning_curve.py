from statistics import fmean

import numpy as np
import pytest

from benchmarks.learning_curve import CURVES, simulate
from learning.errors import UserError
from learning.stats.learning_curve import check_sample_sizes, extrapolate


def scores(*qualities, units=200):
    """Each model gets the easiest units right."""
    return [[float(unit < quality * units) for unit in range(units)] for quality in qualities]


@pytest.mark.parametrize("shape", CURVES)
def test_the_interval_holds_the_true_gain_of_most_simulated_curves(shape):
    rng = np.random.default_rng(1)
    trials = [simulate(CURVES[shape], labels, 40, 1.0, rng) for labels in (64, 250) * 15]
    assert fmean(trial.covered for trial in trials) >= 0.85


@pytest.mark.parametrize(
    ("labels", "table", "verdict"),
    [
        ([25, 50, 100], scores(0.4, 0.6, 0.75), "worth_it"),
        ([250, 500, 1000], scores(0.9, 0.9, 0.9), "not_worth_it"),
        ([25, 50, 100], scores(1, 1, 1, units=256), "not_worth_it"),
        ([25, 50, 100], scores(1, 1, 1, units=20), "cannot_tell"),
        ([25, 50, 100], scores(0.6, 0.65, 0.7, units=20), "cannot_tell"),
        ([250, 500, 1000], scores(0, 0, 0), "cannot_tell"),
        ([250, 500, 1000], scores(0.9, 0.7, 0.5), "cannot_tell"),
    ],
    ids=["rising", "flat", "perfect", "perfect on few", "rising on few", "not begun", "falling"],
)
def test_a_verdict_needs_evidence(labels, table, verdict):
    estimate = extrapolate(labels, table)
    assert estimate.verdict == verdict
    assert estimate.interval[0] <= estimate.gain <= estimate.interval[1]
    assert estimate == extrapolate(labels, table)


def test_models_that_fail_the_same_tasks_give_a_narrower_interval():
    paired = scores(0.5, 0.55, 0.6, units=60)
    unpaired = [paired[0], paired[1], paired[2][::-1]]
    paired_low, paired_high = extrapolate([100, 200, 400], paired).interval
    unpaired_low, unpaired_high = extrapolate([100, 200, 400], unpaired).interval
    assert unpaired_low < paired_low < paired_high < unpaired_high


@pytest.mark.parametrize(
    ("labels", "table"),
    [([5, 5, 20], scores(0, 0, 0)), ([5, 10], scores(0, 0)), ([5, 10, 20], [[], [], []])],
)
def test_a_malformed_curve_is_refused(labels, table):
    with pytest.raises(ValueError, match="three"):
        extrapolate(labels, table)


def test_too_small_a_sample_is_told_how_much_it_lacks():
    with pytest.raises(UserError, match="20 training .* 8 more.*20 validation .* 1 more"):
        check_sample_sizes(conversations=12, validation_units=19)
