"""A run goes on from a bucket, on whichever machine takes it."""

import json
from pathlib import Path

import pytest
from django.utils import timezone
from safetensors import safe_open

from learning.errors import UserError
from tests import tiny
from tests.replicas import replica
from tests.support import wait_for
from tests.webapp.helpers import store_corrected
from tests.webapp.storage.machines import WEIGHTS, damage, names_in, syncing, use_empty_folder
from tests.webapp.training.running import claimed_run, finished_run, sweep
from tests.webapp.training.test_hacks import NAIVE, RIGHT
from webapp.core.jobs import JobLost
from webapp.deployments.actions import set_champion
from webapp.deployments.models import Replica
from webapp.training import trainer
from webapp.training.models import Run
from webapp.training.run_files import fetch_checkpoints, keep_checkpoint
from webapp.training.trainer import run_training

ON_THE_SERVER = {"rollouts": "server", "warm_start_epochs": 0, "steps": 2, "tasks_per_step": 2}


@pytest.fixture(autouse=True)
def labelled(project, api):
    api.post("/rubrics", tiny.EXACT.model_dump())
    store_corrected(project, 12)


def resumed(run):
    Run.objects.update(resume_at=timezone.now())
    sweep()
    return Run.claim(run.pk)


def test_a_run_pauses_for_the_store_and_goes_on_with_an_empty_folder(
    project, bucket, garage, settings, monkeypatch
):
    # Nothing brings the preflight's adapter to the server, which is only a warning.
    settings.ADAPTER_WAIT_SECONDS = 0.1
    saves = []

    def keep_until_an_outage(job, file):
        with safe_open(file, "pt") as checkpoint:
            saves.append((file.stem, json.loads(checkpoint.metadata()["progress"])["step"]))
        if saves.count(("grpo", 2)) == 1 and saves[-1] == ("grpo", 2):
            with garage.away():
                keep_checkpoint(job, file)
        keep_checkpoint(job, file)

    monkeypatch.setattr(trainer, "keep_checkpoint", keep_until_an_outage)
    run = finished_run(project, validate_every=1, warm_start_rate=1e-3)
    assert (run.status, run.paused) == ("paused", "service")
    assert f"The object store {settings.STORAGE_URL} is away" in run.error

    # No trainer is started while the store is still away.
    run = resumed(run)
    with garage.away():
        run.run()
    assert Run.objects.get().status == "paused"

    use_empty_folder(settings)
    before = len(saves)
    run_training(resumed(run))
    run.refresh_from_db()
    assert (run.state, run.tries, saves[before:]) == ("done", 1, [("grpo", 2), ("grpo", 3)])
    assert bucket.exists(f"{run.candidate.adapter.stored_as}/{WEIGHTS}")
    assert names_in(bucket, "runs") == []

    monkeypatch.setattr(trainer, "keep_checkpoint", keep_checkpoint)
    use_empty_folder(settings)
    set_champion(candidate=run.candidate, actor="test")
    child = finished_run(project, steps=1)
    assert child.candidate.adapter.parent == run.candidate.adapter


def test_a_trainer_that_was_replaced_leaves_the_checkpoint_alone(project, bucket):
    run = claimed_run(project)
    file = fetch_checkpoints(run.stored_as) / "grpo.safetensors"
    file.write_bytes(b"the successor's")
    keep_checkpoint(run, file)
    Run.objects.update(attempt=2)
    file.write_bytes(b"outdated")
    with pytest.raises(JobLost):
        keep_checkpoint(run, file)
    assert bucket.read(f"{run.stored_as}/grpo.safetensors") == b"the successor's"

    damage(bucket, f"{run.stored_as}/grpo.safetensors")
    with pytest.raises(UserError, match=r"cannot be resumed from.*is damaged"):
        fetch_checkpoints(run.stored_as)


def test_each_steps_policy_reaches_the_server_and_leaves_it(project, engine, bucket, settings):
    disk = Path(settings.ADAPTER_FOLDER)
    with replica(engine, slots=3) as server, syncing(bucket, disk) as sync:
        Replica.objects.update(url=server.url)
        run = finished_run(project, **ON_THE_SERVER)
        wait_for(lambda: not any(disk.glob(".training/*")), 30)
    assert (run.state, run.summary["sampler"], sync.expects_policy) == ("done", "vLLM", True)
    assert any("It applies an adapter" in line for line in run.summary["preflight"]["passed"])
    assert len({sent["model"] for sent in server.completions if sent.get("priority")}) >= 2
    assert [name for name in names_in(bucket, "adapters") if ".training" in name] == []


def test_a_run_whose_policy_never_arrives_pauses_with_the_remedy(project, bucket, settings):
    settings.ADAPTER_WAIT_SECONDS = 0.1
    run = finished_run(project, **ON_THE_SERVER)
    assert run.status == "paused"
    assert "Check that `tracewheel sync-adapters` runs" in run.error

    # This is what a trainer that is killed while it samples leaves behind.
    for folder in (".training", ".wanted/.training"):
        bucket.write(f"adapters/{folder}/{run.pk}/policy-1", b"")
    run.cancel()
    sweep()
    assert bucket.walk("adapters") + bucket.walk("runs") == []


@pytest.mark.slow
def test_another_machine_restarts_a_run_from_before_its_hack(project, api, bucket, settings):
    settings.ADAPTER_WAIT_SECONDS = 0.1
    store_corrected(project, 40)
    api.post("/rubrics", {"terms": [NAIVE]})
    config = {"steps": 60, "tasks_per_step": 6, "group_size": 64, "rate": 3e-3, "validate_every": 2}
    run = finished_run(project, **config)
    assert run.suspected
    healthy = (run.folder / "healthy" / WEIGHTS).read_bytes()

    use_empty_folder(settings)
    api.post("/rubrics", {"terms": [NAIVE, RIGHT]})
    api.post("/runs/1/restart", {})
    adapter = project.runs.get(number=2).parent.adapter
    assert bucket.read(f"{adapter.stored_as}/{WEIGHTS}") == healthy
