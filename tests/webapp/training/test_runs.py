import errno
import io
import shutil
import zipfile
from datetime import timedelta

import pytest
from django.utils import timezone
from peft import AutoPeftModelForCausalLM
from starlette.responses import Response

from learning.rewards.reward_model.embedder import Embedder
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.tree_sampler import TreeSampler
from tests import tiny
from tests.webapp.helpers import store, store_corrected, tasks_of, trace
from tests.webapp.training.running import claimed_run, finished_run, sweep
from webapp.core.jobs import MAX_ATTEMPTS
from webapp.deployments.actions import set_champion
from webapp.traces.models import Split
from webapp.training.actions import cancel_run
from webapp.training.datasets import frozen_datasets
from webapp.training.models import Forecast, Run
from webapp.training.trainer import run_forecast, run_training


def spy(monkeypatch, owner, name, record):
    original = getattr(owner, name)

    def spied(*arguments):
        record(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, spied)


def test_a_held_out_task_never_reaches_the_trainer(project, monkeypatch, engine):
    traces = store_corrected(project, 120)
    sampled = set()
    trained = set()
    embedded = set()
    spy(
        monkeypatch,
        TreeSampler,
        "add_branch",
        lambda _, branch: sampled.add(branch.generation.prompt),
    )
    spy(monkeypatch, PrefixTree, "add", lambda _, tokens, *node: trained.add(tuple(tokens)))
    spy(monkeypatch, Embedder, "__call__", lambda _, texts: embedded.update(texts))
    run = finished_run(project)

    def seen(split, where):
        texts = [stored.first_question for stored in traces if stored.split == split]
        assert len(texts) > 5
        prompts = [(text, engine.policy.chat.prompt(tiny.messages(text))) for text in texts]
        return {text in where or prompt in where for text, prompt in prompts}

    assert seen(Split.TRAIN, trained) == seen(Split.TRAIN, embedded) == {True}
    assert seen(Split.VALIDATION, sampled) == {True}
    assert seen(Split.HELD_OUT, sampled | trained | embedded) == {False}
    in_training = {task.id for task in tasks_of(project, Split.TRAIN, []).tasks}
    assert set(run.candidate.adapter.task_ids) == in_training


def test_a_run_publishes_adapters_with_their_lineage(project, api, signed_in, tmp_path):
    store_corrected(project, 60)
    first = finished_run(project, seed=7)
    adapter = first.candidate.adapter
    assert (first.state, first.candidate.name) == ("done", "run-1")
    assert (adapter.parent, adapter.rubric_version, adapter.seed) == (None, 1, 7)
    unset = {name for name, value in adapter.config.items() if value is None}
    assert unset == {"gradient_checkpointing", "thinking"}
    assert adapter.path != first.warm_start.adapter.path

    set_champion(candidate=first.candidate, actor="test")
    second = finished_run(project)
    assert second.candidate.adapter.parent == adapter
    assert (second.warm_start, second.summary["supervised"]) == (None, 0)
    assert api.get("/runs/2").json()["parent"] == "run-1"
    viewer = signed_in("viewer")
    plots = viewer.get("/p/shop/runs/plots/", {"run": [1, 2]}).json()["plots"]
    assert (len(plots), [line["name"] for line in plots[0]["data"]]) == (8, ["Run 1", "Run 2"])
    assert "<code>seed</code>" in viewer.get("/p/shop/runs/compare/", {"run": [1, 2]}).text
    [group, *_] = api.get("/runs/1/steps/2").json()["groups"]
    assert sum(rollout["count"] for rollout in group["rollouts"]) == 16
    assert group["question"] in viewer.get("/p/shop/runs/1/rollouts/?step=2").text
    assert ">run-1</a>" in viewer.get(f"/p/shop/adapters/{second.candidate.adapter_id}/").text

    zipfile.ZipFile(io.BytesIO(api.get("/candidates/run-1/adapter").getvalue())).extractall(
        tmp_path
    )
    assert (
        AutoPeftModelForCausalLM.from_pretrained(tmp_path / adapter.name).peft_config["default"].r
        == 8
    )
    assert api.get("/candidates/base/adapter").status_code == 404


def test_a_resumed_run_sees_the_tasks_that_it_began_with(project):
    store_corrected(project, 10)
    odd = {"role": "user", "content": "dog", "tool_call_id": None, "tool_calls": {}}
    store(
        project, {"messages": [odd, {"role": "assistant", "content": "animal"}], "split": "train"}
    )
    run = claimed_run(project)
    first = frozen_datasets(run)
    store_corrected(project, 20)
    assert frozen_datasets(run) == first


@pytest.mark.parametrize("has_gathered", [False, True])
def test_a_cancelled_run_publishes_nothing(project, settings, has_gathered):
    store_corrected(project, 20)
    run = claimed_run(project)
    if has_gathered:
        frozen_datasets(run)
    cancel_run(run=run, actor="test")
    run_training(run)
    assert (Run.objects.get().state, project.adapters.count()) == ("cancelled", 0)
    assert list(settings.HOME.glob("adapters/[!.]*")) == []
    assert run.folder.exists() == has_gathered


@pytest.mark.parametrize("config", [{"steps": -1}, {"stepz": 1}, {"rate": "fast"}])
def test_a_bad_config_is_refused_by_name(api, config):
    reply = api.post("/runs", {"config": config})
    assert reply.status_code == 422
    assert next(iter(config)) in reply.json()["error"]


def test_one_run_at_a_time_and_only_with_traces(project, api):
    assert "no training traces yet" in api.post("/runs", {}).json()["error"]
    store(project, *(trace(str(number)) for number in range(5)))
    assert [api.post("/runs", b"").status_code for _ in range(2)] == [200, 409]


def test_a_stranded_run_is_handed_on_and_finally_given_up(project):
    store_corrected(project, 5)
    run = claimed_run(project)
    assert Run.claim(run.pk) is None
    Run.resend_stranded()
    assert Run.objects.get().state == "running"
    for _ in range(MAX_ATTEMPTS):
        Run.objects.update(heartbeat_at=timezone.now() - timedelta(hours=1))
        Run.resend_stranded()
        Run.claim(run.pk)
        assert not run.update_if_held(step=9)
    assert Run.objects.get().state == "failed"


def test_a_judge_that_is_down_pauses_the_run_until_it_is_back(project, api, judge):
    store_corrected(project, 8)
    api.post("/rubrics", {"terms": [{"kind": "judge", "name": "right", "criterion": "Right?"}]})
    verdicts = judge.answer
    judge.answer = lambda data: Response(status_code=429, headers={"Retry-After": "99"})
    run = finished_run(project, steps=1, group_size=2, validation_tasks=0)
    shown = api.get("/runs/1").json()
    assert (shown["state"], shown["paused_for"], project.adapters.count()) == (
        "paused",
        "service",
        0,
    )
    assert "answered 429" in shown["error"]
    sweep()
    assert Run.claim(run.pk) is None

    judge.answer = verdicts
    Run.objects.update(resume_at=timezone.now())
    sweep()
    run_training(resumed := Run.claim(run.pk))
    assert (api.get("/runs/1").json()["state"], resumed.tries) == ("done", 1)


def test_a_full_disk_pauses_the_run_and_publishes_nothing(project, api, settings, monkeypatch):
    store_corrected(project, 8)
    copy = shutil.copytree

    def fill_up(source, target):
        copy(source, target)
        if source.name == "best":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copytree", fill_up)
    run = finished_run(project)
    assert (run.status, run.error) == ("paused", "The data folder's disk is full: free some space.")
    assert (project.adapters.count(), list(settings.HOME.glob("adapters/*"))) == (0, [])
    api.post("/runs/1/cancel")
    sweep()
    assert not run.folder.exists()


def test_a_forecast_says_what_a_run_would_take_and_what_is_wrong(project, api, signed_in):
    store_corrected(project, 12)
    store(project, trace("dog " * 100, split="train"))
    api.post(
        "/rubrics", {"terms": [{"kind": "check", "name": "any", "check": "max_words", "limit": 99}]}
    )
    admin = signed_in("admin")
    form = {"config-max_prompt_tokens": 50, "config-demote_cut_off": False, "config-kl_weight": 1}
    page = admin.post("/p/shop/runs/new/", form | {"keep": "good", "check": 1})
    run_forecast(Forecast.claim(pk := page.context["job"].pk))
    found = api.get(f"/forecasts/{pk}").json()
    assert found["summary"]["estimate"]["seconds"] > 0
    for warning in (
        "Few labels",
        "1 tasks are left out",
        "fails the probe",
        "only 0 of 8",
        "is off",
    ):
        assert warning in " ".join(found["notices"])
        assert warning in admin.get(f"/p/shop/runs/forecasts/{pk}/").text
    assert (project.runs.count(), project.adapters.count()) == (0, 0)


def test_a_rebuild_trains_a_new_base_on_every_label(project, api, tmp_path):
    store_corrected(project, 20)
    first = finished_run(project, steps=0)
    set_champion(candidate=first.candidate, actor="test")
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
    other = tiny.save_tiny_model(tmp_path / "other", "qwen2", rope_parameters=rope)
    second = finished_run(project, {"base_model": other}, steps=1, group_size=4)
    adapter = second.candidate.adapter
    assert (second.parent.name, adapter.base_model, adapter.parent) == ("base-2", other, None)
    assert project.candidates.trainable_bases().latest("pk") == second.parent
    assert adapter.sft_example_ids == first.candidate.adapter.sft_example_ids
    assert "slow plain backend" in " ".join(api.get("/runs/2").json()["notices"])
