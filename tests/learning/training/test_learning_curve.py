from collections import Counter
from dataclasses import replace

import pytest

from learning.datasets.coverage import CoverageLedger, Origin
from learning.datasets.dataset import Dataset
from learning.errors import UserError
from learning.models.policy import load_base_info
from learning.rewards.grader import Grader
from learning.rewards.score import Score
from learning.rewards.terms import ReferenceTerm, Rubric
from learning.training.config import TrainingConfig
from learning.training.learning_curve import CurvePlan, score_by_unit
from tests import tiny


def dataset(conversations, turns=1, start=0, group=""):
    """Every turn has a label of its own."""
    tasks = [
        replace(task, trace_id=f"t{number // turns}", group=group)
        for number, task in enumerate(tiny.tasks(conversations * turns, start))
    ]
    ledger = CoverageLedger(labels=[Origin(0, (task.id,)) for task in tasks])
    return Dataset(tasks, tiny.examples(tasks), ledger=ledger)


@pytest.fixture(scope="module")
def plan(tiny_model):
    base = load_base_info(tiny_model)

    def make(train, validation=None, **config):
        validation = validation or dataset(20, start=500)
        config = TrainingConfig(**config)
        return CurvePlan.of(base, tiny.EXACT, config, train=train, validation=validation)

    return make


def test_subsets_are_nested_and_hold_whole_conversations(plan):
    subsets = plan(dataset(24, turns=3)).subsets
    sizes = [(subset.conversations, subset.labels) for subset in subsets]
    assert sizes == [(6, 18), (12, 36), (24, 72)]
    quarter, half, whole = ({example.id for example in subset.examples} for subset in subsets)
    assert quarter < half < whole
    assert set(Counter(example.trace_id for example in subsets[0].examples).values()) == {3}


def test_the_seed_chooses_the_subsets_and_all_points_share_one_rate(plan):
    first, again, other = (plan(dataset(20), seed=seed) for seed in (1, 1, 2))
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert first.subsets[0] != other.subsets[0]
    assert first.config.steps == 0
    assert first.config.warm_start_rate > 0


def test_conversations_of_one_group_count_as_one_for_validation(plan):
    with pytest.raises(UserError, match="20 validation conversations .* has 1:"):
        plan(dataset(20), dataset(30, start=500, group="one problem"))


def test_prompts_that_are_too_long_are_named_as_the_cause(plan):
    with pytest.raises(UserError, match="max_prompt_tokens"):
        plan(dataset(20), max_prompt_tokens=2)


def scored(monkeypatch, scores, turns):
    monkeypatch.setattr(Grader, "score", lambda *_: scores)
    tasks = dataset(len(scores) // turns, turns).tasks
    grader = Grader(Rubric(terms=[ReferenceTerm(name="right", match="meaning")]))
    return score_by_unit(grader, tasks, [tiny.answer(task, "fruit") for task in tasks])


def test_a_near_miss_earns_nothing_and_a_conversation_counts_once(monkeypatch):
    scores = [Score(1.0), Score(0.3), Score(1.0), Score(1.0)]
    assert scored(monkeypatch, scores, turns=2) == [0.5, 1.0]


def test_a_failed_score_is_never_a_zero(monkeypatch):
    failed = Score(error="The judge is away.")
    assert scored(monkeypatch, [failed] + [Score(1.0)] * 9, turns=1) == [None] + [1.0] * 9
    with pytest.raises(UserError, match="2 of 10 replies could not be scored. The judge is away."):
        scored(monkeypatch, [failed] * 2 + [Score(1.0)] * 8, turns=1)
