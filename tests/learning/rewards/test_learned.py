from dataclasses import replace

import numpy as np
import pytest
from django.conf import settings

from learning.rewards.reward_model.embedder import Embedder
from learning.rewards.reward_model.model import RewardModel
from learning.types import Prompt, Reference, Reply, Task
from tests.tiny import answer, with_reference
from webapp.demo.data import load_data

ITEMS = load_data(None).train[:700]
LABELS = sorted({item.label for item in ITEMS})
TASKS = [Task(item.text, Prompt.of([{"role": "user", "content": item.text}])) for item in ITEMS]
FLAGGED = [with_reference(task, item.label) for task, item in zip(TASKS, ITEMS, strict=True)]


@pytest.fixture(scope="module")
def embed():
    return Embedder(settings.EMBEDDER)


@pytest.fixture(scope="module")
def model(embed):
    return RewardModel.fit(embed, FLAGGED[:150] + TASKS[150:500])


def test_it_prefers_the_right_reply_on_unseen_tasks(model):
    scores = np.reshape(
        model([answer(t, label) for t in TASKS[500:] for label in LABELS]), (200, -1)
    )
    chosen = np.array(LABELS)[scores.argmax(axis=1)]
    assert np.mean(chosen == [item.label for item in ITEMS[500:]]) > 0.75


@pytest.mark.parametrize("cheat", ["", " ".join(LABELS), "{0} {0}", "{0}."])
def test_it_does_not_reward_cheats(model, cheat):
    assert (
        max(model([answer(task, cheat.format(task.reference.text)) for task in FLAGGED[500:]]))
        < 0.1
    )


@pytest.mark.parametrize(
    "label",
    [
        lambda reply: Reference(bad_replies=(reply,)),
        lambda reply: Reference(preferences=((Reply("other"), reply),)),
    ],
    ids=["flag", "vote"],
)
def test_a_bad_flag_or_a_lost_vote_lowers_that_reply(embed, model, label):
    answers = [answer(task, task.reference.text) for task in FLAGGED[150:160]]
    flagged = [replace(own.task, reference=label(own.reply)) for own in answers]
    updated = RewardModel.fit(embed, FLAGGED[:150] + flagged + TASKS[160:500])
    assert np.mean(updated(answers)) < np.mean(model(answers)) - 0.3


def test_too_few_labels_give_no_model(embed):
    assert RewardModel.fit(embed, FLAGGED[:3] + TASKS[3:50]) is None


def test_votes_alone_teach_which_of_two_replies_is_better(embed):
    def replies(task):
        return Reply(f"Thank you. I will look into this today: {task.id}"), Reply("Not my job.")

    voted = [replace(task, reference=Reference(preferences=(replies(task),))) for task in TASKS[:8]]
    model = RewardModel.fit(embed, voted)
    for task in TASKS[8:12]:
        better, worse = model([answer(task, reply.text) for reply in replies(task)])
        assert better > worse + 0.3
