import gc
import os
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.utils import timezone

from learning.errors import UserError
from learning.training.rollout_collector import RolloutCollector
from learning.training.run import Trainer
from tests import tiny
from tests.webapp.helpers import store, trace
from tests.webapp.training.running import claimed_run
from webapp.operations.failed_jobs import failed_jobs, retry_job
from webapp.traces.labels import withdraw_label
from webapp.training import launcher
from webapp.training.learning_curves import measuring
from webapp.training.learning_curves.measuring import run_learning_curve
from webapp.training.models import LearningCurve
from webapp.training.tasks import clean_up_after_learning_curves, resume_waiting_learning_curves


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def no_full_collections(monkeypatch):
    """Each would walk all that earlier tests have left, to free a model of a megabyte."""
    monkeypatch.setattr(gc, "collect", lambda: 0)


def store_split(project, split, count, start):
    """Return the questions, each of which is stored with its correction."""
    questions = tiny.questions(count, start)
    label = {"verdict": "bad", "source": "reviewer"}
    records = [
        trace(text, "?", id=text, split=split, labels=[label | {"correction": kind}])
        for text, kind in questions
    ]
    store(project, *records)
    return {text for text, _ in questions}


@pytest.fixture
def labelled(project):
    return SimpleNamespace(
        train=store_split(project, "train", 24, start=0),
        validation=store_split(project, "validation", 20, start=100),
    )


@pytest.fixture
def stand_in_points(monkeypatch):
    """Replaces a point's training. It lists the sizes asked for, and is killed at `killed_at`."""
    state = SimpleNamespace(sizes=[], killed_at=None)

    def measure_point(plan, subset, *, folder, **_):
        state.sizes.append(subset.labels)
        folder.mkdir(parents=True, exist_ok=True)
        if len(state.sizes) == state.killed_at:
            raise Killed
        return [None] + [float(unit < subset.labels // 2) for unit in range(19)]

    monkeypatch.setattr(measuring, "measure_point", measure_point)
    return state


@pytest.fixture
def launched(monkeypatch):
    """Lists the kinds of job for which a subprocess is started, and leaves them running."""
    kinds = []

    def run(command, **_):
        kinds.append(command[-3])
        return SimpleNamespace(returncode=os.EX_TEMPFAIL)

    monkeypatch.setattr(launcher, "subprocess", SimpleNamespace(run=run, DEVNULL=None))
    monkeypatch.setattr(launcher, "time", SimpleNamespace(sleep=lambda _: None))
    return kinds


def start(api, **config):
    return api.post("/learning-curves", {"config": config}).json()["id"]


def shown(api, pk):
    return api.get(f"/learning-curves/{pk}").json()


def killed_after_one_point(api, stand_in_points):
    """Return the curve, once the sweep has handed it to another worker."""
    pk = start(api)
    stand_in_points.killed_at = 2
    with pytest.raises(Killed):
        run_learning_curve(LearningCurve.claim(pk))
    LearningCurve.objects.update(heartbeat_at=timezone.now() - timedelta(hours=1))
    LearningCurve.resend_stranded()
    return LearningCurve.claim(pk)


def test_a_curve_trains_three_times_and_scores_only_validation(
    project, api, labelled, signed_in, monkeypatch
):
    store_split(project, "held-out", 4, start=200)
    store(project, trace("dog", split="train", labels=[{"verdict": "bad", "source": "reviewer"}]))
    trained = []
    asked = set()
    run = Trainer.run
    sample_as_served = RolloutCollector.sample_as_served

    def note_training(trainer, folder):
        trained.append({example.trace_id for example in trainer.plan.examples})
        return run(trainer, folder)

    def note_sampling(collector, tasks, sample):
        asked.update(tokenised.task.trace_id for tokenised in tasks)
        return sample_as_served(collector, tasks, sample)

    monkeypatch.setattr(Trainer, "run", note_training)
    monkeypatch.setattr(RolloutCollector, "sample_as_served", note_sampling)
    api.post("/rubrics", tiny.EXACT.model_dump())
    curve = LearningCurve.claim(start(api, warm_start_epochs=10, warm_start_rate=5e-3))
    run_learning_curve(curve)

    assert trained[0] < trained[1] < trained[2] == labelled.train
    assert asked == labelled.validation
    assert (project.adapters.count(), curve.folder.exists()) == (0, False)
    result = shown(api, curve.pk)
    assert (result["state"], result["unused_labels"]) == ("done", 1)
    sizes = [(point["labels"], point["validation_units"]) for point in result["points"]]
    assert sizes == [(6, 20), (12, 20), (24, 20)]
    whole = result["points"][-1]
    assert whole["quality"] >= 0.8
    assert whole["interval"][0] < whole["quality"] <= whole["interval"][1]
    assert api.get("/learning-curves").json()["items"] == [result]

    viewer = signed_in("viewer")
    page = viewer.get(f"/p/shop/runs/curves/{curve.pk}/").text
    for text in (result["conclusion"], "GRPO is not included", "20 tasks in 20", "data-figure"):
        assert text in page
    assert result["conclusion"] in viewer.get("/p/shop/runs/").text


def test_too_few_labels_are_refused_with_the_number_needed(project, api, signed_in):
    store_split(project, "train", 3, start=0)
    reply = api.post("/learning-curves", b"")
    assert reply.status_code == 400
    assert "has 3: correct 17 more" in reply.json()["error"]
    page = signed_in("admin").post("/p/shop/runs/curves/start/", follow=True).text
    assert "needs 20 validation conversations" in page
    assert not project.learning_curves.exists()


@pytest.mark.parametrize(
    "config", [{"steps": 5}, {"warm_start_epochs": 0}, {"validation_tasks": 5}, {"stepz": 1}]
)
def test_a_setting_that_makes_no_curve_is_refused_by_name(api, config):
    assert next(iter(config)) in api.post("/learning-curves", {"config": config}).json()["error"]


def test_a_killed_curve_keeps_its_points_and_ignores_later_labels(
    project, api, labelled, stand_in_points
):
    curve = killed_after_one_point(api, stand_in_points)
    store_split(project, "train", 4, start=300)
    run_learning_curve(curve)
    assert stand_in_points.sizes == [6, 12, 12, 24]
    result = shown(api, curve.pk)
    assert (result["state"], result["estimate"]["validation_units"]) == ("done", 19)


def test_a_curve_begins_again_if_a_label_was_withdrawn_meanwhile(
    project, api, labelled, stand_in_points
):
    curve = killed_after_one_point(api, stand_in_points)
    withdraw_label(label=project.labels.filter(trace__split="train").first())
    run_learning_curve(curve)
    assert [point["labels"] for point in shown(api, curve.pk)["points"]] == [5, 11, 23]


def test_the_job_counts_again_and_can_be_retried(project, api, labelled):
    curve = LearningCurve.claim(start(api))
    withdraw_label(label=project.labels.filter(trace__split="validation").first())
    with pytest.raises(UserError, match="has 19: correct 1 more") as failure:
        run_learning_curve(curve)
    curve.end("failed", str(failure.value))
    assert failed_jobs() == [("LearningCurve", project, curve)]
    retry_job(job=curve, actor="test")
    assert shown(api, curve.pk)["state"] == "queued"


def test_an_admin_starts_and_cancels_one_curve_at_a_time(
    project, api, labelled, signed_in, stand_in_points
):
    admin = signed_in("admin")
    page = admin.post("/p/shop/runs/curves/start/", follow=True)
    assert "Waiting for a worker" in page.text
    assert api.post("/learning-curves", {}).status_code == 409

    curve = LearningCurve.claim(page.context["curve"].pk)
    curve.folder.mkdir(parents=True)
    curve.update_if_held(step=3, steps=48)
    clean_up_after_learning_curves()
    assert curve.folder.exists()
    status = admin.get(f"/p/shop/runs/curves/{curve.pk}/", headers={"HX-Request": "true"})
    assert "Point 1 of 3: warm start, step 3 of 48" in status.text

    admin.post(f"/p/shop/runs/curves/{curve.pk}/cancel/")
    run_learning_curve(curve)
    clean_up_after_learning_curves()
    assert (shown(api, curve.pk)["state"], stand_in_points.sizes) == ("cancelled", [])
    assert not curve.folder.exists()
    assert api.post(f"/learning-curves/{curve.pk}/cancel").status_code == 409


def test_a_curve_makes_way_for_a_run_and_goes_on_after_it(project, api, labelled, launched):
    pk = start(api)
    LearningCurve.perform(pk)
    run = claimed_run(project)
    run.run()
    resume_waiting_learning_curves()
    LearningCurve.perform(pk)
    assert (launched, shown(api, pk)["waiting_for"]) == (["LearningCurve", "Run"], "run")

    run.cancel()
    resume_waiting_learning_curves()
    LearningCurve.perform(pk)
    assert launched == ["LearningCurve", "Run", "LearningCurve"]
    assert LearningCurve.objects.get().tries == 1


def test_training_stops_at_a_checkpoint_when_a_run_is_queued(project, api, labelled):
    curve = LearningCurve.claim(start(api))
    api.post("/runs", {})
    run_learning_curve(curve)
    result = shown(api, curve.pk)
    assert (result["state"], result["waiting_for"], result["points"]) == ("queued", "run", [])
    assert list(curve.folder.glob("*/*.safetensors"))


def test_a_curve_keeps_to_the_training_window(api, labelled, launched):
    opens = timezone.now() + timedelta(hours=2)
    closes = opens + timedelta(hours=1)
    api.post(
        "/schedule", {"window_start": f"{opens:%H:%M}", "window_end": f"{closes:%H:%M}"}, "PUT"
    )
    pk = start(api)
    LearningCurve.perform(pk)
    assert (launched, shown(api, pk)["waiting_for"]) == ([], "window")
