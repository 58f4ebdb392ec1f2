import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from django.conf import settings

from learning.rewards.reward_model.embedder import Embedder
from learning.rewards.reward_model.fields.crf import Lattice
from learning.rewards.reward_model.model import RewardModel
from learning.types import Prompt, Reference, Reply, Task
from tests import extraction
from tests.tiny import answer

REQUEST = "I need a ticket from Madrid to Buenos Aires for Friday"
TASK = Task("new", Prompt.of([{"role": "user", "content": REQUEST}]))
RIGHT = {"action": "buy", "origin": "Madrid", "destination": "Buenos Aires", "day": "Friday"}


@pytest.fixture(scope="module")
def embed():
    return Embedder(settings.EMBEDDER)


@pytest.fixture(scope="module")
def model(embed):
    return RewardModel.fit(embed, extraction.tasks(30))


def scores(model, *replies, task=TASK):
    return model([answer(task, json.dumps(reply)) for reply in replies])


@pytest.mark.parametrize(
    "wrong",
    [
        RIGHT | {"origin": "Buenos Aires", "destination": "Madrid"},
        RIGHT | {"destination": "Buenos"},
        RIGHT | {"destination": "to Buenos Aires"},
        RIGHT | {"origin": "Leeds"},
        RIGHT | {"origin": "madrid"},
        RIGHT | {"origin": ["Madrid"]},
        RIGHT | {"action": "refund"},
        RIGHT | {"seat": "ticket"},
        RIGHT | {"seat": None},
        {name: value for name, value in RIGHT.items() if name != "day"},
        dict.fromkeys(RIGHT, REQUEST),
        {"action": "buy"},
        {},
        [],
        REQUEST,
    ],
)
def test_the_right_fields_beat_a_wrong_reply_on_values_that_no_label_has(model, wrong):
    right_score, wrong_score = scores(model, RIGHT, wrong)
    assert right_score > 0.8
    assert right_score > wrong_score + 0.08


def test_a_reply_that_was_flagged_bad_is_lowered(model):
    flagged = replace(TASK, reference=Reference(bad_replies=(Reply(json.dumps(RIGHT)),)))
    assert scores(model, RIGHT, task=flagged) == [pytest.approx(scores(model, RIGHT)[0] / 2)]


def test_an_entity_in_a_list_must_have_the_right_type_and_come_once(embed):
    model = RewardModel.fit(embed, extraction.tasks(30, extraction.entity_list))
    values = {"origin": "Madrid", "destination": "Buenos Aires", "day": "Friday"}
    right = extraction.entity_list("buy", values)
    mistyped = extraction.entity_list("buy", values | {"origin": "Friday", "day": "Madrid"})
    doubled = {"entities": 2 * right["entities"]}
    right_score, *wrong_scores = scores(model, right, mistyped, doubled)
    assert right_score > max(wrong_scores) + 0.2


def test_every_word_of_a_text_longer_than_the_embedders_window_is_embedded(embed):
    long, unspaced, empty = embed.words(["ticket to York. " * 100, "去北京 now", " "])
    assert np.linalg.norm(long.vectors, axis=1) == pytest.approx(np.ones(400), abs=1e-4)
    assert unspaced.spans == [(0, 1), (1, 2), (2, 3), (4, 7)]
    assert empty.spans == []


def test_the_lattice_agrees_with_a_sum_over_all_taggings():
    rng = np.random.default_rng(0)
    word_scores = rng.normal(size=(4, 3))
    transitions = rng.normal(size=(3, 3))
    potentials = {
        tags: np.exp(word_scores[range(4), tags].sum() + transitions[tags[:-1], tags[1:]].sum())
        for tags in itertools.product(range(3), repeat=4)
    }
    total = sum(potentials.values())

    def expected(measure):
        return pytest.approx(sum(p * measure(tags) for tags, p in potentials.items()) / total)

    lattice = Lattice.of(word_scores, transitions, [4])
    assert lattice.log_partition == pytest.approx(np.log(total))
    assert lattice.span_probability(2, 1, 2) == expected(
        lambda tags: [tag == 2 for tag in tags] == [False, True, True, False]
    )
    assert lattice.expected_spans()[1] == expected(
        lambda tags: [tag for tag, _ in itertools.groupby(tags)].count(1)
    )

    twice = Lattice.of(np.vstack([word_scores[:2], word_scores]), transitions, [2, 4])
    assert twice.marginals[2:] == pytest.approx(lattice.marginals)
