import numpy as np
import pytest
from django.utils import timezone
from starlette.responses import Response

from tests.webapp.helpers import store_corrected
from tests.webapp.pages import text_of_page
from tests.webapp.training.running import finished_run, sweep
from webapp.rubrics import grading
from webapp.training.models import Forecast, Run
from webapp.training.trainer import run_forecast, run_training

TERMS = [
    {"kind": "judge", "name": "right", "criterion": "Right?"},
    {"kind": "judge", "name": "useful", "criterion": "Useful?", "role": "audit"},
]
CONFIG = {
    "warm_start_epochs": 0,
    "steps": 2,
    "tasks_per_step": 3,
    "group_size": 8,
    "validation_tasks": 2,
}


@pytest.fixture
def traces(project, api, monkeypatch):
    monkeypatch.setattr(grading, "new_embedder", lambda: lambda texts: np.ones((len(texts), 1)))
    api.post("/rubrics", {"terms": TERMS})
    return store_corrected(project, 40)


def test_a_run_counts_its_calls_across_a_pause_and_shows_only_training_labels(
    project, api, judge, traces, signed_in
):
    verdicts = judge.answer
    busy = Response(status_code=429, headers={"Retry-After": "99"})
    judge.answer = lambda data: busy if len(data["replies"]) > 1 else verdicts(data)
    run = finished_run(project, **CONFIG)
    assert api.get("/runs/1").json()["summary"]["judge_calls"] == 2

    judge.answer = verdicts
    Run.objects.update(resume_at=timezone.now())
    sweep()
    run_training(Run.claim(run.pk))
    summary = api.get("/runs/1").json()["summary"]
    calls = project.judge_usage.get().calls
    assert calls > 12
    assert (summary["judge_calls"], summary["judge_tokens"]) == (calls, 100 * calls)
    assert f"{calls} calls" in text_of_page(signed_in("viewer").get("/p/shop/runs/1/"))

    shown = {
        similar["request"]
        for request in judge.requests
        for similar in request.data.get("similar_tasks", [])
    }
    assert shown
    assert shown <= {trace.external_id for trace in traces if trace.split == "train"}


def test_the_forecast_counts_a_call_for_each_group_audit_and_validation_reply(api, judge, traces):
    pk = api.post("/forecasts", {"config": CONFIG}).json()["id"]
    run_forecast(Forecast.claim(pk))
    estimate = api.get(f"/forecasts/{pk}").json()["summary"]["estimate"]
    assert estimate["judge_calls"] == 2 * 3 + 2 * 3 + 2 * 2
    assert estimate["judge_tokens"] > 100 * estimate["judge_calls"]
