import pytest
import torch

from learning.training.optimiser import Optimiser
from learning.training.plan import TrainingData
from tests import tiny


def step(model, optimiser, gradient):
    """Return how far one update moves the model's weight."""
    before = model.weight.detach().clone()
    model.weight.grad = gradient.clone()
    optimiser.update(share_of_rate=1)
    return model.weight.detach() - before


def test_muon_moves_as_far_along_a_weak_direction_as_along_a_dominant_one():
    gradient = torch.tensor([[1.0, 1, 1, 1], [1, 1, 1, 1]]) + 0.05 * torch.eye(2, 4)
    weak_to_dominant = {}
    for name in ("adam", "muon"):
        model = torch.nn.Linear(4, 2, bias=False)
        dominant, weak = torch.linalg.svdvals(step(model, Optimiser(model, 0.1, name), gradient))
        weak_to_dominant[name] = weak / dominant

    assert weak_to_dominant["adam"] < 0.01
    assert weak_to_dominant["muon"] > 0.5


@pytest.mark.parametrize(("saved_by", "resumed_by"), [("adam", "muon"), ("muon", "adam")])
def test_a_checkpoint_of_the_other_optimiser_resumes_without_its_moments(saved_by, resumed_by):
    model = torch.nn.Linear(4, 2, bias=False)
    earlier = Optimiser(model, 0.1, saved_by)
    step(model, earlier, torch.ones(2, 4))

    resumed = Optimiser(model, 0.1, resumed_by)
    resumed.restore_moments(earlier.moments())

    fresh = Optimiser(model, 0.1, resumed_by)
    gradient = torch.eye(2, 4)
    torch.testing.assert_close(step(model, resumed, gradient), step(model, fresh, gradient))


@pytest.mark.parametrize(
    ("words", "has_examples", "config", "expected"),
    [
        (40, True, {}, ("muon", 1e-3)),
        (1, True, {}, ("adam", 6e-4)),
        (40, False, {}, ("adam", 6e-4)),
        (40, True, {"rate": 0.01}, ("adam", 0.01)),
        (40, True, {"optimiser": "adam"}, ("adam", 6e-4)),
        (1, False, {"optimiser": "muon"}, ("muon", 1e-3)),
    ],
)
def test_muon_is_the_default_after_a_warm_start_on_long_replies(
    tiny_model, words, has_examples, config, expected
):
    tasks = [tiny.with_reference(task, " ".join(["dog"] * words)) for task in tiny.tasks(8)]
    examples = tiny.examples(tasks) if has_examples else ()

    resolved = tiny.plan(tiny_model, TrainingData(tasks, examples), **config).config

    assert (resolved.optimiser, resolved.rate) == expected
