"""What an erasure finds, what it spares, and when it waits."""

import json
import sqlite3
from contextlib import closing

import pytest
from django.db import connection

from learning.formats.reader import ReadOptions
from tests.spans import chat
from tests.webapp.furnishing import tables_with
from tests.webapp.helpers import store, trace
from tests.webapp.pages import text_of_page
from tests.webapp.privacy.erasing import erased, is_kept, spool_call
from webapp.core import spool
from webapp.gateway.recorder import store_spooled
from webapp.privacy import erasure, inventory
from webapp.privacy.mentions import Mentions
from webapp.privacy.models import Erasure
from webapp.releases.shadow import record_shadow
from webapp.releases.status import Status
from webapp.traces import sqlite_log
from webapp.traces.models import ImportJob
from webapp.traces.uploads import save_upload, start_import


@pytest.fixture(autouse=True)
def own_folder(settings, tmp_path):
    settings.HOME = tmp_path


def upload(project, text, name="file"):
    return save_upload(project=project, name=name, chunks=[text.encode()], actor="test")


@pytest.mark.parametrize("user", ["Zoë", 42])
def test_a_user_is_found_in_each_field_that_senders_name_them_by(project, api, user):
    hers = [
        {"user": user},
        {"userId": user},
        {"User ID": user},
        {"user": {"id": user}},
        {"metadata": {"user_id": user}},
        {"metadata": {"app": {"userId": user}}},
    ]
    others = [
        {"metadata": {"user_id": f"{user}1"}},
        {"metadata": {"order": user, "blocked_user_id": user}},
    ]
    store(project, *(trace(id=n, **fields) for n, fields in enumerate(hers + others)))
    assert erased(api, str(user))["traces"] == 6
    assert sorted(record["id"] for record in api.traces()) == ["6", "7"]


def test_a_session_is_shared_with_a_user_whom_only_the_metadata_names(project, api):
    people = [{"user": "ada"}, {"userId": "bo"}, {}]
    store(project, *(trace(id=n, session_id="default", **who) for n, who in enumerate(people)))
    assert erased(api, "ada")["traces"] == 1


@pytest.mark.parametrize(
    ("user", "theirs", "others"),
    [
        (
            "ada@x.org",
            ["Mail Ada@X.org.", r'"Hi\nada@x.org"', "?to=ada%40x.org&"],
            ["nada@x.org", "ada@x.org.uk", "b.ada@x.org"],
        ),
        ("customer-7", ["for customer-7, today"], ["customer-70", "customer-7-b"]),
        ("ada", ['{"Client": "ada"}', "1;ada;2"], ['{"text": "ask ada now"}', '{"user": "adam"}']),
        ("42", ['{"User ID": "42"}', '{"user": {"id": 42}}'], ['{"n": 42}', '{"user": 421}']),
    ],
)
def test_an_id_counts_only_where_it_can_mean_nothing_else(user, theirs, others):
    mentions = Mentions([user])
    assert [text for text in theirs + others if mentions.in_record(text)] == theirs


def test_finding_no_trace_is_not_reported_as_success(project, api, signed_in):
    store(project, trace(user_id="ada"))
    admin = signed_in("admin")
    asked = admin.post("/p/shop/settings/privacy/erase/", {"user_id": "eda"})
    assert "No trace was found" in text_of_page(asked)

    report = erased(api, "eda")
    assert report["found_no_trace"]
    assert report["summary"].startswith("No trace of this user was found.")
    page = text_of_page(admin.get("/p/shop/settings/privacy/"))
    assert ("no trace found" in page, "badge done" in page) == (True, False)

    report = erased(api, "ada")
    assert (report["found_no_trace"], report["summary"]) == (False, "Deleted 1 trace.")


def test_only_the_uploads_that_name_the_user_are_deleted(project, api):
    files = [
        upload(project, "user_id,input,output\n42,Hi,Hello\n"),
        upload(project, "Customer,first,second\n42,Hi,Hello\n"),
        upload(project, "user_id,input,output\n7,What is 6 times 7?,42\n"),
        upload(project, "No reader knows this."),
    ]
    assert erased(api, "42")["uploads"] == 2
    assert [is_kept(file) for file in files] == [False, False, True, True]
    assert list(project.uploads.order_by("pk")) == files[2:]


def test_an_erasure_waits_for_an_import_that_brings_the_user(project, api):
    lines = [json.dumps(trace(id=user, user_id=user)) for user in ("ada", "bo")]
    file = upload(project, "\n".join(lines))
    job = ImportJob.claim(start_import(upload=file, options=ReadOptions(), actor="test").pk)
    assert erased(api, "ada")["state"] == "queued"

    job.run()
    Erasure.perform(project.erasures.get().pk)
    assert (project.erasures.get().state, is_kept(file)) == ("done", False)
    assert [record["id"] for record in api.traces()] == ["bo"]


@pytest.mark.parametrize("masked", [[], ["email"]])
def test_spooled_calls_are_dropped_on_arrival_and_later_calls_are_stored(
    project, api, masked, no_wait_for_spool
):
    ada = "ada@example.org"
    api.post("/privacy", {"masked": masked}, "PUT")
    api.post("/traces", trace(user_id=ada, session_id="hers"))
    writer = spool.Writer()
    spool_call(writer, project, "Lovelace 1", user=ada)
    spool_call(writer, project, "Lovelace 2", metadata={"user_id": ada})
    spool_call(writer, project, "Lovelace 3", session="hers")
    spool_call(writer, project, "", user=ada, messages="Lovelace 4, which is refused")
    spool_call(writer, project, "From Bo", user="bo")

    number = erased(api, ada)["id"]
    assert tables_with(ada) == set()
    spool_call(writer, project, "I am back", user=ada, session="hers")
    writer.let_go()
    store_spooled()

    assert tables_with("Lovelace") == set()
    questions = project.traces.values_list("first_question", flat=True)
    assert sorted(questions) == ["From Bo", "I am back"]
    assert api.get(f"/erasures/{number}").json()["late_calls"] == 4


def test_a_late_shadow_reply_does_not_bring_back_an_erased_request(furnished, project, api):
    store(project, trace(id="hers", user_id="grace"), trace("Mine?", id="his", user_id="bo"))
    erased(api, "grace")
    project.releases.filter(number=1).update(status=Status.SHADOW)
    for call_id in ("hers", "his"):
        case = {"id": call_id, "champion": {"latency_ms": 5}, "error": f"Refused: {call_id}"}
        record_shadow(project=project.pk, number=1, case=case)

    replies = project.releases.get(number=1).shadow_replies.filter(reply_id__in=["hers", "his"])
    assert dict(replies.values_list("reply_id", "error")) == {"hers": "", "his": "Refused: his"}


def test_filters_lose_the_user_and_keep_all_else(project, api):
    store(
        project,
        trace("Refund Lovelace, at ada@x.org", id="hers", user_id="7", tags=["vip"]),
        trace("Refund me, says ada@x.org. It is deleted.", id="his", user_id="8"),
    )
    searches = [{"q": "lovelace"}, {"q": "ada@x.org"}, {"metadata": "userId=7"}, {"q": "refund"}]
    for conditions in searches:
        api.export(**conditions)
    api.post("/rules", {"name": "vip", "filter": {"tag": ["vip"]}})
    erased(api, "7")

    exports = project.audit_log.filter(action="traces.export").order_by("pk")
    assert [entry.details["filter"] for entry in exports] == [
        {"q": "[deleted]"},
        {"q": "[deleted]"},
        {"metadata": ["[deleted]"]},
        {"q": "refund"},
    ]
    assert project.rules.get().filter == {"tag": ["vip"]}
    assert api.traces(q="[deleted]") == []


def test_traces_are_deleted_in_batches_that_are_small_in_number_and_in_bytes(
    project, api, monkeypatch
):
    monkeypatch.setattr(inventory, "TRACES_PER_WRITE", 3)
    monkeypatch.setattr(inventory, "BYTES_PER_WRITE", 10_000)
    lengths = [10, 10, 10, 10, 3000, 3000, 9000, 10]
    records = [{"id": n, "messages": chat("?", "a" * size)} for n, size in enumerate(lengths)]
    store(project, *(record | {"user_id": "ada"} for record in records))

    batch_sizes = []
    delete_traces = erasure.delete_traces

    def noting(*, project, pks):
        batch_sizes.append(len(pks))
        delete_traces(project=project, pks=pks)

    monkeypatch.setattr(erasure, "delete_traces", noting)
    assert erased(api, "ada")["traces"] == 8
    assert batch_sizes == [3, 2, 1, 1, 1]


@pytest.mark.django_db(transaction=True)
def test_an_erasure_is_not_done_while_a_reader_keeps_the_user_in_sqlites_log(new_api, monkeypatch):
    monkeypatch.setattr(sqlite_log, "_CHECKPOINT_TRIES", 1)
    api = new_api()
    store(api.project, trace(user_id="ada"))
    if connection.vendor == "sqlite":
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM traces_trace").fetchall()
            assert erased(api, "ada")["state"] == "queued"
        Erasure.perform(api.project.erasures.get().pk)
    else:
        erased(api, "ada")
    job = api.project.erasures.get()
    assert (job.state, job.traces, job.subject) == ("done", 1, {})


def test_an_erasure_that_fails_halfway_can_be_asked_for_again(project, api, monkeypatch):
    monkeypatch.setattr(inventory, "TRACES_PER_WRITE", 1)
    store(project, *(trace(id=n, user_id="user-ada") for n in range(3)))
    delete_traces = erasure.delete_traces

    def failing_at_the_second(*, project, pks):
        if project.traces.count() == 2:
            raise OSError("The disk is full.")
        delete_traces(project=project, pks=pks)

    with monkeypatch.context() as patch:
        patch.setattr(erasure, "delete_traces", failing_at_the_second)
        first = erased(api, "user-ada")
    second = erased(api, "user-ada")
    assert [(job["state"], job["traces"]) for job in (first, second)] == [
        ("failed", 1),
        ("done", 2),
    ]
    assert tables_with("user-ada") == set()
