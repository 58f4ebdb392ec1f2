import random

import numpy as np
import pytest

from tests.webapp.helpers import store, trace, two_turns
from webapp.releases.offline.held_out import choose_tasks
from webapp.releases.status import MIN_UNITS
from webapp.review import assignment, ranking
from webapp.review.models import RankingJob, fair_draws

GOOD = {"verdict": "good", "source": "reviewer"}
BAD = {"verdict": "bad", "source": "reviewer"}


@pytest.fixture
def queue(project, monkeypatch):
    def embed(queries):
        return np.array([np.eye(3)[("cat", "dog", "eel").index(text[:3])] for text in queries])

    monkeypatch.setattr(ranking, "_shared_embedder", lambda: embed)
    random.seed(0)
    queue = assignment.default_queue(project)
    queue.random_percent = 0
    queue.save()
    return queue


def store_many(project, topic, count, split="train", **fields):
    names = [f"{topic} {split} {number}" for number in range(count)]
    return store(project, *(trace(name, "yes", id=name, split=split, **fields) for name in names))


def take(api, queue, count, **request):
    return api.post(f"/queues/{queue.pk}/items", {"count": count, **request}).json()["items"]


def answer(api, item, **label):
    return api.post(f"/queue-items/{item['id']}/answer", label)


def wanted(api):
    [queue] = api.get("/queues").json()["items"]
    return queue["labels_wanted"]


def test_the_newest_come_first_until_the_ranking_covers_the_traffic(project, api, queue):
    for topic, count in (("cat", 6), ("dog", 4), ("eel", 3)):
        store_many(project, topic, count)
    [first] = take(api, queue, 1)
    assert (first["trace_id"], first["asks"]) == ("eel train 2", "correction")
    answer(api, first, verdict="bad", correction="no")

    route = f"/queues/{queue.pk}/ranking"
    assert api.post(route).json() == {"current": False, "error": None}
    RankingJob.perform(queue.ranking_jobs.get().pk)
    assert api.post(route).json() == {"current": True, "error": None}
    assert [item["trace_id"][:3] for item in take(api, queue, 2)] == ["cat", "dog"]


def test_a_flag_is_asked_for_only_where_the_reply_is_probably_right(project, api, queue):
    corrected = GOOD | {"verdict": "bad", "correction": "no"}
    store_many(project, "cats", 2, labels=[GOOD])
    store_many(project, "dogs", 2, labels=[corrected])
    store_many(project, "cat", 1)
    store_many(project, "dog", 1)
    api.post(f"/queues/{queue.pk}/ranking")
    RankingJob.perform(queue.ranking_jobs.get().pk)
    asks = {item["trace_id"]: item["asks"] for item in take(api, queue, 5)}
    assert asks == {"cat train 0": "flag", "dog train 0": "correction"}


def test_a_failed_ranking_is_reported_and_the_queue_goes_on(project, api, queue):
    store_many(project, "unknown", 2)
    api.post(f"/queues/{queue.pk}/ranking")
    RankingJob.perform(queue.ranking_jobs.get().pk)
    assert api.post(f"/queues/{queue.pk}/ranking").json()["error"].startswith("ValueError")
    assert len(take(api, queue, 5)) == 2


def test_every_other_item_is_drawn_for_evaluation_while_that_lacks_labels(project, api, queue):
    store_many(project, "cat", 3)
    store_many(project, "cat", 5, "held-out")
    items = take(api, queue, 4)
    assert [(item["split"], item["at_random"]) for item in items] == [
        ("train", False),
        ("held-out", True),
    ] * 2
    assert wanted(api) == {"held_out": 60, "validation": 40}

    # A bad flag gives the gate no right answer.
    answer(api, items[1], verdict="bad")
    answer(api, items[3], verdict="bad", correction="no")
    assert wanted(api) == {"held_out": 59, "validation": 40}
    assert len(choose_tasks(project, [], "salt", with_sample=False).drawn) == 1
    # Draws from one split are no sample of all the traffic.
    assert not fair_draws(project).exists()
    assert assignment.progress_of(queue, "ada").sampled == 0


def test_the_page_says_how_many_labels_the_gate_has_asked_for(project, queue, reviewer):
    store_many(project, "cat", 3, "held-out", labels=[GOOD | {"at_random": True}])
    store_many(project, "dog", 2, "held-out", labels=[GOOD])
    for count in (90, 70):
        assignment.request_held_out(project=project, count=count)
    page = reviewer("ada").client.get("/p/shop/review/").text
    assert "The gate needs 87 more held-out labels." in page


def test_a_programs_answer_has_its_source_and_can_be_repeated(project, api, queue):
    store_many(project, "cat", 2)
    first, second = take(api, queue, 2, source="simulated", corrections=False)
    assert take(api, queue, 2, source="simulated") == [first, second]
    assert first["asks"] == "flag"
    assert answer(api, first, verdict="good", correction="no").status_code == 400
    assert answer(api, first, verdict="fine").status_code == 400
    for _ in range(2):
        assert answer(api, first, verdict="good").json()["state"] == "answered"
    assert answer(api, first, verdict="bad").status_code == 409
    assert api.post(f"/queue-items/{second['id']}/skip").json()["state"] == "skipped"
    assert list(project.labels.values_list("source", "verdict")) == [("simulated", "good")]
    assert take(api, queue, 1) == []


def test_a_program_cannot_answer_a_reviewers_item(project, api, queue, reviewer):
    store_many(project, "cat", 1)
    item, _ = reviewer("ada").take(queue)
    assert answer(api, {"id": item}, verdict="good").status_code == 404


@pytest.mark.parametrize("split", ["held-out", "validation"])
def test_a_draw_offers_the_failures_that_were_only_flagged(project, api, queue, split):
    store_many(project, "cat", 4, split, labels=[GOOD])
    store_many(project, "dog", 3, split, labels=[BAD])
    store_many(project, "eel", 2, split, labels=[BAD | {"correction": "no"}])
    store_many(project, "dog", 2, labels=[BAD])
    assert assignment.progress_of(queue, "ada").left == 3

    items = take(api, queue, 10)
    assert sorted(item["trace_id"] for item in items) == [f"dog {split} {n}" for n in range(3)]
    assert {(item["asks"], item["at_random"]) for item in items} == {("correction", True)}
    for item in items:
        answer(api, item, verdict="bad", correction="no")
    assert assignment.progress_of(queue, "ada").left == 0


def test_whoever_flagged_a_failure_in_this_queue_is_asked_once_to_correct_it(
    project, queue, reviewer
):
    ada = reviewer("ada")
    [failure] = store_many(project, "cat", 1, "held-out")
    project.queues.update(priority="newest")
    assert ada.work(queue, lambda _: "bad") == [failure.pk]

    project.queues.update(priority="informative")
    assert ada.work(queue, lambda _: "bad") == [failure.pk]
    assert sorted(queue.items.values_list("asks", flat=True)) == ["", "correction"]
    assert assignment.progress_of(queue, "ada").left == 0


def test_a_drawn_failure_is_offered_even_when_there_are_enough_answers(project, api, queue):
    store_many(project, "cat", 60, "held-out", labels=[GOOD | {"at_random": True}])
    store_many(project, "dog", 1, "held-out", labels=[BAD | {"at_random": True}])
    store_many(project, "eel", 3, "held-out")
    store_many(project, "cat", 3)
    assert wanted(api)["held_out"] == 0
    items = take(api, queue, 4)
    assert [item["split"] for item in items] == ["train", "held-out", "train", "train"]
    assert items[1]["trace_id"] == "dog held-out 0"


def test_held_out_labels_are_counted_in_groups_as_the_gate_counts_them(project, api, queue):
    drawn = [GOOD | {"at_random": True}]
    for group in range(15):
        store_many(project, f"cat {group}", 4, "held-out", group=str(group), labels=drawn)
    assert wanted(api)["held_out"] == MIN_UNITS - 15
    assignment.request_held_out(project=project, count=30)
    assert wanted(api)["held_out"] == 15

    # More labels in the same groups would not help, so they do not get every other item.
    store_many(project, "dog", 2, "held-out", group="0")
    store_many(project, "dog", 2)
    assert [item["split"] for item in take(api, queue, 2)] == ["train", "train"]


def test_each_group_is_drawn_before_any_is_drawn_twice(project, api, queue):
    for topic, count in (("cat", 20), ("dog", 1), ("eel", 1)):
        store_many(project, topic, count, "held-out", group=topic)
    assert sorted(item["trace_id"][:3] for item in take(api, queue, 3)) == ["cat", "dog", "eel"]


def test_the_wait_for_a_ranking_ends_under_live_traffic(project, api, queue):
    route = f"/queues/{queue.pk}/ranking"
    store_many(project, "cat", 2)
    assert not api.post(route).json()["current"]
    job = queue.ranking_jobs.get()
    RankingJob.perform(job.pk)
    store_many(project, "dog", 1)
    assert api.post(route).json() == {"current": True, "error": None}
    assert not queue.ranking_jobs.get().active

    # The next wait takes in what has come since.
    assert not api.post(route).json()["current"]
    assert queue.ranking_jobs.get().active


@pytest.mark.parametrize(
    ("label", "first_replies_bad"),
    [
        (GOOD | {"turn": 4}, []),
        (BAD | {"turn": 4}, []),
        (BAD, []),
        (BAD | {"turn": 2}, [True]),
        (GOOD, [False]),
    ],
)
def test_the_ranking_reads_the_first_replys_own_verdict(project, queue, label, first_replies_bad):
    [stored] = store(project, two_turns(split="train", labels=[label]))
    assert list(stored.conversation.turns) == [2, 4]
    replies = ranking._recorded_replies(queue).values()
    assert [reply.is_bad for reply in replies] == first_replies_bad
