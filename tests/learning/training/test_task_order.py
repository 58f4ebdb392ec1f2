import numpy as np
import pytest

from learning.training.task_order import draw


def test_tasks_are_drawn_evenly_by_weight_and_less_when_they_have_no_spread():
    weights = np.repeat([1.0, 4.0, 4.0, 4.0], 25)
    streaks = np.repeat([0, 0, 1, 9], 25)
    progress = np.random.default_rng(0).random(100)
    drawn = []
    for _ in range(150):
        chosen, progress = draw(weights, streaks, progress, 5)
        assert len(set(chosen)) == 5
        drawn += chosen
    assert np.bincount(drawn) == pytest.approx(np.repeat([4, 16, 8, 2], 25), abs=1)
