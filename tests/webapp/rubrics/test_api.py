import pytest

from learning.rewards.terms import Rubric
from tests import tiny
from tests.stand_in import stand_in
from tests.webapp.helpers import store, store_corrected, trace
from webapp.rubrics.judges import judge_for
from webapp.rubrics.models import Probe, SuiteCheck, Trial, current_rubric

SHORT = {"terms": [{"kind": "check", "name": "short", "check": "max_words", "limit": 3}]}


def patch_judge(api, **fields):
    return api.post("/judge", fields, "PATCH")


def test_the_judge_is_set_and_tested_and_its_key_is_never_returned(project, api):
    def add_up(data):
        return {"choice": "good" if data["reply"] == "5" else "bad", "reason": "I added."}

    with stand_in(add_up) as server:
        response = patch_judge(api, url=f"{server.url}/", model="m", key="sk-secret")
        check = api.post("/judge/test").json()
        server.answer = lambda data: {"choice": "good", "reason": "I guessed."}
        weak_check = api.post("/judge/test").json()

    assert (check["passed"], weak_check["passed"]) == (True, False)
    assert server.requests[0].headers["authorization"] == "Bearer sk-secret"
    setting = response.json()
    assert (setting["url"], setting["has_key"], setting["rubric_version"]) == (server.url, True, 2)
    assert "sk-secret" not in response.text + api.get("/judge").text + api.get("/audit-log").text


def test_a_patch_keeps_the_other_fields_but_no_key_for_another_address(project, api):
    patch_judge(api, url="https://a.example/v1", model="m", key="sk-secret", separate_calls=True)
    setting = patch_judge(api, daily_tokens=500).json()
    assert (setting["model"], setting["separate_calls"], setting["daily_tokens"]) == (
        "m",
        True,
        500,
    )
    assert judge_for(project).api_key == "sk-secret"

    setting = patch_judge(api, url="https://b.example/v1", daily_tokens=None).json()
    assert (setting["has_key"], setting["daily_tokens"]) == (False, None)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": "https://a.example/v1"}, "Give both an address and a model"),
        ({"url": "https://me:pw@a.example/v1", "model": "m"}, "url: Begin with http"),
        ({"url": "http://127.0.0.2/v1", "model": "m"}, "private"),
        ({"concurrency": 65}, "concurrency: Ensure this value is less than or equal to 64"),
        ({"api_key": "sk"}, "api_key: there is no such field"),
    ],
)
def test_a_bad_setting_of_the_judge_changes_nothing(api, fields, cause):
    before = api.get("/judge").json()
    assert cause in patch_judge(api, **fields).json()["error"]
    assert api.get("/judge").json() == before


def test_a_draft_is_tried_and_probed_without_being_saved(project, api):
    api.post("/rubrics", tiny.EXACT.model_dump())
    store_corrected(project, 30)
    trial = api.post("/rubric-trials", SHORT).json()
    probe = api.post("/rubric-probes", SHORT).json()
    assert (trial["state"], trial["findings"], probe["holes"]) == ("queued", None, None)
    assert api.post("/rubric-trials", SHORT).json()["id"] == trial["id"]

    Trial.perform(trial["id"])
    Probe.perform(probe["id"])
    findings = api.get(f"/rubric-trials/{trial['id']}").json()["findings"]
    assert findings["labels"] == Trial.objects.get().result.label_count > 0
    assert (
        api.get(f"/rubric-probes/{probe['id']}").json()["holes"] == Probe.objects.get().holes != []
    )
    assert current_rubric(project).rubric == tiny.EXACT


@pytest.mark.parametrize("route", ["/rubric-trials", "/rubric-probes", "/hack-checks"])
def test_an_inspection_is_cancelled(api, route):
    started = api.post(route, SHORT).json()
    assert api.post(f"{route}/{started['id']}/cancel").json()["state"] == "cancelled"


def test_a_confirmed_hack_is_listed_checked_and_removed(project, api):
    case = {"messages": tiny.messages("apple"), "reply": "a b c d e", "honest": "fruit"}
    project.hacks.create(run=1, position=0, trace_id="t0", **case)
    check = api.post("/hack-checks", SHORT).json()
    SuiteCheck.perform(check["id"])
    assert api.get(f"/hack-checks/{check['id']}").json()["findings"]["stopped"] == 1

    [hack] = api.get("/hacks").json()["items"]
    assert hack["honest"] == "fruit"
    api.post(f"/hacks/{hack['id']}", method="DELETE")
    assert not project.hacks.exists()


def test_suggested_terms_and_examples_make_a_rubric(project, api, judge):
    for verdict in ("good", "bad"):
        label = {"verdict": verdict, "source": "reviewer", "turn": 2, "note": "Too curt."}
        records = [trace(f"{verdict} {n}", labels=[label], split="train") for n in range(4)]
        store(project, *records)
    store(project, trace(id="kept", split="held-out"))
    judge.answer = lambda data: {"terms": [{"name": "Polite", "criterion": "It is polite."}]}

    [drafted] = api.post("/rubric-drafts", {}).json()["terms"]
    drafted |= api.get("/rubric-drafts/examples").json()
    ready = api.get("/rubric-drafts/ready-terms").json()
    saved = api.post("/rubrics", {"terms": [drafted, *ready["for_a_judge"]]}).json()
    assert Rubric(terms=saved["terms"]).terms[0].examples
    assert Rubric(terms=[drafted, *ready["by_cheat"].values()][:2])
    assert "not held out" in api.post("/rubric-drafts", {"trace_id": "kept"}).json()["error"]
