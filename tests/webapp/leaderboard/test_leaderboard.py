import pytest

from learning.sampling.best_of_n import VETOED, with_one_choice
from tests import tiny
from webapp.leaderboard.models import Leaderboard

KINDS = {"kind": "check", "name": "A kind", "check": "one_of", "options": [*tiny.KINDS]}


def compare(api, *names, **asked):
    pk = api.post("/leaderboards", {"candidates": names, **asked}).json()["id"]
    Leaderboard.perform(pk)
    found = api.get(f"/leaderboards/{pk}").json()
    return found["error"] or {row["name"]: row for row in found["rows"]}


def test_candidates_meet_the_same_held_out_tasks_with_cost_and_break_even(
    labelled, api, provider, signed_in
):
    api.post(
        "/candidates", {"name": "down", "model": "m", "url": provider.url.replace("/v1", "/x/v1")}
    )
    rows = compare(api, "right", "lazy", "paid", "down", samples=2, hourly_price=1.5)
    fruit = sum(kind == "fruit" for _, kind in tiny.questions(30, start=42)) / 30
    assert [rows[name]["accuracy"]["mean"] for name in ("right", "lazy", "paid")] == [1, fruit, 0]
    low, high = rows["lazy"]["accuracy"]["interval"]
    assert fruit - 0.2 < low < fruit < high < fruit + 0.2
    assert rows["right"]["pass_k"]["mean"] >= rows["right"]["pass_1"]["mean"] > 0.3
    assert rows["paid"]["cost"] == pytest.approx((100 * 2 + 5 * 10) / 1000)
    assert (rows["paid"]["break_even"], "break_even" in rows["right"]) == (144_000, False)
    assert "down failed" in rows["down"]["error"]
    assert {request["messages"][-1]["content"].split()[-1] for request in provider.requests} == {
        "held-out"
    }
    assert set(labelled.task_uses.values_list("count", flat=True)) == {1}
    assert "144,000 requests a day" in signed_in("viewer").get("/p/shop/leaderboard/").text


def test_a_vote_and_the_rubric_choose_among_samples_at_their_cost(labelled, api, provider):
    def add(method):
        return api.post(
            "/variants", {"candidate": "paid", "selection": {"method": method, "samples": 3}}
        )

    assert "no reference" in add("best").json()["error"]
    api.post("/rubrics", {"terms": [*tiny.EXACT.model_dump()["terms"], KINDS]})
    names = [add(method).json()["name"] for method in ("majority", "best")]
    assert add("best").json()["name"] == "best-1"
    api.post("/feedback", {"trace_id": "t0", "verdict": "good"})
    assert add("best").json()["name"] == "best-2"
    # The rubric that was gated goes on choosing.
    api.post(
        "/rubrics", {"terms": [*tiny.EXACT.model_dump()["terms"], KINDS | {"options": ["unsure"]}]}
    )
    rows = compare(api, "paid", *names, samples=0)
    assert [row["accuracy"]["mean"] for row in rows.values()] == [0, 0, 1]
    assert [row["completion_tokens"] for row in rows.values()] == [5, 15, 15]


def test_too_few_tasks_or_an_unknown_name_is_refused(project, api):
    assert "Only 0 held-out tasks" in compare(api, "base")
    assert api.post("/leaderboards", {"candidates": ["nobody"]}).status_code == 404


def test_a_vote_joins_equal_meanings_and_prefers_a_whole_reply():
    def chosen(*said, scores=()):
        choices = [
            {"message": {"content": text}, "finish_reason": "length" if "…" in text else "stop"}
            for text in said
        ]
        return with_one_choice({"choices": choices}, scores)["choices"][0]["message"]["content"]

    assert chosen("no", "no", "Yes.", "yes", "yes") == "yes"
    assert chosen("so…", "so…", "no") == "no"
    assert chosen("a", "a", "b", scores=[0.1, 0.1, 0.2]) == "b"
    assert chosen("a", "a", "b", scores=[None, None, 1.0]) == "a"
    assert chosen("a", "a", "b", scores=[VETOED, VETOED, None]) == "b"
