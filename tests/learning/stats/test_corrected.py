import numpy as np
import pytest

from learning.stats.corrected import corrected_rate
from learning.stats.intervals import wilson_interval


def simulate(truth, passes_good, passes_bad, labels):
    rng = np.random.default_rng(0)
    for _ in range(2000):
        good = rng.random(2000) < truth
        judged = rng.random(2000) < np.where(good, passes_good, passes_bad)
        checked = list(zip(judged[:labels].tolist(), good[:labels].tolist(), strict=True))
        yield (
            corrected_rate(judged.sum(), 2000, checked),
            wilson_interval(good[:labels].mean(), labels),
        )


@pytest.mark.parametrize("labels", [20, 150])
@pytest.mark.parametrize(
    "case", [(0.6, 0.98, 0.5), (0.9, 0.7, 0.05), (0.3, 0.5, 0.5), (0.7, 0.9, 0.1)]
)
def test_the_interval_covers_the_truth_however_biased_the_judge(case, labels):
    assert (
        np.mean([low <= case[0] <= high for (_, low, high), _ in simulate(*case, labels)]) >= 0.93
    )


@pytest.mark.parametrize("truth", [0.5, 0.7, 0.8])
def test_a_good_judge_narrows_it(truth):
    widths = [
        (rate.high - rate.low, high - low) for rate, (low, high) in simulate(truth, 0.9, 0.1, 150)
    ]
    corrected, alone = np.mean(widths, axis=0)
    assert corrected <= 0.8 * alone
