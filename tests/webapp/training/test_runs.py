from datetime import timedelta

import pytest
from django.utils import timezone

from learning.rewards.embedder import Embedder
from learning.rollout.sampler import TreeSampler
from learning.training import logprobs
from learning.training.config import TrainingConfig
from tests import tiny
from tests.webapp.helpers import store, store_corrected, trace
from webapp.deployments.actions import set_champion
from webapp.projects.jobs import MAX_ATTEMPTS
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Split
from webapp.training.actions import cancel_run, start_run
from webapp.training.material import material_for
from webapp.training.models import Run
from webapp.training.trainer import carry_out


def claimed_run(project, **config):
    config = TrainingConfig(**{"steps": 3, "warm_start_epochs": 1, "group_size": 16} | config)
    return Run.claim(start_run(project=project, config=config, actor="test").pk)


def finished_run(project, **config):
    run = claimed_run(project, **config)
    carry_out(run)
    return Run.objects.get(pk=run.pk)


def spy(monkeypatch, owner, name, record):
    original = getattr(owner, name)

    def spied(*arguments):
        record(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, spied)


def test_a_held_out_task_never_reaches_the_trainer(project, monkeypatch, engine):
    traces = store_corrected(project, 120)
    sampled, trained, embedded = set(), set(), set()
    spy(monkeypatch, TreeSampler, "start", lambda _, generation: sampled.add(generation.prompt))
    spy(
        monkeypatch, logprobs.PrefixTree, "add", lambda _, tokens, *node: trained.add(tuple(tokens))
    )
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


def test_a_run_publishes_adapters_with_their_lineage(project, api, signed_in):
    store_corrected(project, 60)
    first = finished_run(project, seed=7)
    adapter = first.candidate.adapter
    assert (first.state, first.candidate.name) == ("done", "run-1")
    assert (adapter.parent, adapter.rubric_version, adapter.seed) == (None, 1, 7)
    assert None not in adapter.config.values()
    assert adapter.path != first.warm_start.adapter.path

    set_champion(candidate=first.candidate, actor="test")
    second = finished_run(project)
    assert second.candidate.adapter.parent == adapter
    assert (second.warm_start, second.summary["supervised"]) == (None, 0)
    assert api.get("/runs/2").json()["parent"] == "run-1"
    curve = signed_in("viewer").get("/p/shop/runs/1/curve/").json()
    assert [series["name"] for series in curve["data"]] == [
        "Warm start loss",
        "Reward of sampled replies",
        "Validation reward",
    ]


def test_a_resumed_run_sees_the_tasks_that_it_began_with(project):
    store_corrected(project, 10)
    odd = {"role": "user", "content": "dog", "tool_call_id": None, "tool_calls": {}}
    store(
        project, {"messages": [odd, {"role": "assistant", "content": "animal"}], "split": "train"}
    )
    run = claimed_run(project)
    first = material_for(run)
    store_corrected(project, 20)
    assert material_for(run) == first


def test_a_cancelled_run_publishes_nothing(project):
    store_corrected(project, 20)
    run = claimed_run(project)
    cancel_run(run=run, actor="test")
    carry_out(run)
    assert (Run.objects.get().state, project.adapters.count()) == ("cancelled", 0)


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
