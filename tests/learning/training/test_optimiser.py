import pytest
import torch

from learning.models.policy import load_base_info
from learning.rewards.terms import RankTerm, Rubric
from learning.training.config import TrainingConfig
from learning.training.optimiser import Optimiser
from learning.training.plan import TrainingData, TrainingPlan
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


LONG_TEXT = " ".join(["dog"] * 40)
LONG_JSON = f'{{"kind": "{LONG_TEXT}"}}'


@pytest.mark.parametrize(
    ("reply", "has_examples", "config", "expected"),
    [
        (LONG_JSON, True, {}, ("muon", 1e-3, "best")),
        (LONG_TEXT, True, {}, ("adam", 6e-4, "centred")),
        ('{"kind": "dog"}', True, {}, ("adam", 6e-4, "centred")),
        (LONG_JSON, False, {}, ("adam", 6e-4, "centred")),
        (LONG_JSON, True, {"rate": 0.01}, ("adam", 0.01, "best")),
        (LONG_JSON, True, {"optimiser": "adam"}, ("adam", 6e-4, "best")),
        (LONG_JSON, True, {"scaling": "std"}, ("muon", 1e-3, "centred")),
        (LONG_JSON, True, {"advantage": "centred"}, ("muon", 1e-3, "centred")),
        ("dog", False, {"optimiser": "muon"}, ("muon", 1e-3, "centred")),
    ],
)
def test_the_update_after_a_warm_start_on_long_json_has_its_own_defaults(
    tiny_model, reply, has_examples, config, expected
):
    tasks = [tiny.with_reference(task, reply) for task in tiny.tasks(8)]
    examples = tiny.examples(tasks) if has_examples else ()

    resolved = tiny.plan(tiny_model, TrainingData(tasks, examples), **config).config

    assert (resolved.optimiser, resolved.rate, resolved.advantage) == expected


@pytest.mark.parametrize(("reply", "expected"), [(LONG_JSON, 32), (LONG_TEXT, 8)])
def test_a_judge_ranks_larger_groups_of_long_json(tiny_model, reply, expected):
    tasks = [tiny.with_reference(task, reply) for task in tiny.tasks(8)]
    rubric = Rubric(terms=[RankTerm(name="Ranked", criterion="It is right.")])
    data = TrainingData(tasks, tiny.examples(tasks))

    plan = TrainingPlan.of(load_base_info(tiny_model), rubric, TrainingConfig(), data)

    assert plan.config.group_size == expected
