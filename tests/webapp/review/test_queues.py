import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from learning.formats.native import LabelRecord
from learning.types import Reference
from tests.webapp.helpers import store, tasks_of, trace, two_turns
from webapp.review import answering, assignment
from webapp.review.models import RESERVATION, Item
from webapp.traces.models import Label


def queue_of(project, **settings):
    name = f"queue {project.queues.count()}"
    return project.queues.create(name=name, **{"random_percent": 0} | settings)


def said(verdict, source):
    return {"verdict": verdict, "source": source}


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ({}, ["sure", "doubtful", "complaint", "odd"]),
        ({"filter": {"tag": ["x"]}}, ["odd"]),
        ({"priority": "complaints"}, ["complaint"]),
        ({"priority": "uncertain"}, ["doubtful", "sure"]),
        ({"priority": "disputed"}, ["disputed"]),
        ({"priority": "novel"}, ["odd", "sure", "doubtful", "complaint"]),
    ],
)
def test_each_priority_orders_its_queue(project, reviewer, settings, order):
    stored = store(
        project,
        trace(id="agreed", labels=[said("bad", "judge"), said("bad", "reviewer")]),
        trace(id="disputed", labels=[said("good", "judge"), said("bad", "reviewer")]),
        trace("Do zebras dream?", id="odd", tags=["x"]),
        trace(id="complaint", labels=[said("bad", "user")]),
        trace(id="doubtful", scores={"tone": 0.55}),
        trace(id="sure", scores={"tone": 0.95}),
    )
    names = {row.pk: row.external_id for row in stored}
    assert [names[pk] for pk in reviewer("ada").work(queue_of(project, **settings))] == order


@pytest.mark.django_db(transaction=True)
def test_reviewers_at_once_get_no_item_twice_even_across_queues(project, reviewer):
    stored = store(project, *(trace(id=n) for n in range(30)))
    one = queue_of(project, random_percent=30)
    other = queue_of(project)

    def work(who, queue):
        try:
            return who.work(queue)
        finally:
            connection.close()

    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(work, map(reviewer, "abc"), (one, one, other)))
    assert sorted(sum(shares, [])) == [row.pk for row in stored]
    assert project.labels.count() == 30


def test_a_reservation_outlasts_a_reload_and_then_runs_out(project, reviewer):
    store(project, trace(id=1), trace(id=2))
    queue = queue_of(project)
    ada = reviewer("ada")
    bob = reviewer("bob")
    first = ada.take(queue)
    assert ada.take(queue) == first
    second = ada.take(queue, first[0])
    assert (second[1], bob.take(queue)) == (first[1] - 1, None)
    assert bob.respond(first[0], verdict="bad").status_code == 410
    ada.respond(second[0], action="skip")
    Item.objects.update(reserved_at=timezone.now() - RESERVATION)
    assert bob.work(queue) == [first[1], second[1]]


def test_a_retry_makes_one_label_and_an_undone_one_is_only_history(project, api, reviewer):
    [stored] = store(project, trace(id="t", split="train"))
    queue = queue_of(project)
    ada = reviewer("ada")
    item, _ = ada.take(queue)
    for _ in range(2):
        ada.respond(item, verdict="bad", reason="tone", correction="Kinder.")
    for other in ({"verdict": "good"}, {"verdict": "bad", "note": "From another tab."}):
        assert "undo that first" in ada.respond(item, **other).json()["error"]
    assert [label["reason"] for label in api.get("/traces/t").json()["labels"]] == ["tone"]
    for _ in range(2):
        ada.respond(item, action="undo")
    assert api.traces(label="any") == []
    assert tasks_of(project, "train", ["reviewer"]).tasks[0].reference == Reference()
    assert ada.work(queue) == [stored.pk]
    history = Label.history.values_list("verdict", "withdrawn")
    assert list(history) == [("bad", True), ("good", False)]
    assert "bad · reviewer · withdrawn" in ada.client.get(f"/p/shop/traces/{stored.pk}/").text


def test_the_judges_verdict_is_hidden_until_the_answer(project, reviewer):
    [stored] = store(project, trace(labels=[said("bad", "judge") | {"note": "Made up."}]))
    ada = reviewer("ada")
    pages = ("/p/shop/", f"/p/shop/traces/{stored.pk}/")
    item, _ = ada.take(queue_of(project))
    assert not any(
        "bad · judge" in html for html in (ada.page, *(ada.client.get(p).text for p in pages))
    )
    assert ada.respond(item, verdict="good").json()["judge"] == {
        "verdict": "bad",
        "note": "Made up.",
    }
    assert all("bad · judge" in ada.client.get(page).text for page in pages)


def test_the_random_share_is_unbiased_though_a_priority_took_the_bad_ones_first(project):
    bad = [trace(id=f"b{n}", labels=[said("bad", "reviewer")]) for n in range(150)]
    store(project, *bad, *(trace(id=n) for n in range(150)))
    random.seed(0)
    queue = queue_of(project, random_percent=100)
    for _ in range(50):
        item = assignment.assign_item(queue=queue, reviewer="ada")
        assert item.at_random
        answering.answer(item=item, record=LabelRecord(verdict="good", source="reviewer"))
    progress = assignment.progress_of(queue, "ada")
    assert progress.sampled_good == 50
    assert 0.4 < progress.sampled_good / progress.sampled < 0.6


def test_a_blind_overlap_measures_agreement_and_is_settled(project, api, reviewer):
    pks = [row.pk for row in store(project, *(trace(id=n) for n in range(4)))]
    queue = queue_of(project, overlap_percent=100)
    ada = reviewer("ada")
    bob = reviewer("bob")
    assert len(ada.work(queue, lambda pk: "bad" if pk in pks[:2] else "good")) == 4
    _, pk = bob.take(queue)
    assert "· reviewer" not in bob.page + bob.client.get(f"/p/shop/traces/{pk}/").text
    assert len(bob.work(queue, lambda pk: "bad" if pk in pks[:1] else "good")) == 4
    assert reviewer("cy").take(queue) is None
    assert bob.client.get("/p/shop/review/agreement/").text.count("Settle as") == 2

    for name in ("bob", "ada"):
        bob.client.post(
            f"/p/shop/review/items/{Item.objects.get(trace=pks[1], reviewer=name).pk}/settle/"
        )
    assert [label["verdict"] for label in api.get("/traces/1").json()["labels"]] == ["good"]
    assert "Settle as" not in bob.client.get("/p/shop/review/agreement/").text
    [pair] = api.get("/agreement").json()["flags"]
    assert (pair["confusion"], pair["kappa"]) == ([[1, 1], [0, 2]], 0.5)


def test_a_second_look_overrules_the_first_until_it_is_undone(project, reviewer):
    store(project, two_turns(labels=[said("good", "judge"), said("bad", "reviewer") | {"turn": 2}]))
    ada = reviewer("ada")
    standing = project.labels.filter(source="reviewer").values_list("verdict")
    item, _ = ada.take(queue_of(project, priority="disputed"))
    ada.respond(item, verdict="good")
    assert list(standing.all()) == [("good",)]
    ada.respond(item, action="undo")
    assert list(standing.all()) == [("bad",)]


def test_a_queue_is_made_from_a_filter(project, reviewer):
    client = reviewer("ada").client
    form = {"name": "Q", "priority": "novel", "overlap_percent": 0}
    url = "/p/shop/review/?tag=a&tag=b"
    assert "greater than or equal to 5" in client.post(url, form | {"random_percent": 0}).text
    client.post(url, form | {"random_percent": 10})
    assert "already a queue named Q" in client.post(url, form | {"random_percent": 10}).text
    assert project.queues.get(name="Q").filter == {"tag": ["a", "b"]}


def test_a_correction_can_be_a_tool_call_that_fits_the_schema(project, api, reviewer):
    properties = {"order": {"type": "integer"}, "why": {"enum": ["late", "lost"]}, "to": {}}
    schema = {"properties": properties, "required": ["order"]}
    store(project, two_turns(tools=[{"function": {"name": "refund", "parameters": schema}}]))
    ada = reviewer("ada")
    item, _ = ada.take(queue_of(project))
    form = {"verdict": "bad", "turn": 2, "tool": "refund", "argument.order": "912345678901234567"}
    for change, cause in (
        ({"argument.order": ""}, "refund needs order."),
        ({"argument.order": "seven"}, "order must be a JSON integer."),
        ({"argument.why": "bored"}, "why must be one of late, lost."),
        ({"turn": ""}, "Choose the reply that this corrects."),
    ):
        assert ada.respond(item, **form | change).json() == {"error": cause}
    ada.respond(item, **form | {"argument.why": "late"})
    [call] = json.loads(api.export("preferences"))["preferred_output"][-1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"order": 912345678901234567, "why": "late"}
    assert api.post("/traces", api.export()).json()["rejected"] == []
