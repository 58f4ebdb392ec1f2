from dataclasses import replace

import numpy as np
import pytest

from learning.selection.coverage import Coverage
from learning.selection.ranking import rank_replies
from learning.selection.types import Ranking, RecordedReply


def embed(queries):
    """A query is "topic number", and lies near its topic's axis."""
    vectors = []
    for query in queries:
        topic, number = map(int, query.split())
        vectors.append(np.eye(16)[topic] + np.random.default_rng(number).normal(0, 0.05, 16))
    return np.array(vectors)


def traffic(*sizes, text="?"):
    topics = [topic for topic, size in enumerate(sizes) for _ in range(size)]
    return [RecordedReply(f"{topic} {number}", text) for number, topic in enumerate(topics)]


def topics_of(replies, rows):
    return [int(replies[row].query.split()[0]) for row in rows]


def test_the_first_labels_cover_every_topic_and_pass_over_a_labelled_one():
    replies = traffic(20, 16, 14, 12)
    order = rank_replies(replies, embed, 4).with_corrections
    assert sorted(topics_of(replies, order)) == [0, 1, 2, 3]
    replies[0] = replace(replies[0], reference="yes", is_bad=True)
    order = rank_replies(replies, embed, 3).with_corrections
    assert sorted(topics_of(replies, order)) == [1, 2, 3]


def test_of_two_equal_topics_the_one_that_the_policy_doubts_comes_first():
    for doubted in (0, 1):
        replies = [
            replace(reply, logprob=-3.0 if reply.query.startswith(str(doubted)) else -0.1)
            for reply in traffic(20, 20)
        ]
        assert topics_of(replies, rank_replies(replies, embed, 1).with_corrections) == [doubted]


def test_flags_on_open_answers_go_to_sure_replies_of_a_model_that_can_be_right():
    replies = []
    for row, reply in enumerate(traffic(20, 20, 20)):
        model = "adapter" if row % 2 else "base"
        replies.append(replace(reply, model=model, logprob=-0.1 if row % 4 < 2 else -5.0))
    for row in range(0, 60, 6):
        replies[row] = replace(replies[row], is_bad=True)

    flags = rank_replies(replies, embed, 3).flags_only
    assert {(replies[row].model, replies[row].logprob) for row in flags} == {("adapter", -0.1)}
    assert sorted(topics_of(replies, flags)) == [0, 1, 2]


def test_a_reply_that_its_labelled_neighbours_contradict_is_not_taken_to_be_right():
    replies = traffic(10, 10, text="yes")
    for row, answer in ((0, "yes"), (1, "yes"), (10, "no"), (11, "no")):
        replies[row] = replace(replies[row], reference=answer, is_bad=answer != "yes")
    replies[12] = replace(replies[12], is_bad=True)
    assert rank_replies(replies, embed, 1).probably_right == list(range(2, 10))


@pytest.mark.parametrize(("count", "order"), [(0, []), (1, [0])])
def test_the_least_traffic_can_be_ranked(count, order):
    assert rank_replies(traffic(count), embed, 5) == Ranking(order, order, [])


def test_picks_made_together_are_those_made_one_at_a_time():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(40, 4))
    coverage = Coverage.of(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    need = rng.random(40)
    usefulness = rng.random(40)
    together = coverage.pick(8, need=need, usefulness=usefulness)

    picks = []
    for _ in range(8):
        usefulness[picks] = 0
        picks += coverage.after(np.array(picks, int)).pick(1, need=need, usefulness=usefulness)
    assert picks == together
