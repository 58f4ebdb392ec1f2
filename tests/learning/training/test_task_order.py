import numpy as np
import pytest

from learning.training.task_order import draw


def test_tasks_are_drawn_evenly_by_weight_and_less_when_they_have_no_spread():
    weights = np.repeat([1.0, 4.0, 4.0, 4.0], 25)
    flat = np.repeat([0, 0, 1, 9], 25)
    credit = np.random.default_rng(0).random(100)
    drawn = []
    for _ in range(150):
        chosen, credit = draw(weights, flat, credit, 5)
        assert len(set(chosen)) == 5
        drawn += chosen
    assert np.bincount(drawn) == pytest.approx(np.repeat([4, 16, 8, 2], 25), abs=1)
