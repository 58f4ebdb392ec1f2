import random
import re
import uuid

import pytest

from tests.webapp.helpers import store, trace
from webapp.traces import periods, search
from webapp.traces.models import BulkJob
from webapp.traces.search_index import postgresql, search_index


def ids(api, **query):
    return [item["id"] for item in api.traces(**query)]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("REFUND montreal", True),
        ("get_order", True),
        ("A-1001", True),
        ("zürich second", True),
        ("東京", True),
        ("京", True),
        ("null", True),
        ('"refunds" AND', False),
        ("東北", False),
        ("secret", False),
        ("refund absent", False),
        ("*'\x00", False),
    ],
)
def test_search_covers_tool_calls_and_results(api, new_api, query, found):
    call = {"id": "c", "function": {"name": "get_order", "arguments": {"id": "A-1001"}}}
    messages = [
        {"role": "system", "content": "Secret rules."},
        {"role": "user", "content": "Was it refunded in Montréal? 私は東京にいます"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": '{"city": "Z\\u00fcrich", "note": "first\\nsecond null"}'},
    ]
    api.post("/traces", [{"id": "it", "messages": messages}, trace()])
    new_api().post("/traces", {"id": "theirs", "messages": messages})
    assert ids(api, q=query) == (["it"] if found else [])


def test_any_mix_of_filters_pages_to_what_a_plain_scan_finds(api, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_STRIDE", 4)
    monkeypatch.setattr(postgresql, "_BLOCK_SIZE", 32)
    monkeypatch.setattr(postgresql, "_FEW_TRACES", 10)
    monkeypatch.setattr(periods, "STRETCH_LENGTH", 2)
    rng = random.Random(0)
    records = [
        trace(
            rng.choice(["red", "red blue", "green"]),
            id=str(n),
            model=rng.choice("ab"),
            user_id=rng.choice(["ada", "Ada"]),
            tags=rng.sample("xyz", 2),
            metadata={"plan": {"seats": rng.randint(1, 2)}},
            scores={"tone": rng.random()},
            timestamp=f"2026-01-{rng.randint(1, 9):02}T12:00",
            labels=[{"verdict": v, "note": str(k)} for k, v in enumerate(rng.choice(LABELS))],
        )
        for n in range(120)
    ]
    api.post("/traces", records)
    tests = [
        ({"q": "blue"}, lambda item: "blue" in item["messages"][1]["content"]),
        ({"model": "a"}, lambda item: item["model"] == "a"),
        ({"user": "ada"}, lambda item: item["user_id"] == "ada"),
        ({"tag": ["x", "y"]}, lambda item: "z" not in item["tags"]),
        ({"metadata": "plan.seats=2"}, lambda item: item["metadata"]["plan"]["seats"] == 2),
        ({"score": "tone", "score_min": 0.3}, lambda item: item["scores"]["tone"] >= 0.3),
        (
            {"since": "2026-01-03", "until": "2026-01-07"},
            lambda item: "3" <= item["timestamp"][9] <= "7",
        ),
        ({"label": "bad"}, lambda record: [x["verdict"] for x in record["labels"]][-1:] == ["bad"]),
        ({"label": "none"}, lambda item: not item["labels"]),
    ]
    for _ in range(40):
        chosen = rng.sample(tests[:-2] + [rng.choice(tests[-2:])], rng.randint(1, 3))
        query = {name: value for given, _ in chosen for name, value in given.items()}
        expected = [
            record["id"] for record in reversed(records) if all(test(record) for _, test in chosen)
        ]
        found = []
        cursor = ""
        while cursor is not None:
            page = api.get("/traces", limit=25, cursor=cursor, **query).json()
            found = found + [item["id"] for item in page["items"]]
            cursor = page["next_cursor"]
        assert found == expected, query
        assert api.export(**query).count(b"\n") == len(expected)


LABELS = [[], ["good"], ["bad", "bad", "good"], ["good", "bad"]]


@pytest.mark.parametrize("query", [{"since": "soon"}, {"score_min": 1}, {"label": "fine"}])
def test_a_bad_filter_is_refused_with_its_cause(api, signed_in, query):
    assert api.get("/traces", **query).status_code == 400
    assert "The filter is not valid" in signed_in("viewer").get("/p/shop/", query).text


def test_a_bad_date_is_explained_beside_its_field(signed_in):
    page = signed_in("viewer").get("/p/shop/", {"since": "soon"})
    assert page.context["form"].errors == {
        "since": ["Write it as 2026-01-31, or as 2026-01-31 09:00."]
    }
    assert "Check “From, UTC”." in page.text


def act(client, query, **form):
    url = f"/p/shop/traces/bulk/?{query}"
    hidden = dict(re.findall(r'name="(token|newest)" value="(.*?)"', client.get(url).text))
    return lambda: client.post(url, hidden | form)


def finish():
    for job in BulkJob.objects.order_by("pk"):
        BulkJob.perform(job.pk)


def test_one_bulk_page_can_be_used_for_several_actions(api, project, signed_in):
    store(project, trace(id="t"))
    reviewer = signed_in("reviewer")
    page = {"token": uuid.uuid4(), "newest": project.traces.get().pk}
    for action, text, tags in (
        ("tag", "a", ["a"]),
        ("tag", "b", ["a", "b"]),
        ("untag", "a", ["b"]),
        ("tag", "a", ["b", "a"]),
        ("tag", "a", ["b", "a"]),
    ):
        reviewer.post("/p/shop/traces/bulk/", page | {"action": action, "text": text})
        finish()
        assert project.traces.get().tags == tags
    assert project.bulk_jobs.count() == 4


def test_a_bulk_action_takes_the_matches_that_its_author_saw_once(api, project, signed_in):
    store(project, *(trace(f"Order {n % 2}", id=n) for n in range(250)))
    reviewer = signed_in("reviewer")
    tag = act(reviewer, "q=1", action="tag", text="odd")
    flag = act(reviewer, "q=0", action="bad")
    store(project, trace("Order 1", id="late"))
    for press in (tag, tag, flag, flag):
        press()
    finish()
    assert ids(api, tag="odd") == [str(n) for n in range(249, 0, -2)]
    assert len(ids(api, label="bad", source="reviewer")) == project.labels.count() == 125

    act(reviewer, "tag=odd", action="untag", text="odd")()
    assert act(reviewer, "label=bad", action="delete", confirmed="on")().status_code == 403
    act(signed_in("admin"), "label=bad", action="delete", confirmed="on")()
    finish()
    assert (ids(api, tag="odd"), ids(api, q="0")) == ([], [])
    assert (project.traces.count(), project.originals.count()) == (126, 126)
    indexed = search_index().search(
        project.pk, [["order"]], low=0, high=10**5, limit=999, descending=True
    )
    assert len(indexed) == 126
