"""Who samples a run, and what its preflight does with a server's faults."""

import os

import httpx
import pytest
from starlette.responses import JSONResponse

from learning.errors import UserError
from tests import templates, tiny
from tests.replicas import replica
from tests.webapp.helpers import candidate, go_live, store, store_corrected, trace
from tests.webapp.training.running import claimed_run, finished_run, sweep
from webapp.cli.supervisor import free_port
from webapp.deployments.models import Replica
from webapp.deployments.reconciler import prepare_for_traffic
from webapp.onboarding.actions import start_project
from webapp.releases.status import OPEN, Status
from webapp.training.actions import resume_run
from webapp.training.models import OPEN_RELEASES, Forecast, Run, Schedule
from webapp.training.servers import find_servers
from webapp.training.trainer import run_forecast, run_training

LONG = {"max_new_tokens": 40, "warm_start_epochs": 0, "steps": 2, "tasks_per_step": 4}
LONG |= {"group_size": 2}


@pytest.fixture(autouse=True)
def labelled(project):
    store_corrected(project, 30)


def serve_by(project, *urls):
    endpoint = project.endpoints.get()
    endpoint.replicas.all().delete()
    Replica.objects.bulk_create(Replica(endpoint=endpoint, url=url, trusted=True) for url in urls)


def rollouts_on(server):
    return [sent for sent in server.completions if sent.get("priority") and sent["temperature"]]


def test_vllm_samples_by_default_on_all_its_replicas(project, engine, signed_in):
    with replica(engine, slots=3) as first, replica(engine, slots=3) as second:
        serve_by(project, first.url, second.url)
        run = finished_run(project, **LONG)
    assert (run.state, run.config["rollouts"]) == ("done", "server")
    assert [len(rollouts_on(server)) for server in (first, second)] == [4, 4]
    page = signed_in("viewer").get("/p/shop/runs/1/").text
    assert "Sampled by vLLM, on 2 replicas. Backend: llama." in page
    assert "It applies an adapter" in page


@pytest.mark.parametrize(
    ("slots", "config", "sampler"),
    [
        (3, {"warm_start_epochs": 1, "max_new_tokens": None}, "the trainer"),
        (3, {"rollouts": "trainer"}, "the trainer"),
        (None, {}, "the trainer"),
        (None, {"rollouts": "server"}, "the model's server"),
    ],
    ids=["short replies", "named", "not vLLM", "not vLLM, but named"],
)
def test_the_exceptions(project, engine, slots, config, sampler):
    with replica(engine, slots=slots) as server:
        serve_by(project, server.url)
        run = finished_run(project, **LONG | config)
    assert (run.state, run.summary["sampler"]) == ("done", sampler)
    assert bool(rollouts_on(server)) == (sampler != "the trainer")


@pytest.mark.parametrize(("count", "sampler"), [(4, "vLLM"), (60, "the trainer")])
def test_schemas_keep_a_run_in_the_trainer_or_are_counted(project, engine, api, count, sampler):
    label = {"verdict": "bad", "correction": '{"kind": "fruit"}', "source": "reviewer"}
    fields = {"labels": [label], "split": "train"}
    schema = {"type": "object", "properties": {"kind": {"enum": ["fruit"]}}, "required": ["kind"]}
    fields["request_settings"] = {"response_format": templates.json_format(schema)}
    store(project, *(trace(text, "?", **fields) for text, _ in tiny.questions(count, 100)))
    with replica(engine, slots=3) as server:
        serve_by(project, server.url)
        assert finished_run(project, **LONG).summary["sampler"] == sampler
    is_told = "4 tasks are bound" in str(api.get("/runs/1").json()["notices"])
    assert is_told == (sampler == "vLLM")


def test_a_prompt_that_the_server_could_not_take_is_left_out_and_counted(project, engine):
    label = {"verdict": "bad", "correction": "animal", "source": "reviewer"}
    store(project, trace("dog " * 150, "?", labels=[label], split="train"))
    with replica(engine, slots=3, context_length=100) as server:
        serve_by(project, server.url)
        run = finished_run(project, **LONG)
    assert (run.state, run.summary["too_long"]) == ("done", 1)


def test_a_killed_doctors_adapter_is_swept_after_a_day(settings):
    old, new = (settings.HOME / "adapters" / ".training" / f"doctor-{name}" for name in "ab")
    for folder in (old, new):
        folder.mkdir(parents=True)
    os.utime(old, (0, 0))
    sweep()
    assert (old.exists(), new.exists()) == (False, True)


def test_a_slot_is_free_unless_its_adapter_gets_requests(project, engine, adapters):
    assert tuple(OPEN) == OPEN_RELEASES
    with replica(engine, slots=2) as server:
        serve_by(project, server.url)
        for name in "abc":
            prepare_for_traffic(candidate(project, name, adapters["right"]))
        go_live(project, "a", Status.PROMOTED)
        go_live(project, "b", Status.PROMOTED)
        run = claimed_run(project)
        left_over = run.policy_folder.with_name("999") / "policy-1"
        left_over.parent.mkdir(parents=True)
        left_over.symlink_to(adapters["right"])
        loading = {"lora_name": left_over.name, "lora_path": str(left_over)}
        httpx.post(f"{server.url}/load_lora_adapter", json=loading).raise_for_status()
        assert find_servers(run).has_vllm

        go_live(project, "c")
        assert not find_servers(run).has_vllm
        server.slots = 3
        assert find_servers(run).has_vllm
        loading = {"lora_name": "someone-elses", "lora_path": str(adapters["lazy"])}
        httpx.post(f"{server.url}/load_lora_adapter", json=loading).raise_for_status()
        assert not find_servers(run).has_vllm


def test_two_runs_share_the_sequences_in_flight(project, engine, tiny_model):
    def sequences_of(run):
        [share] = find_servers(run).for_sampling().replicas
        return share.sequences

    with replica(engine, slots=3) as server:
        serve_by(project, server.url)
        other_project, *_ = start_project(
            name="other", actor="test", base_model=tiny_model, upstream=server.url
        )
        store_corrected(other_project, 30)
        first = claimed_run(other_project)
        second = claimed_run(project)

        first.update_if_held(summary={"rollouts": "trainer"})
        assert sequences_of(second) == 224

        first.update_if_held(summary={"rollouts": "server"})
        second.update_if_held(summary={"rollouts": "server"})
        assert (sequences_of(first), sequences_of(second)) == (112, 112)

        first.cancel()
        assert sequences_of(second) == 224


def resumed(run):
    resume_run(run=Run.objects.get(pk=run.pk))
    run_training(Run.claim(run.pk))
    return Run.objects.get(pk=run.pk)


def test_a_run_that_began_on_vllm_waits_for_it(project, engine):
    with replica(engine, slots=3) as server:
        serve_by(project, server.url)

        def die_in_the_second_step(route, body):
            if len(rollouts_on(server)) >= 5:
                server.dies_after = 0
            return body

        server.rewrite = die_in_the_second_step
        run = finished_run(project, **LONG)
        assert (run.status, run.step) == ("paused", 1)
        run = resumed(run)
        assert (run.status, run.error[:17]) == ("paused", "Sampling is down.")
        server.rewrite = server.dies_after = None
        run = resumed(run)
    assert (run.state, run.config["rollouts"]) == ("done", "server")


def test_a_run_that_began_in_the_trainer_stays_there(project, engine):
    with replica(engine, slots=3) as server:
        serve_by(project, server.url)
        run = claimed_run(project, **LONG)
        run.summary = {"rollouts": "trainer"}
        run_training(run)
    assert Run.objects.get().config["rollouts"] == "trainer"
    assert rollouts_on(server) == []


def test_with_no_server_a_run_warns_and_goes_on(project, api):
    serve_by(project, url := f"http://127.0.0.1:{free_port()}/v1")
    assert finished_run(project, **LONG).state == "done"
    [warning] = [text for text in api.get("/runs/1").json()["notices"] if url in text]
    assert "did not answer" in warning


def refuse_adapters(route, body):
    said = {"error": {"message": "LoRA rank 32 is greater than max_lora_rank 16."}}
    return JSONResponse(said, 500) if route == "/v1/load_lora_adapter" else body


def test_a_fault_stops_the_run_before_it_trains(project, engine):
    with replica(engine, slots=3, rewrite=refuse_adapters) as server:
        serve_by(project, server.url)
        with pytest.raises(UserError, match="Restart vLLM with --max-lora-rank 32"):
            finished_run(project, rank=32)
    assert not Run.objects.get().history.exists()


def test_a_fault_can_be_made_a_warning(project, engine, api):
    with replica(engine, slots=3, rewrite=refuse_adapters) as server:
        serve_by(project, server.url)
        assert finished_run(project, rank=32, strict_preflight=False).state == "done"
    assert "--max-lora-rank 32" in str(api.get("/runs/1").json()["notices"])


@pytest.mark.parametrize("rebuilds", [False, True])
def test_a_forecast_samples_where_its_run_would(project, engine, api, tiny_model, rebuilds):
    with replica(engine, slots=3) as server:
        asked = {"config": LONG}
        if rebuilds:
            asked |= {"base_model": tiny_model, "upstream": server.url}
        else:
            serve_by(project, server.url)
        run_forecast(Forecast.claim(api.post("/forecasts", asked).json()["id"]))
        assert server.models() == [tiny_model]
    forecast = Forecast.objects.get()
    assert (forecast.config["rollouts"], forecast.summary["sampler"]) == ("server", "vLLM")
    assert rollouts_on(server)
    assert project.endpoints.count() == 1


def test_new_runs_and_schedules_leave_the_sampler_and_the_budget_open(project, api):
    api.post("/schedule", api.get("/schedule").json()["timetable"] | {"cron": "0 2 * * *"}, "PUT")
    assert Schedule.objects.get().stored_timetable == {"cron": "0 2 * * *"}
    config = api.post("/runs", {}).json()["config"]
    assert (config["rollouts"], config["token_budget"]) == (None, None)


def test_a_run_that_an_earlier_release_queued_keeps_its_settings(project, engine):
    with replica(engine, slots=3) as server:
        serve_by(project, server.url)
        run = claimed_run(project, **LONG)
        run.config |= {"rollouts": "trainer", "token_budget": 1024, "max_prompt_tokens": 2048}
        for newer in ("strict_preflight", "four_bit", "thinking"):
            del run.config[newer]
        run_training(run)
    summary = Run.objects.get().summary
    assert (summary["sampler"], summary["token_budget"]) == ("the trainer", 1024)
