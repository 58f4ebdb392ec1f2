from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from learning.errors import Paused
from learning.training.plan import TrainingData
from learning.training.rate_search import search_rate
from learning.training.warm_start_schedule import WarmStartSchedule
from tests import tiny

EXAMPLES = tiny.examples(tiny.tasks(64))
VALIDATION = tiny.examples(tiny.tasks(20, start=100))


def warm_start(model, folder, **options):
    """Return the trainer, its outcome, and the validation score by step."""
    scores = {}

    def report(stage, step, steps, metrics, groups):
        if stage == "warm_start":
            scores[step] = metrics.validation

    folder.mkdir(exist_ok=True)
    options = {"validation_examples": VALIDATION, "warm_start_rate": 3e-3} | options
    trainer = tiny.trainer(model, [], examples=EXAMPLES, report=report, **options)
    return trainer, trainer.run(folder), scores


def test_it_goes_on_while_validation_improves_and_then_stops(tiny_model, tmp_path):
    fast, _, fast_scores = warm_start(tiny_model, tmp_path / "fast")
    slow, _, slow_scores = warm_start(tiny_model, tmp_path / "slow", warm_start_rate=5e-4)
    assert fast_scores[max(fast_scores)] == slow_scores[max(slow_scores)] == 1
    assert fast.config.warm_start_epochs < slow.config.warm_start_epochs < 32


def test_epochs_that_the_run_names_are_obeyed(tiny_model, tmp_path):
    assert warm_start(tiny_model, tmp_path, warm_start_epochs=3)[2] == dict.fromkeys(range(1, 25))


def test_a_paused_warm_start_ends_as_an_unbroken_one(tiny_model, tmp_path):
    calls = iter(range(1000))
    with pytest.raises(Paused):
        warm_start(
            tiny_model,
            tmp_path / "paused",
            pause_wanted=lambda: Paused("window", "It is day.") if next(calls) == 36 else None,
        )
    resumed, unbroken = (
        load_file(warm_start(tiny_model, tmp_path / name)[1].adapter / "adapter_model.safetensors")
        for name in ("paused", "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("turns", "named", "batch", "rate"),
    [(1, {}, 8, 1e-3), (8, {}, 16, 1.5e-3), (8, {"warm_start_batch": 4}, 4, 1e-3)],
)
def test_many_turns_of_long_conversations_go_in_larger_batches(
    tiny_model, turns, named, batch, rate
):
    examples = [
        replace(EXAMPLES[0], id=str(number), trace_id=str(number // turns)) for number in range(512)
    ]
    config = tiny.plan(tiny_model, TrainingData(examples=examples), **named).config
    assert (config.warm_start_batch, config.warm_start_rate) == (batch, pytest.approx(rate))


def test_the_rate_is_level_until_patience_ends_and_then_falls():
    schedule = WarmStartSchedule(steps_per_epoch=8, fixed_steps=None)
    shares = [schedule.share_of_rate(step, 32) for step in range(1, schedule.last_step(32) + 1)]
    assert shares[7:64] == [1] * 57
    assert shares[64:] == pytest.approx([left / 17 for left in range(16, 0, -1)])


@pytest.mark.parametrize(
    ("losses", "chosen"),
    [
        ({1: 1.0, 2: 0.8, 4: 0.9}, 2),
        ({1: 1.0, 2: 0.8, 4: 0.6}, 4),
        ({1: 1.0, 2: 0.99, 0.5: 0.99}, 1),
        ({1: 1.0, 2: float("nan"), 0.5: 0.8, 0.25: 0.9}, 0.5),
    ],
)
def test_the_search_follows_a_clear_fall_in_the_loss(losses, chosen):
    assert search_rate(1, losses.__getitem__) == chosen


def test_a_searched_rate_gives_the_adapter_of_a_run_that_names_it(tiny_model, tmp_path):
    trainer, searched, _ = warm_start(tiny_model, tmp_path / "searched", warm_start_rate=None)
    rate = trainer.config.warm_start_rate
    assert rate > 2e-3

    _, named, _ = warm_start(tiny_model, tmp_path / "named", warm_start_rate=rate)
    weights = [load_file(run.adapter / "adapter_model.safetensors") for run in (searched, named)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_the_search_for_a_rate_reports_its_progress(tiny_model, tmp_path):
    class SearchIsOver(Exception):
        pass

    progress = []

    def report(stage, step, steps, metrics, groups):
        if stage != "rate_search":
            raise SearchIsOver
        progress.append((step, steps))

    options = {"examples": EXAMPLES, "validation_examples": VALIDATION, "report": report}
    with pytest.raises(SearchIsOver):
        tiny.trainer(tiny_model, [], **options).run(tmp_path)
    assert [step for step, _ in progress] == list(range(1, len(progress) + 1))
    assert (progress[0], progress[-1]) == ((1, 36), (len(progress), len(progress)))
