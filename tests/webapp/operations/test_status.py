import pytest
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.testclient import TestClient

from tests.webapp.helpers import store_corrected
from tests.webapp.training.running import claimed_run
from webapp.celery import app
from webapp.core.jobs import job_kinds
from webapp.core.queues import JobQueue
from webapp.operations import status
from webapp.operations.monitoring import Monitor
from webapp.projects.models import User


@pytest.fixture
def operator(db):
    client = Client()
    client.force_login(User.objects.create_superuser("operator"))
    return client


def test_every_long_job_has_a_queue_apart_from_upkeep():
    on_upkeep = {name for name, kind in job_kinds().items() if kind.queue == JobQueue.UPKEEP}
    assert on_upkeep == {"Alert", "Announcement"}


def test_the_scheduler_finds_each_apps_periodic_tasks():
    app.loader.import_default_modules()
    scheduled = {entry["task"] for entry in app.conf.beat_schedule.values()}
    assert scheduled <= app.tasks.keys()
    assert "webapp.core.tasks.resend_stranded_jobs" in scheduled
    assert "webapp.releases.tasks.start_scheduled_runs" in scheduled


def test_a_failed_job_is_listed_and_tried_again_once(project, api, operator):
    store_corrected(project, 10)
    (run := claimed_run(project)).end("failed", "The key sk-0123456789 was refused.")
    project.runs.update(filter={"q": "horse"})
    api.post("/erasures", {"user_id": "ada"})
    project.erasures.update(state="failed", error="The disk is full.")
    page = operator.get("/operations/").text
    assert "The key … was refused." in page
    assert "The disk is full." in page
    for _ in range(2):
        operator.post(f"/operations/Run/{run.pk}/retry/")
        operator.post(f"/operations/Erasure/{project.erasures.get().pk}/retry/")
    assert [run.state for run in project.runs.all()] == ["queued", "failed"]
    assert project.runs.first().config == run.config
    assert project.runs.first().filter == {"q": "horse"}
    assert {queue.name: queue.queued for queue in status.queues()} == {
        "upkeep": 0,
        "ingest": 1,
        "judging": 0,
        "training": 1,
    }


def test_metrics_need_the_token_and_count_requests_and_jobs(transactional_db, api, settings):
    monitor = Monitor()
    settings.METRICS_TOKEN = "scraper"
    client = TestClient(Starlette(routes=monitor.routes, middleware=[Middleware(monitor.timing)]))
    api.post("/erasures", {"user_id": "ada"})
    status.note_alive("one", ["ingest"])
    assert [client.get(path).status_code for path in ("/livez", "/readyz", "/metrics")] == [
        200,
        200,
        401,
    ]
    text = client.get("/metrics", headers={"Authorization": "Bearer scraper"}).text
    found = {
        (sample.name.removeprefix("tracewheel_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found["request_seconds_count", "200", "other"] == 2
    assert found["jobs", "ingest", "queued"] == found["workers", "ingest"] == 1
    assert (found["database_up",], found["scheduler_up",]) == (1, 0)
