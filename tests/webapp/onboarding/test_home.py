import re

import pytest

from learning.rewards.terms import JudgeTerm, Rubric
from tests.webapp.helpers import store, trace
from tests.webapp.pages import text_of_page
from webapp.onboarding import progress
from webapp.onboarding.next_step import next_step
from webapp.onboarding.progress import progress_of
from webapp.onboarding.stages import stages_of
from webapp.releases.actions import open_release
from webapp.rubrics.actions import save_rubric
from webapp.rubrics.models import current_rubric

HOME = "/p/shop/overview/"


def label(project, count, split, **fields):
    labels = [{"verdict": "good", "source": "reviewer"} | fields]
    first = project.traces.count()
    store(project, *(trace(f"Q{first + n}", split=split, labels=labels) for n in range(count)))


def title(project):
    return next_step(progress_of(project)).title


def add_run(project, **fields):
    return project.runs.create(
        number=project.runs.count() + 1,
        parent=project.candidates.get(name="base"),
        rubric_version=current_rubric(project),
        sources=["reviewer"],
        config={},
        last_label=project.labels.last().pk,
        **fields,
    )


def add_candidate(project):
    base = project.candidates.get(name="base")
    return project.candidates.create(name="run-1", endpoint=base.endpoint, model=base.model)


@pytest.fixture
def labelled(project):
    label(project, 30, "train")
    label(project, 20, "held-out")
    return project


def test_a_new_project_is_led_from_an_empty_page_to_its_first_release(project, signed_in):
    admin = signed_in("admin")

    def follow_next_step():
        page = text_of_page(admin.get(HOME))
        [heading] = re.findall(r'<h2 id="next-step">(.*?)</h2>', page)
        [url] = re.findall(r'class="button primary" href="(.*?)"', page)
        [stage] = re.findall(r'aria-current="step"> <a .*?>(\w+)', page)
        assert admin.get(url, follow=True).status_code == 200
        return stage, url.removeprefix("/p/shop/"), heading

    assert follow_next_step()[:2] == ("Traffic", "connect/")
    store(project, trace())
    assert follow_next_step()[:2] == ("Labels", "review/start/")
    label(project, 30, "train")
    label(project, 19, "held-out")
    assert "in 1 more held-out conversation," in admin.get(HOME).text
    label(project, 1, "held-out", verdict="bad", correction="Tomorrow.")
    assert follow_next_step() == ("Run", "runs/new/", "Train your first model")

    add_run(project)
    assert follow_next_step() == ("Run", "runs/1/", "Follow run 1")
    candidate = add_candidate(project)
    project.runs.update(state="done", candidate=candidate, for_gate=False)
    assert title(project) == "Send run-1 to the gate"
    open_release(challenger=candidate, actor="test")
    assert follow_next_step() == ("Release", "releases/1/", "Follow release 1")
    project.releases.update(status="passed")
    assert title(project) == "Approve release 1"
    project.releases.update(status="promoted")
    assert follow_next_step()[:2] == ("Traffic", "rules/new/")

    project.rules.create(name="quality", rubric_version=current_rubric(project))
    assert title(project) == "Review more conversations"
    label(project, 30, "train")
    assert title(project) == "Train on the new labels"
    assert [(stage.count, stage.state) for stage in stages_of(progress_of(project))] == [
        ("81", "Arriving"),
        ("80", "Enough to train"),
        ("4", "Ready"),
        ("1", "Done"),
        ("1", "Promoted"),
    ]


def test_labels_that_would_not_train_are_shown_apart_and_lead_to_no_run(project, monkeypatch):
    monkeypatch.setattr(progress, "_MAX_COUNTED_LABELS", 35)
    label(project, 40, "train", source="judge")
    label(project, 20, "held-out", source="user")
    label(project, 2, "train")
    assert next_step(progress_of(project)).why.startswith("A run needs 28 more labels")
    stage = stages_of(progress_of(project))[1]
    assert (stage.count, stage.unit) == ("2", "from reviewers")
    assert stage.detail == "20 from end users, 35+ from judges"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"state": "failed", "error": "Out of memory."}, "Find out why run 1 failed"),
        ({"paused": "hack"}, "Check whether run 1 is fooling the rubric"),
        ({"state": "cancelled"}, "Train your first model"),
    ],
)
def test_a_run_in_trouble_is_the_next_step(labelled, fields, expected):
    add_run(labelled, **fields)
    assert title(labelled) == expected


def test_a_release_that_did_not_ship_says_why(labelled):
    run = add_run(labelled, state="done", candidate=add_candidate(labelled), for_gate=False)
    open_release(challenger=run.candidate, actor="test")
    labelled.releases.update(status="failed")
    assert title(labelled) == "Find out why release 1 failed"
    labelled.releases.update(status="inconclusive", reason="Too close to call.")
    assert "Release 1 did not ship. Too close to call." in next_step(progress_of(labelled)).why


def test_a_removed_candidate_is_not_suggested_for_the_gate(labelled, api):
    add_run(labelled, state="done", candidate=add_candidate(labelled), for_gate=False)
    assert api.post("/candidates/run-1", {}, "DELETE").status_code == 200
    assert title(labelled) == "Review more conversations"


def test_a_judge_is_measured_before_the_first_run_with_it(labelled):
    rubric = Rubric(terms=[JudgeTerm(name="Right", criterion="Is it?")])
    save_rubric(project=labelled, rubric=rubric, actor="test")
    assert title(labelled) == "Measure the judge"
    labelled.trials.create(terms=rubric.terms_as_json(), state="done")
    assert title(labelled) == "Train your first model"


def test_nobody_is_offered_a_step_above_their_role(labelled, signed_in):
    page = signed_in("reviewer").get(HOME).text
    assert "This is for admins." in page
    assert "runs/new/" not in page
    assert page.count("Start reviewing") == 1
