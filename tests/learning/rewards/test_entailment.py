import pytest
from django.conf import settings

from learning.errors import UserError
from learning.rewards import entailment
from learning.rewards.entailment import EntailmentModel

PREMISE = "The shop is open."


@pytest.fixture(scope="module")
def model():
    return EntailmentModel(settings.ENTAILMENT_MODEL)


def test_it_tells_entailment_from_contradiction(model):
    follows, opposite = model([(PREMISE, "The store is open."), (PREMISE, "The shop is closed.")])
    assert follows.entailment > 0.9
    assert opposite.contradiction > 0.9


def test_the_end_of_a_premise_that_is_too_long_is_read(model, monkeypatch):
    monkeypatch.setattr(entailment, "_MAX_TOKENS", 48)
    [inference] = model([("It rained all week. " * 20 + PREMISE, "The store is open.")])
    assert inference.entailment > 0.5


def test_half_a_character_is_no_error(model):
    [inference] = model([(f"{PREMISE} \ud83d", PREMISE)])
    assert inference.entailment > 0.5


def test_results_are_remembered_up_to_a_limit(model, monkeypatch):
    monkeypatch.setattr(entailment, "_CACHE_SIZE", 2)
    pairs = [(PREMISE, hypothesis) for hypothesis in ("One.", "Two.", "Three.")]
    first = model(pairs)
    again = model(pairs)
    assert [old is new for old, new in zip(first, again, strict=True)] == [False, True, True]


def test_a_model_that_cannot_load_says_so_at_first_use(tmp_path):
    model = EntailmentModel(str(tmp_path))
    assert model([]) == []
    with pytest.raises(UserError, match="Could not download or read the model"):
        model([(PREMISE, PREMISE)])


def test_a_model_of_another_kind_is_refused():
    with pytest.raises(UserError, match="does not have the labels entailment and contradiction"):
        EntailmentModel(settings.EMBEDDER)([(PREMISE, PREMISE)])
