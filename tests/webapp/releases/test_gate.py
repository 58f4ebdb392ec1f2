import pytest

from learning.rewards.terms import Rubric
from tests import tiny
from tests.webapp.helpers import candidate, set_rule, store, store_corrected, tasks_of, trace
from webapp.deployments.actions import set_champion
from webapp.deployments.models import champion_of
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob
from webapp.releases.offline import held_out
from webapp.rubrics.actions import save_rubric
from webapp.traces.models import Split

RIGHT = {"kind": "reference", "name": "right", "match": "exact"}
NO_ANIMALS = {"kind": "check", "name": "no animals", "check": "avoids", "pattern": "animal"}


@pytest.fixture
def gate(project, adapters):
    set_rule(project)

    def run(champion, challenger, *terms, trained_on=()):
        save_rubric(project=project, rubric=Rubric(terms=[RIGHT, *terms]), actor="test")
        set_champion(candidate=candidate(project, "old", adapters[champion]), actor="test")
        new = candidate(project, "new", adapters[challenger])
        project.adapters.update(task_ids=trained_on)
        new.refresh_from_db()
        release = open_release(challenger=new, actor="test")
        OfflineJob.perform(release.offline_job.pk)
        release.refresh_from_db()
        return release

    return run


def test_a_worse_adapter_is_not_promoted(project, gate, api, signed_in):
    store_corrected(project, 300)
    release = gate("right", "lazy")
    assert release.status == "rejected"
    [measure] = release.offline["measures"]
    assert measure["interval"][1] < 0
    assert {case["challenger"] for case in measure["regressions"]} == {"fruit"}
    assert api.post("/releases/1/promote").status_code == 409
    assert champion_of(project).name == "old"
    assert "Where the challenger is worse" in signed_in("viewer").get("/p/shop/releases/1/").text


def test_an_equal_adapter_is_not_promoted(project, gate):
    store_corrected(project, 300)
    assert gate("right", "right").status == "inconclusive"


@pytest.mark.parametrize(("count", "source"), [(40, "reviewer"), (300, "judge"), (300, "user")])
def test_few_or_untrusted_references_are_not_enough_evidence(project, gate, api, count, source):
    api.post("/preferences", {"training_sources": ["reviewer", "user", "judge"]}, "PUT")
    project.refresh_from_db()
    store_corrected(project, count, source)
    release = gate("lazy", "right")
    assert release.status == "inconclusive"
    assert "the gate needs 20" in release.reason


@pytest.mark.parametrize(("role", "status"), [("audit", "live"), ("reward", "inconclusive")])
def test_only_a_term_that_does_not_train_stands_in_for_references(project, gate, role, status):
    store(project, *(trace(text) for text, _ in tiny.questions(300)))
    assert gate("right", "lazy", NO_ANIMALS | {"role": role}).status == status


@pytest.mark.parametrize(("champion", "challenger"), [("right", "lazy"), ("lazy", "right")])
def test_references_and_audit_terms_can_each_reject(project, gate, champion, challenger):
    store_corrected(project, 300)
    assert gate(champion, challenger, NO_ANIMALS | {"role": "audit"}).status == "rejected"


@pytest.mark.parametrize(("model", "status"), [("old", "inconclusive"), ("teacher", "live")])
def test_the_champions_own_good_outputs_show_no_gain(project, gate, model, status):
    good = [{"verdict": "good", "source": "reviewer"}]
    store(project, *(trace(*pair, model=model, labels=good) for pair in tiny.questions(300)))
    assert gate("lazy", "right").status == status


def test_tasks_that_the_challenger_trained_on_are_no_evidence(project, gate):
    store_corrected(project, 300)
    seen = [task.id for task in tasks_of(project, Split.HELD_OUT, []).tasks]
    assert gate("lazy", "right", trained_on=seen).reason.startswith("Only 0 held-out tasks")


def test_a_veto_rejects_a_better_adapter(project, gate):
    store_corrected(project, 300)
    release = gate("lazy", "right", NO_ANIMALS | {"role": "veto"})
    assert (release.status, release.offline["measures"][0]["interval"][0] > 0) == ("rejected", True)


def test_a_missing_server_fails_the_release_with_its_cause(project, gate):
    store_corrected(project, 300)
    project.endpoints.get().replicas.update(url="")
    release = gate("lazy", "right")
    assert (release.status, release.reason[:18]) == ("failed", "No built-in server")


def test_without_the_need_for_a_gain_an_equal_adapter_goes_on_to_the_shadow(project, gate):
    store_corrected(project, 300)
    set_rule(project, offline_gain=False, shadow_requests=10)
    assert gate("right", "right").status == "shadow"


@pytest.mark.parametrize(("margin", "status"), [(0.05, "rejected"), (0.5, "live")])
def test_no_worse_rejects_only_below_its_margin(project, gate, margin, status):
    store_corrected(project, 300)
    set_rule(project, offline_gain=False, live_margin=margin)
    assert gate("right", "lazy").status == status


def test_a_hack_that_wins_on_the_training_rubric_is_refused(project, gate, api):
    """The rubric rewards never saying "animal", which one adapter has learned too well."""
    store_corrected(project, 300)
    naive = NO_ANIMALS | {"weight": 100}
    release = gate("right", "lazy", naive)
    fooled = next(term for term in release.offline["terms"] if term["name"] == naive["name"])
    assert (fooled["trained_on"], fooled["challenger"], fooled["interval"][0] > 0) == (
        True,
        1,
        True,
    )
    assert release.status == "rejected"


def test_only_tasks_drawn_at_random_estimate_a_gain(project, gate):
    """Reviewers have picked the champion's failures, and a fair sample shows a smaller gain."""
    for n, (text, kind) in enumerate(tiny.questions(700)):
        label = {"verdict": "bad", "correction": kind, "source": "reviewer", "at_random": n < 250}
        if n < 250 or kind == "animal":
            store(project, trace(text, "?", labels=[label], tags=[kind]))
    drawn, picked = gate("lazy", "right").offline["measures"]
    assert (drawn["at_random"], picked["at_random"], picked["decides"]) == (True, False, False)
    assert picked["champion"] == 0 < drawn["champion"]
    for kind, names in (("by_champion", ["right", "wrong"]), ("by_tag", ["fruit", "animal"])):
        rows = {row["name"]: (row["champion"], row["challenger"]) for row in drawn[kind]}
        assert rows == dict(zip(names, [(1, 1), (0, 1)], strict=True))


def test_a_pinned_case_rejects_a_better_adapter(project, gate, api, signed_in):
    store_corrected(project, 300)
    [odd] = store(project, trace("just now dog here", "fruit", id="odd"))
    reviewer = signed_in("reviewer")
    reviewer.post(f"/p/shop/traces/{odd.pk}/pin/", {"turn": 2})
    assert [item["expected"] for item in api.get("/pins").json()["items"]] == ["fruit"]
    release = gate("lazy", "right")
    assert (release.status, release.offline["failed_pins"][0]["challenger"]) == (
        "rejected",
        "animal",
    )
    assert "1 left" in reviewer.post("/p/shop/releases/1/blind/", follow=True).text
    reviewer.post(
        "/p/shop/review/compare/?release=1",
        {"comparison": project.comparisons.get().pk, "side": "tie"},
    )
    assert "neither in 1" in reviewer.get("/p/shop/releases/1/").text
    assert api.post("/pins", {"trace_id": "absent"}).status_code == 400


def test_fresh_tasks_come_first_and_overused_ones_are_named(project, gate, signed_in, monkeypatch):
    store_corrected(project, 300)
    tasks = tasks_of(project, Split.HELD_OUT, []).tasks
    for _ in range(held_out.OVERUSED_AT):
        held_out.count_use(project=project, tasks=tasks[5:])
    release = gate("lazy", "right")
    assert "have judged 5 challengers" in signed_in("viewer").get("/p/shop/releases/1/").text
    monkeypatch.setattr(held_out, "_MAX_TASKS", 5)
    assert {
        task.id
        for task in held_out.choose_tasks(project, [release.challenger], release.salt, False).tasks
    } == {task.id for task in tasks[:5]}


def test_an_override_needs_a_reason_and_is_audited(project, gate, api):
    assert gate("lazy", "right").status == "inconclusive"
    assert api.post("/releases/1/override", {"reason": " "}).status_code == 422
    assert (
        api.post("/releases/1/override", {"reason": "New product.", "to": "live"}).json()["status"]
        == "live"
    )
    release = api.post("/releases/1/override", {"reason": "Urgent."}).json()
    assert (release["status"], champion_of(project).name) == ("promoted", "new")
    assert release["overrides"][0]["overruled"].startswith("Only 0 held-out tasks")
    assert project.audit_log.filter(action="release.override").last().details["reason"] == "Urgent."
    assert api.post("/releases/1/override", {"reason": "Again."}).status_code == 409
