import json

import pytest
from starlette.responses import Response

from tests import tiny
from tests.webapp.helpers import go_live
from tests.webapp.training.running import claimed_run
from webapp.deployments.actions import set_champion
from webapp.deployments.models import trainable_of
from webapp.deployments.reconciler import reconcile
from webapp.privacy.models import Erasure
from webapp.prompts.models import Optimisation, PromptTrial
from webapp.releases.actions import open_release, roll_back
from webapp.releases.audit_terms import independent_audit_terms
from webapp.releases.status import Status
from webapp.releases.wanted import wanted_candidates
from webapp.training.datasets import gather_datasets

AUDIT = {"kind": "check", "name": "Kept out", "role": "audit", "check": "max_words", "limit": 1}


def optimised(api, budget=120):
    Optimisation.perform(
        pk := api.post("/optimisations", {"candidate": "paid", "budget": budget}).json()["id"]
    )
    return api.get(f"/optimisations/{pk}").json()


def test_the_optimiser_finds_a_prompt_in_its_budget_and_sees_no_held_out_task(
    labelled, api, provider, judge
):
    api.post("/rubrics", {"terms": [*tiny.EXACT.model_dump()["terms"], AUDIT]})
    judge.answer = lambda data: "```\nthink, and name the kind\n```"
    job = optimised(api)
    sent = [request.body.decode() for request in judge.requests]
    assert (job["result"], job["findings"]["before"], job["findings"]["after"]) == (
        "prompt-1",
        0,
        1,
    )
    assert len(provider.requests) == job["spent"] <= 120
    assert all(text in sent[0] for text in ("A note from train.", "right: 0.00 of 1", tiny.PROMPT))
    assert not any(text in str(sent) for text in ("held-out", "validation", "Kept out"))
    assert "held-out" not in json.dumps(provider.requests)
    found = labelled.candidates.get(name="prompt-1")
    assert found.system_prompt == "think, and name the kind"
    labelled.traces.filter(split="train").update(user_id="ada")
    Erasure.perform(erasure := api.post("/erasures", {"user_id": "ada"}).json()["id"])
    assert api.get(f"/erasures/{erasure}").json()["adapters"] == ["prompt-1"]

    # What it was tuned for can no longer be its independent judge.
    tuned = {"kind": "check", "name": "Was a reward", "check": "no_repetition"}
    labelled.rubric_versions.filter(number=found.optimised_for[0]).update(terms=[tuned])
    api.post(
        "/rubrics", {"terms": [*tiny.EXACT.model_dump()["terms"], AUDIT, tuned | {"role": "audit"}]}
    )
    assert [
        term.name for term in independent_audit_terms(open_release(challenger=found, actor="test"))
    ] == ["Kept out"]


@pytest.mark.parametrize(
    ("reply", "state", "error"),
    [("```\nno better\n```", "done", ""), (Response(status_code=401), "failed", "could not write")],
)
def test_with_no_better_prompt_there_is_no_candidate(
    labelled, api, provider, judge, reply, state, error
):
    judge.answer = lambda data: reply
    job = optimised(api, 60)
    assert (job["state"], job["result"], error in job["error"]) == (state, None, True)


def test_a_prompt_is_tried_on_flagged_training_tasks(labelled, api, provider):
    asked = {"candidate": "paid", "system_prompt": "think"}
    PromptTrial.perform(pk := api.post("/prompt-trials", asked).json()["id"])
    found = api.get(f"/prompt-trials/{pk}").json()["findings"]
    assert (found["rewards"], found["scored"]) == ([0, 1], 20)
    assert {case["question"].split()[-1] for case in found["cases"]} == {"train"}
    assert labelled.candidates.get(name="paid").system_prompt == ""


def test_training_uses_a_promoted_prompt_and_its_rollback_spares_the_adapter(labelled, api):
    asked = {"system_prompt": "please name the kind"}
    assert api.post("/variants", asked).json() == api.post("/variants", asked).json()
    assert "as it stands" in api.post("/variants", {}).json()["error"]
    release = go_live(labelled, "prompt-1", Status.PROMOTED)
    run = claimed_run(labelled)
    assert {
        task.prompt.conversation.system_prompts[0] for task in gather_datasets(run).train.tasks
    } == {asked["system_prompt"]}
    roll_back(release=release, actor="test")
    lazy, variant = (labelled.candidates.get(name=name) for name in ("lazy", "prompt-1"))
    assert (lazy.tainted_by, variant.tainted_by) == (None, variant)
    assert api.post("/variants", asked).json()["tainted_by"] == "prompt-1"
    voter = {"candidate": "prompt-1", "selection": {"method": "majority"}}
    assert api.post("/variants", voter).json()["tainted_by"] == "prompt-1"
    reconcile(lazy.endpoint.replicas.get(), wanted_candidates(labelled.pk))
    assert lazy.adapter.placements.get().retired_at is None


def test_a_prompt_cannot_go_round_the_gate(project, api):
    api.post("/variants", {"system_prompt": "new"})
    assert api.post("/champion", {"candidate": "prompt-1"}, "PUT").status_code == 409
    moved = api.post("/variants", {"candidate": "prompt-1", "base_model": "other/model"}).json()
    assert (moved["system_prompt"], moved["model"]) == ("new", "other/model")
    assert api.post("/champion", {"candidate": moved["name"]}, "PUT").status_code == 409


def test_a_model_that_is_only_compared_neither_trains_nor_judges(project, api, provider):
    set_champion(candidate=project.candidates.get(name="paid"), actor="test")
    own = trainable_of(project)
    api.post("/variants", {"base_model": "other/model"})
    assert trainable_of(project) == own


def test_a_late_failure_keeps_the_best_prompt_so_far(labelled, api, provider, judge):
    provider.most = 50
    judge.answer = lambda data: "```\nthink\n```"
    job = optimised(api, 600)
    assert (job["result"], "paid failed" in job["findings"]["stopped_by"]) == ("prompt-1", True)
