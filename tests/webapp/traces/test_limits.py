import gzip
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from django.db import connection

from tests.spans import chat, chat_span, request_of
from tests.webapp.helpers import trace
from webapp.traces import drafts, group_commit, request_bodies


def test_a_trace_of_17_mb_is_stored_whole_and_found(api):
    text = "word " * 3_500_000 + "needle"
    assert api.post("/traces", trace(text, id="big")).json()["accepted"] == 1
    assert api.traces(q="needle")[0]["messages"][1]["content"] == text


@pytest.mark.parametrize("path", ["/api/v1/traces", "/v1/traces"])
def test_a_request_that_unpacks_past_the_limit_is_refused_and_listed(api, signed_in, path):
    body = gzip.compress(b" " * (1 << 20)) * 2000
    assert api.send(path, body, **{"Content-Encoding": "gzip"}).status_code == 413
    assert api.send(path, b"{}", **{"Content-Length": str(1 << 30)}).status_code == 413
    assert api.send(path, b"{}", **{"Content-Encoding": "gzip"}).status_code == 400
    assert "larger than 64 MB" in signed_in("viewer").get("/p/shop/connect/").text


def test_deep_nesting_costs_only_its_record(api):
    deep = json.loads("[" * 70 + "]" * 70)
    receipt = api.post("/traces", [trace(metadata={"a": deep}), trace()]).json()
    assert receipt["accepted"] == 1
    assert receipt["rejected"] == [{"index": 0, "error": "It is nested more than 64 levels deep."}]


def test_endless_rubbish_is_not_read_to_its_end(api, project, monkeypatch):
    monkeypatch.setattr(request_bodies, "_MAX_REFUSED", 1100)
    rejected = api.post("/traces", b"{}\n" * 100_000).json()["rejected"]
    assert (len(rejected), project.refused.count()) == (1101, 1000)
    assert "the rest were not read" in rejected[-1]["error"]


def test_a_record_that_trips_a_bug_costs_no_other(api, project, monkeypatch):
    row = drafts.trace_row
    monkeypatch.setattr(
        drafts, "trace_row", lambda record: 1 / 0 if record.id == "3" else row(record)
    )
    receipt = api.post("/traces", [trace(id=n) for n in range(6)]).json()
    assert receipt["ids"] == ["0", "1", "2", "4", "5"]
    assert project.traces.count() == 5
    assert json.loads(project.refused.get().raw.data) == trace(id=3)


@pytest.mark.django_db(transaction=True)
def test_a_busy_database_is_a_503_and_the_retry_is_stored(api, monkeypatch):
    monkeypatch.setattr(group_commit, "_LOCK_TIMEOUT_SECONDS", 1)
    about = connection.settings_dict
    if connection.vendor == "sqlite":
        other = sqlite3.connect(about["NAME"])
        lock = "BEGIN IMMEDIATE"
    else:
        place = {name.lower(): about[name] for name in ("HOST", "PORT", "USER", "PASSWORD")}
        other = psycopg.connect(dbname=about["NAME"], **place)
        lock = "LOCK traces_trace"
    spans = request_of([chat_span(1, 1, chat("Q", "A"))])
    with closing(other):
        other.execute(lock)
        replies = [api.post("/traces", trace()), api.send("/v1/traces", spans)]
    assert [(reply.status_code, reply.headers["Retry-After"]) for reply in replies] == [
        (503, "2")
    ] * 2
    assert api.post("/traces", trace()).json()["accepted"] == 1
