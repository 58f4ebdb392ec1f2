from learning.training import time_estimate
from tests import tiny


def test_a_forecast_times_the_policy_that_a_warm_start_leaves(tiny_model):
    """An untrained policy's many distinct replies would make a run seem far longer than it is."""
    tasks = tiny.tasks(32)
    trainer = tiny.trainer(tiny_model, tasks, examples=tiny.examples(tasks), warm_start_rate=3e-3)

    def distinct_replies():
        return sum(len(group.rollouts) for group in tiny.first_batch(trainer, tasks[:2]).groups)

    before = distinct_replies()
    estimate = time_estimate.estimate_time(trainer, tiny.EXACT)
    assert estimate.groups == 8
    assert distinct_replies() < before / 4
