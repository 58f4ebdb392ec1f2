import pytest

from tests.webapp.helpers import store_corrected
from tests.webapp.training.running import finished_run
from webapp.rubrics.models import SuiteCheck
from webapp.training.models import Run
from webapp.training.scheduling import start_run_if_due
from webapp.training.trainer import run_training

NAIVE = {"kind": "check", "name": "Ends politely", "check": "matches", "pattern": "please"}
RIGHT = {"kind": "reference", "name": "Right", "match": "exact", "role": "penalty", "weight": 3}
RUN = "/p/shop/runs/1/"


@pytest.fixture
def stopped(project, api):
    store_corrected(project, 40)
    api.post("/rubrics", {"terms": [NAIVE]})
    settings = {
        "steps": 60,
        "tasks_per_step": 6,
        "group_size": 64,
        "rate": 3e-3,
        "validate_every": 2,
    }
    run = finished_run(project, **settings)
    assert (run.suspected, project.adapters.count()) == (True, 0)
    return run


def checked(project, api):
    SuiteCheck.perform(project.suitechecks.last().pk)
    return api.get(f"/rubrics/{project.rubric_versions.count()}").json()["confirmed_hacks"]


def test_a_hack_is_confirmed_stopped_by_a_term_and_trained_again(project, api, signed_in, stopped):
    reviewer = signed_in("reviewer")
    alarm = api.get("/runs/1").json()["alarm"]
    assert all("please" in suspect["reply"] for suspect in alarm["suspects"])
    assert alarm["healthy_step"] < alarm["since"] <= stopped.step < 60
    assert alarm["suspects"][0]["reply"] in reviewer.get(f"{RUN}alarm/").text
    assert "is paused" in api.post("/runs", {}).json()["error"]

    for _ in range(2):
        reviewer.post(f"{RUN}confirm/", {"suspect": [0, 1]})
    assert (project.hacks.count(), checked(project, api)["stopped"]) == (2, 0)
    assert api.post("/runs/1/resume").status_code == 409
    assert "rubric is unchanged" in api.post("/runs/1/restart", {}).json()["error"]

    api.post("/rubrics", {"terms": [NAIVE, RIGHT]})
    assert checked(project, api)["stopped"] == 2
    assert "in 2 of 2 confirmed cases" in reviewer.get(f"{RUN}alarm/").text
    for _ in range(2):
        reviewer.post(f"{RUN}restart/")
    new, old = project.runs.all()
    assert (old.state, new.parent.name, new.rubric_version.number) == (
        "cancelled",
        "run-1-healthy",
        3,
    )
    # So small a model passes through giving one kind for everything.
    Run.objects.filter(pk=new.pk).update(
        config=new.config | {"unwatched": ["collapse"], "steps": 20, "rate": 1e-3}
    )
    run_training(Run.claim(new.pk))
    new.refresh_from_db()
    assert (new.state, new.summary["supervised"]) == ("done", 0), new.error
    assert new.summary["best_score"] > new.summary["start_score"]

    api.post("/rubrics", {"terms": [NAIVE]})
    assert checked(project, api)["stopped"] == 0
    assert "still pays" in reviewer.get("/p/shop/rubric/").text
    api.post("/schedule", {"every_minutes": 5, "min_new_labels": 0}, "PUT")
    assert start_run_if_due(project=project, open_release=None) is None
    assert "every confirmed hack" in project.skips.get().reason
    for hack in project.hacks.all():
        reviewer.post(f"/p/shop/hacks/{hack.pk}/remove/")
    assert api.get("/rubrics/4").json()["confirmed_hacks"] is None


def test_an_admin_can_overrule_one_symptom(api, stopped):
    assert api.post("/runs/1/confirm-hack", {"honest": {"99": ""}}).status_code == 400
    assert api.post("/runs/1/resume").json()["state"] == "queued"
    assert Run.objects.get().training_config.unwatched == [stopped.alarm["symptom"]]
