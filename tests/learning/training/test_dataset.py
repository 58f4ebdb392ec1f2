from collections import Counter

import numpy as np

from learning.training.dataset import draw_order


def test_tasks_are_drawn_in_proportion_to_their_weight():
    order = draw_order(np.array([1.0, 1.0, 4.0]), 60, np.random.default_rng(0))
    assert Counter(order) == {0: 10, 1: 10, 2: 40}
    assert Counter(order[:6]) == {0: 1, 1: 1, 2: 4}
