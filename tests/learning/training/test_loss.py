import numpy as np
import pytest
import torch

from learning.backends.loss import kl_penalty, policy_loss
from learning.training.advantages import advantages, best_only_advantages, ranked_rewards


def scaled(rewards, counts, scaling="mean"):
    return advantages(np.array(rewards), np.array(counts), scaling=scaling, min_spread=0.05)


@pytest.mark.parametrize(
    ("scaling", "expected"), [("mean", [9, -1]), ("std", [3, -1 / 3]), ("none", [0.9, -0.1])]
)
def test_rewards_are_centred_by_count_and_scaled(scaling, expected):
    assert scaled([1.0, 0.0], [1, 9], scaling) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rewards", "counts"),
    [([], []), ([1.0], [8]), ([0.5, 0.5], [4, 4]), ([0.5, 0.51], [4, 4]), ([1.0, 0.0], [255, 1])],
)
def test_a_group_with_no_real_spread_is_skipped(rewards, counts):
    assert scaled(rewards, counts) is None


@pytest.mark.parametrize(
    ("rewards", "counts", "expected"),
    [
        ([0.9, 0.6, 0.0], [1, 6, 1], [8, 0, 0]),
        ([0.9, 0.9, 0.2], [1, 3, 4], [2, 2, 0]),
        ([0.9, 0.88], [1, 7], None),
        ([0.9], [8], None),
    ],
)
def test_a_groups_best_rollouts_can_share_its_whole_advantage(rewards, counts, expected):
    shared = best_only_advantages(np.array(rewards), np.array(counts), min_spread=0.05)
    assert shared is None if expected is None else shared == pytest.approx(expected)


def test_finished_ranks_above_cut_off_and_vetoed_comes_last():
    rewards = ranked_rewards(
        np.array([0.2, 0.0, 1.0, 0.5, 1.0]),
        finished=np.array([True, True, False, False, True]),
        vetoed=np.array([False, False, False, False, True]),
    )
    assert rewards == pytest.approx([0.2, 0.0, -0.1, -0.6, -0.7])


def test_the_importance_ratio_is_capped_for_each_token():
    logprobs = torch.tensor([-1.0, -1.0, -2.0], requires_grad=True)
    policy_loss(logprobs, torch.tensor([-1.0, -9.0, -1.0]), torch.ones(3), 2.0).sum().backward()
    assert logprobs.grad.tolist() == pytest.approx([-1, -2, -np.exp(-1)])


def test_the_kl_penalty_is_zero_only_at_the_anchor():
    penalty = kl_penalty(torch.tensor([-1.0, -2.0, -0.5]), torch.full((3,), -1.0))
    assert penalty.tolist() == pytest.approx([0, np.e - 2, np.exp(-0.5) - 0.5])
