import pytest

from learning.rewards.terms import Rubric
from tests import tiny
from tests.webapp.helpers import candidate, store, store_corrected, trace
from webapp.deployments.actions import set_champion
from webapp.deployments.models import champion_of
from webapp.releases.actions import open_release
from webapp.releases.tasks import compare_offline, sweep
from webapp.rubrics.actions import save_rubric
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Call, Split

RIGHT = {"kind": "reference", "name": "right", "match": "exact"}
NO_ANIMALS = {"kind": "check", "name": "no animals", "check": "avoids", "pattern": "animal"}


@pytest.fixture
def gate(project, adapters):
    def run(champion, challenger, *terms, trained_on=()):
        save_rubric(project=project, rubric=Rubric(terms=[RIGHT, *terms]), actor="test")
        set_champion(candidate=candidate(project, "old", adapters[champion]), actor="test")
        new = candidate(project, "new", adapters[challenger])
        project.adapters.update(task_ids=trained_on)
        new.refresh_from_db()
        release = open_release(challenger=new, actor="test")
        compare_offline(release.offline_job.pk)
        release.refresh_from_db()
        return release

    return run


def rate(project, arm, verdicts, source="user", unit=None):
    for verdict in verdicts:
        name = f"call-{Call.objects.count()}"
        [stored] = store(project, trace(id=name))
        stored.calls.create(
            turn=2, reply_id=name, latency_ms=1, experiment=1, arm=arm, unit=unit or name
        )
        store(project, trace(id=name, labels=[{"verdict": verdict, "source": source}]))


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
    project.endpoints.update(url="")
    release = gate("lazy", "right")
    assert (release.status, release.reason[:18]) == ("failed", "No built-in server")


def test_a_better_adapter_needs_the_live_test_and_then_approval(project, gate, api):
    store_corrected(project, 300)
    assert gate("lazy", "right").status == "live"
    assert api.post("/releases/1/promote").status_code == 409
    rate(project, "champion", ["bad"] * 20)
    rate(project, "challenger", ["good"] * 20)
    sweep()
    assert (api.get("/releases/1").json()["status"], champion_of(project).name) == ("passed", "old")
    assert api.post("/releases/1/promote").json()["status"] == "promoted"
    assert champion_of(project).name == "new"


def test_an_adapter_that_is_worse_live_is_rejected(project, gate, api):
    api.post("/preferences", {"release_rule": {"auto_promote": True, "live_margin": 0.03}}, "PUT")
    project.refresh_from_db()
    store_corrected(project, 300)
    gate("lazy", "right")
    rate(project, "champion", ["good"] * 20)
    rate(project, "challenger", ["bad"] * 20)
    assert api.post("/releases/1/check").json()["status"] == "rejected"
    assert champion_of(project).name == "old"


def test_a_unit_counts_once_and_only_from_the_declared_source(project, gate, api):
    store_corrected(project, 300)
    gate("lazy", "right")
    rate(project, "champion", ["bad"] * 20)
    rate(project, "challenger", ["bad"] + ["good"] * 20, unit="one heavy user")
    rate(project, "challenger", ["good"] * 20, source="judge")
    release = api.post("/releases/1/check").json()
    assert (release["status"], release["live"]["challenger"]) == ("live", {"units": 1, "mean": 0})
