import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from tests.support import shared
from tests.webapp.helpers import trace, two_turns
from webapp.onboarding.actions import start_project
from webapp.projects.actions import create_api_key


def post_file(api, name):
    return api.post("/traces", shared(f"data/awkward/{name}").read_bytes()).json()


def labels(api, trace_id):
    found = api.get(f"/traces/{trace_id}").json()["labels"]
    return [(label["verdict"], label["turn"], label["source"]) for label in found]


def test_a_repeat_with_no_id_changes_nothing(api):
    first, second = (api.post("/traces", trace()).json() for _ in range(2))
    assert first == {"accepted": 1, "duplicates": 0, "rejected": [], "ids": first["ids"]}
    assert second == {"accepted": 0, "duplicates": 1, "rejected": [], "ids": first["ids"]}


@pytest.mark.parametrize(
    ("name", "counts", "refused"),
    [
        ("as-sent.jsonl", (4, 0), []),
        ("markup.jsonl", (5, 0), []),
        ("odd-characters.jsonl", (5, 0), []),
        ("same-id.jsonl", (2, 2), [4]),
        ("some-broken.jsonl", (2, 0), [1, 2, 3]),
        ("windows.jsonl", (2, 0), []),
    ],
)
def test_awkward_records_are_stored_or_refused_one_by_one(api, name, counts, refused):
    receipt = post_file(api, name)
    assert (receipt["accepted"], receipt["duplicates"]) == counts
    assert [rejection["index"] for rejection in receipt["rejected"]] == refused


def test_unstorable_values_are_replaced_with_a_warning(api):
    post_file(api, "odd-characters.jsonl")
    nul = api.get("/traces/nul").json()
    assert nul["messages"][2]["content"] == "page one\ufffdpage two"
    assert len(nul["warnings"]) == 1
    assert api.get("/traces/not-a-number").json()["metadata"] == {"score": None, "limit": None}
    assert api.get("/traces/long-number").json()["metadata"] == {"account": 912345678901234567}


def test_every_form_of_timestamp_is_read_as_utc(api):
    post_file(api, "as-sent.jsonl")
    items = api.get("/traces").json()["items"]
    assert {item["timestamp"] for item in items} == {"2025-12-25T00:00:00+00:00"}


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"7",
        b"\xff\xfe\x00",
        b"[" * 100_000,
        json.dumps({"messages": [{"role": "user", "content": "Unanswered?"}]}).encode(),
        json.dumps({"messages": [{"role": "assistant", "content": 7}]}).encode(),
        json.dumps(trace(id="x" * 201)).encode(),
        json.dumps(trace(timestamp="0001-01-01T00:00:00+10:00")).encode(),
    ],
    ids=range(9),
)
def test_a_request_with_no_usable_record_is_a_400(api, project, body):
    assert api.post("/traces", body).status_code == 400
    assert not project.traces.exists()


def test_a_senders_own_fields_are_kept_as_metadata(api):
    own = {"labels": ["prod"], "split": "test", "region": "eu"}
    api.post("/traces", trace(id="t", **own))
    assert api.get("/traces/t").json()["metadata"] == own


def test_search_and_paging(api):
    api.post("/traces", [trace(f"Order {n} für Ö", id=f"a/{n}") for n in range(5)] + [trace()])
    first = api.get("/traces", q="FÜR order", limit=3).json()
    rest = api.get("/traces", q="FÜR order", limit=3, cursor=first["next_cursor"]).json()
    assert [item["id"] for item in first["items"] + rest["items"]] == [
        f"a/{n}" for n in range(4, -1, -1)
    ]
    assert rest["next_cursor"] is None
    assert api.get("/traces/a/3").json()["id"] == "a/3"
    assert api.get("/traces", cursor="rubbish").status_code == 400


def test_feedback_may_come_before_its_trace_and_be_repeated(api):
    feedback = {"trace_id": "late", "verdict": "bad"}
    assert api.post("/feedback", feedback).json()["trace_known"] is False
    api.post("/traces", trace(id="late"))
    assert api.post("/feedback", feedback).json()["duplicate"] is True
    assert labels(api, "late") == [("bad", 2, "user")]


def test_a_label_stays_with_its_turn_when_the_conversation_grows(api):
    api.post("/traces", trace(id="t"))
    api.post("/feedback", {"trace_id": "t", "verdict": "good"})
    api.post("/traces", two_turns(id="t"))
    api.post("/feedback", {"trace_id": "t", "verdict": "bad"})
    assert labels(api, "t") == [("good", 2, "user"), ("bad", None, "user")]


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"verdict": "fine"}, 400, "verdict"),
        ({"turn": 1}, 400, "its turns are [2, 4]"),
        ({"correction": "No."}, 400, "needs `turn`"),
        ({"id": "taken"}, 409, "already says something else"),
    ],
)
def test_bad_feedback_is_refused_with_its_cause(api, change, status, cause):
    api.post("/traces", two_turns(id="t", labels=[{"id": "taken", "verdict": "good"}]))
    reply = api.post("/feedback", {"trace_id": "t", "verdict": "bad"} | change)
    assert reply.status_code == status
    assert cause in reply.json()["error"]


def test_only_an_admin_key_speaks_for_a_reviewer(project, api_with):
    api = api_with(create_api_key(project=project, name="app", scopes=["ingest"], actor="test"))
    label = {"verdict": "good", "source": "reviewer"}
    assert api.post("/feedback", {"trace_id": "t"} | label).status_code == 403
    assert api.post("/traces", trace(labels=[label])).status_code == 400
    assert not project.traces.exists()


def test_what_is_read_back_can_be_sent_to_another_project(api, api_with):
    label = {"verdict": "bad", "turn": 4, "note": "Curt.", "correction": "Glad to help."}
    api.post("/traces", two_turns(id="t", tags=["a"], group="g", extra=1, labels=[label]))
    exported = api.get("/traces/t").json()
    other = api_with(start_project(name="other", actor="test")[1])
    assert other.get("/traces/t").status_code == 404
    other.post("/traces", exported)
    assert other.get("/traces/t").json() == exported
    assert exported["metadata"] == {"extra": 1}


@pytest.mark.django_db(transaction=True)
def test_concurrent_traces_and_feedback_are_each_stored_once(api, api_with, project):
    def send(request):
        try:
            return api_with(api.key).post(*request).status_code
        finally:
            connection.close()

    requests = [
        request
        for n in range(10)
        for request in [("/traces", trace(id=n)), ("/feedback", {"trace_id": n, "verdict": "bad"})]
        for _ in range(2)
    ]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(send, requests)) == {200}
    assert [stored.labels.count() for stored in project.traces.all()] == [1] * 10
