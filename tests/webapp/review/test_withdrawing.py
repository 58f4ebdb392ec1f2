import re
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from tests.webapp.helpers import store, trace
from tests.webapp.traces.test_search import act, finish
from webapp.review.models import Item
from webapp.traces.models import Label


def standing(project):
    return list(project.labels.values_list("author", "verdict"))


def withdraw(client, label):
    return client.post(f"/p/shop/traces/{label.trace_id}/flag/undo/", {"label": label.pk})


def offered(client, stored):
    page = client.get(f"/p/shop/traces/{stored.pk}/").text
    return [int(pk) for pk in re.findall(r'value="(\d+)"\s+data-confirm="Withdraw', page)]


def test_a_reviewer_withdraws_their_own_old_label_and_an_admin_anyones(
    project, reviewer, signed_in
):
    [stored] = store(project, trace(labels=[{"verdict": "bad", "source": "user"}]))
    ada = reviewer("ada").client
    bob = reviewer("bob").client
    admin = signed_in("admin")
    for client in (ada, bob):
        client.post(f"/p/shop/traces/{stored.pk}/flag/", {"verdict": "good"})
    project.labels.update(created_at=timezone.now() - timedelta(days=30))
    project.labels.filter(source="user").update(evidence=True)
    evidence, adas, bobs = project.labels.all()
    assert (offered(ada, stored), offered(admin, stored)) == ([adas.pk], [adas.pk, bobs.pk])

    withdraw(ada, bobs)
    withdraw(admin, evidence)
    assert project.labels.count() == 3
    for _ in range(2):
        withdraw(ada, adas)
        withdraw(admin, bobs)
    assert list(project.labels.all()) == [evidence]
    assert [entry.actor for entry in project.audit_log.filter(action="label.withdraw")] == ["admin"]


def test_the_desk_finds_the_latest_answer_after_a_reload(project, reviewer):
    store(project, trace(id=1), trace(id=2))
    queue = project.queues.create(name="Q", random_percent=0)
    ada = reviewer("ada")
    answered = ada.work(queue)
    url = f"/p/shop/review/{queue.pk}/latest/"
    assert reviewer("bob").client.get(url).status_code == 204
    for trace_id in reversed(answered):
        item = Item.objects.get(trace=trace_id)
        assert f'data-item="{item.pk}"' in ada.client.get(url).text
        ada.respond(item.pk, action="undo")
    assert (ada.client.get(url).status_code, standing(project)) == (204, [])


@pytest.fixture
def settled(project, reviewer):
    """Ada's good has won against Bob's bad. This gives each with their item."""
    store(project, trace())
    queue = project.queues.create(name="Q", random_percent=0, overlap_percent=100)
    ada = reviewer("ada")
    bob = reviewer("bob")
    ada.work(queue)
    bob.work(queue, lambda trace: "bad")
    won, lost = Item.objects.order_by("pk")
    bob.client.post(f"/p/shop/review/items/{won.pk}/settle/")
    assert standing(project) == [("ada", "good")]
    return ada, won, bob, lost


def test_undoing_the_winner_of_a_settlement_restores_the_loser(project, settled):
    ada, won, _, _ = settled
    ada.respond(won.pk, action="undo")
    assert standing(project) == [("bob", "bad")]


def test_so_does_an_admins_withdrawal_of_it(project, settled, signed_in):
    withdraw(signed_in("admin"), project.labels.get())
    assert standing(project) == [("bob", "bad")]


def test_so_does_an_undo_of_a_settlement_that_an_earlier_release_stored(project, settled):
    ada, won, _, _ = settled
    Item.objects.update(overruled=[])
    import_module("webapp.review.migrations.0008_losers_of_settlements").note_losers(apps, None)
    ada.respond(won.pk, action="undo")
    assert standing(project) == [("bob", "bad")]


def test_a_loser_that_its_author_has_undone_is_not_restored(project, settled):
    ada, won, bob, lost = settled
    bob.respond(lost.pk, action="undo")
    ada.respond(won.pk, action="undo")
    assert standing(project) == []


def test_a_settlement_can_be_undone_and_made_the_other_way(project, settled):
    ada, _, _, lost = settled
    url = f"/p/shop/review/items/{lost.pk}/unsettle/"
    assert url in ada.client.get("/p/shop/review/agreement/").text
    page = ada.client.post(url, follow=True).text
    assert (page.count("Settle as"), url in page) == (2, False)
    ada.client.post(f"/p/shop/review/items/{lost.pk}/settle/")
    assert standing(project) == [("bob", "bad")]


def test_a_closed_queue_is_reopened_under_a_free_name(project, reviewer):
    store(project, trace())
    queue = project.queues.create(name="Q", random_percent=0)
    ada = reviewer("ada")
    ada.take(queue)
    url = f"/p/shop/review/{queue.pk}/"
    ada.client.post(f"{url}close/")
    assert f"{url}reopen/" in ada.client.get(url, follow=True).text

    # Meanwhile another queue takes its name, and the trace that it had reserved.
    assert reviewer("bob").take(project.queues.create(name="Q"))
    for _ in range(2):
        ada.client.post(f"{url}reopen/")
    queue.refresh_from_db()
    assert (queue.closed, queue.name, ada.take(queue)) == (False, "Q 2", None)


def test_a_queue_whose_list_is_gone_says_why_it_stays_closed(project, reviewer):
    queue = project.queues.create(name="Q", closed=True, filter={"saved_list": "gone"})
    page = reviewer("ada").client.post(f"/p/shop/review/{queue.pk}/reopen/", follow=True).text
    assert "The list gone no longer exists" in page
    assert project.queues.get(name="Q").closed


def test_a_bulk_actions_flags_are_withdrawn_together(project, reviewer):
    store(project, trace(id=1, labels=[{"verdict": "good", "source": "reviewer"}]), trace(id=2))
    ada = reviewer("ada").client
    flag_all = act(ada, "", action="bad")
    url = flag_all().url
    assert "stop it first" in ada.post(f"{url}withdraw/", follow=True).text
    finish()
    assert f'href="{url}"' in ada.get("/p/shop/traces/bulk/").text
    assert "Withdraw 2 flags?" in ada.get(url).text
    assert reviewer("bob").client.post(f"{url}withdraw/").status_code == 403
    ada.post(f"{url}withdraw/")
    assert (standing(project), Label.history.count()) == ([("", "good")], 3)

    flag_all()
    finish()
    assert project.labels.filter(verdict="bad").count() == 2
