import re

import pytest

from tests.webapp.helpers import store, two_turns
from tests.webapp.pages import text_of_page
from webapp.review.models import Item

AGREEMENT = "/p/shop/review/agreement/"


@pytest.fixture
def queue(project):
    return project.queues.create(name="Q", random_percent=0, overlap_percent=100)


@pytest.fixture
def answered_once(project, queue, reviewer):
    [stored] = store(project, two_turns(labels=[{"verdict": "bad", "source": "judge"}]))
    reviewer("ada").work(queue, lambda trace: "bad")
    return f"/p/shop/traces/{stored.pk}/"


def shows_verdict(client, conversation):
    return ["bad · " in client.get(url).text for url in ("/p/shop/", conversation)]


def test_the_first_verdict_is_hidden_until_the_second_is_given(
    queue, answered_once, reviewer, signed_in
):
    bob = reviewer("bob")
    assert shows_verdict(signed_in("viewer"), answered_once) == [True, True]
    assert shows_verdict(bob.client, answered_once) == [False, False]
    assert answered_once not in bob.client.get("/p/shop/?label=bad").text
    item, _ = bob.take(queue)
    assert shows_verdict(bob.client, answered_once) == [False, False]
    bob.respond(item, verdict="good")
    for client in (bob.client, reviewer("cy").client):
        assert shows_verdict(client, answered_once) == [True, True]


@pytest.mark.parametrize("route", ["reveal/", "flag/"])
def test_whoever_has_looked_is_not_the_second_reviewer(queue, answered_once, reviewer, route):
    bob = reviewer("bob")
    assert "Show the verdicts" in bob.client.get(answered_once).text
    bob.client.post(f"{answered_once}{route}", {"verdict": "good"})
    assert shows_verdict(bob.client, answered_once) == [True, True]
    assert bob.take(queue) is None
    assert reviewer("cy").take(queue)


def test_different_wrong_turns_disagree_and_are_settled(project, api, queue, reviewer):
    store(project, *(two_turns(id=n) for n in range(3)))
    for name, turns in (("ada", [2, 2, 2]), ("bob", [2, "", 4])):
        who = reviewer(name)
        for turn in turns:
            who.respond(who.take(queue)[0], verdict="bad", turn=turn)
    [pair] = api.get("/agreement").json()["flags"]
    assert pair["choices"] == ["bad", "bad, at a later reply"]
    assert (pair["confusion"], pair["share"]) == ([[2, 1], [0, 0]], 2 / 3)

    page = text_of_page(who.client.get(AGREEMENT))
    assert re.findall("Settle as (.*?)<", page) == ["bad at reply 1", "bad at reply 2"]
    assert '<th scope="col">bob: bad, at a later reply</th>' in page
    assert '<th scope="row">ada: bad</th> <td>2</td><td>1</td>' in page

    later = Item.objects.get(label__turn=4)
    who.client.post(f"/p/shop/review/items/{later.pk}/settle/")
    assert [label.turn for label in later.trace.labels.all()] == [4]
    assert api.get("/agreement").json()["flags"] == [pair]
