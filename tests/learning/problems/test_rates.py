import numpy as np
import pytest

from learning.problems.rates import (
    ALPHA,
    Rate,
    change_interval,
    has_gone,
    relapse,
    with_hidden_failures,
)


def test_the_change_has_the_interval_of_newcombes_worked_example():
    assert change_interval(Rate(48, 80), Rate(56, 70)) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(
    ("before", "after", "gone"),
    [
        (Rate(30, 30), Rate(0, 10), True),
        (Rate(20, 400), Rate(0, 400), True),
        (Rate(20, 400), Rate(0, 40), False),
        (Rate(5000, 10_000), Rate(2000, 10_000), False),
        (Rate(0, 100), Rate(0, 100), False),
        (Rate(30, 30), Rate(0, 0), False),
    ],
)
def test_a_problem_has_gone_only_with_evidence_and_little_of_it_left(before, after, gone):
    assert has_gone(before, after) == gone


@pytest.mark.parametrize("chance", [0.03, 0.3])
def test_an_unchanged_problem_is_rarely_closed_however_often_it_is_tested(chance):
    counts = (np.random.default_rng(0).random((200, 2, 300)) < chance).cumsum(axis=2).tolist()
    closed = [
        any(has_gone(Rate(before[n], n + 1), Rate(after[n], n + 1)) for n in range(300))
        for before, after in counts
    ]
    assert np.mean(closed) <= ALPHA


def test_a_long_quiet_spell_hides_no_relapse_and_one_failure_is_none():
    before = Rate(20, 100)
    assert relapse(before, [False] * 3000 + [True, False] * 15) == Rate(15, 30)
    assert relapse(before, [False] * 20 + [True]) is None
    assert relapse(before, []) is None


def test_only_a_rise_in_unclear_failures_counts_against_a_problem():
    after = Rate(1, 50)
    usual = Rate(10, 100)
    assert with_hidden_failures(after, unclear_before=usual, unclear_after=Rate(2, 50)) == after
    risen = with_hidden_failures(after, unclear_before=usual, unclear_after=Rate(25, 50))
    assert risen == Rate(21, 50)
