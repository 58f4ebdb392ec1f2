"""An appended call only adds rows, and every reader still gets the whole conversation."""

import json
import random
import zipfile

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.models import Count

from tests.spans import chat
from tests.webapp.traces.agent_calls import conversation, logged_calls, send, send_each
from webapp.operations import tables
from webapp.traces import database
from webapp.traces.drafts import delete_traces, load_drafts, save_drafts
from webapp.traces.models import AppendedMessage, Call, Trace
from webapp.traces.search_index import postgresql

MESSAGES = conversation(12)


@pytest.fixture
def api(new_api):
    api = new_api()
    send_each(api.project, logged_calls(MESSAGES))
    return api


def found(api, **query):
    return [trace["id"] for trace in api.traces(**query)]


def test_a_call_leaves_the_stored_messages_and_terms_as_they_are(api):
    [(first_messages,)] = database.select("SELECT first_messages FROM traces_trace")
    assert json.loads(first_messages) == MESSAGES[:5]
    appended = AppendedMessage.objects.order_by("position").values_list("position", "message")
    assert list(appended) == list(enumerate(MESSAGES))[5:]

    if connection.vendor == "postgresql":
        parts = database.select("SELECT terms FROM traces_search")
        words = [word for (terms,) in parts for word in terms.split() if word[0] != "¶"]
        assert (len(parts), len(words)) == (11, len(set(words)))


def test_every_kind_of_query_gives_all_the_messages_in_order(api):
    traces = Trace.objects.all()
    assert traces.get().messages == MESSAGES
    assert traces.only("messages").get().messages == MESSAGES
    assert traces.defer("messages").get().messages == MESSAGES
    assert traces.values_list("messages", "model").get() == (MESSAGES, "m")
    assert traces.annotate(count=Count("calls")).get().messages == MESSAGES
    assert traces.filter(calls__turn__gt=0).distinct().get().messages == MESSAGES
    assert Call.objects.select_related("trace").get(turn=2).trace.messages == MESSAGES
    assert Call.objects.values_list("trace__messages", flat=True).get(turn=2) == MESSAGES


def test_a_trace_that_is_saved_whole_has_each_message_once_and_can_go_on(api):
    [draft] = load_drafts(api.project, [Trace.objects.get().pk])
    draft.record = draft.record.model_copy(update={"tags": ["seen"]})
    save_drafts(api.project, [draft])
    assert (Trace.objects.get().messages, AppendedMessage.objects.count()) == (MESSAGES, 0)

    longer = conversation(13)
    send(api.project, logged_calls(longer)[-1])
    assert (Trace.objects.get().messages, AppendedMessage.objects.count()) == (longer, 2)
    assert found(api, q="order0 order7 order12", tag="seen") == ["a0"]


def test_deleting_a_trace_deletes_what_was_appended(api):
    delete_traces(project=api.project, pks=[Trace.objects.get().pk])
    assert not AppendedMessage.objects.exists()
    assert database.select("SELECT count(*) FROM traces_search") == [(0,)]


@pytest.mark.parametrize("few_traces", [0, 5, 100])
def test_a_search_finds_words_that_came_in_different_calls(new_api, monkeypatch, few_traces):
    monkeypatch.setattr(postgresql, "_BLOCK_SIZE", 16)
    monkeypatch.setattr(postgresql, "_FEW_TRACES", few_traces)
    api = new_api()
    rng = random.Random(0)
    colours = ["red", "green", "blue", "pink", "teal", "grey"]
    words_by_id = {}
    calls = []
    for number in range(40):
        words = rng.choices(colours, weights=[8, 8, 4, 2, 1, 1], k=5)
        words_by_id[f"t{number}-0"] = set(words)
        messages = conversation(1)
        for word in words:
            messages += chat(word, "Noted.")
        calls.append(logged_calls(messages, f"t{number}-", user_id=f"user{number}"))
    for same_turn in zip(*calls, strict=True):
        send(api.project, *same_turn)
    assert AppendedMessage.objects.count() == 40 * 8

    for _ in range(15):
        query = set(rng.sample(colours, rng.randint(1, 3)))
        expected = [trace_id for trace_id, words in words_by_id.items() if query <= words]
        assert sorted(found(api, q=" ".join(query), model="m")) == sorted(expected)


@pytest.mark.django_db(transaction=True)
def test_a_backup_holds_each_message_once(api, tmp_path):
    before = api.export()
    with zipfile.ZipFile(tmp_path / "backup.zip", "w") as archive:
        manifest = tables.dump(archive)
    delete_traces(project=api.project, pks=[Trace.objects.get().pk])

    rows = {label: count for label, count in manifest["rows"].items() if label[:7] == "traces."}
    api.project.stretches.all().delete()
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        tables.load(archive, manifest["migrations"], rows)
    assert api.export() == before
    assert found(api, q="order0 order11") == ["a0"]


@pytest.mark.django_db(transaction=True)
def test_the_migration_keeps_every_message_and_term_in_both_directions(api):
    before = api.export()
    try:
        call_command("migrate", "traces", "0013", verbosity=0)
        [(stored,)] = database.select("SELECT messages FROM traces_trace")
    finally:
        call_command("migrate", verbosity=0)
    assert json.loads(stored) == MESSAGES
    assert api.export() == before

    send(api.project, logged_calls(conversation(13))[-1])
    assert found(api, q="order0 order11 order12") == ["a0"]
