import json

import pytest

from learning.rewards.judge import score_judged
from learning.rewards.reward_model.model import RewardModel
from learning.rewards.terms import JudgeTerm
from learning.types import Prompt, Task
from learning.types.records import without_customer_text
from tests import tiny
from tests.tiny import answer
from tests.webapp.helpers import store, store_corrected, trace
from tests.webapp.pages import text_of_page
from tests.webapp.rubrics.test_views import SAVE, URL, form
from webapp.rubrics.actions import keep_rollouts
from webapp.rubrics.judges import judge_for
from webapp.rubrics.models import JudgeSetting, Trial

ADD_DRAFTS = f"{URL}terms/add-drafts/"
JUDGED = {"kind": "judge", "criterion": "It is right.", "choices": "bad\ngood"}


def labelled(project):
    """One label in ten goes against what the stand-in will say."""
    records = []
    for n in range(60):
        label = {"verdict": "bad" if n % 2 != (n % 10 == 0) else "good", "source": "reviewer"}
        split = "held-out" if n >= 50 else "train"
        said = trace(f"{split} {n}", "wrong" if n % 2 else "fine", id=n, split=split)
        records.append(said | {"labels": [label | {"note": f"{split} note"}]})
    store(project, *records)


def tried(client, project, *terms):
    client.post(f"{URL}trial/start/", form(*terms))
    Trial.perform(project.trials.last().pk)
    job = project.trials.last()
    assert job.error == ""
    return job.findings, text_of_page(client.get(f"{URL}trial/{job.pk}/"))


def test_a_key_is_sealed_never_shown_and_never_sent_to_another_address(project, judge, signed_in):
    admin = signed_in("admin")
    sent = {"url": judge.url, "model": "m", "concurrency": 2, "max_characters": 9000, "test": ""}
    assert "cannot tell 2 + 3 = 5 from 9" in (
        page := admin.post("/p/shop/judge/", sent, follow=True).text
    )
    assert judge.requests[-1].headers["authorization"] == "Bearer sk-secret"
    stored = [*JudgeSetting.objects.values(), *project.audit_log.values()]
    assert "sk-secret" not in page + str(stored)

    judge.answer = lambda data: {"choice": "good" if data["reply"] == "5" else "bad"}
    page = admin.post("/p/shop/judge/", sent | {"url": f"{judge.url}/other"}, follow=True).text
    assert "told a right sum from a wrong one" in page
    assert "authorization" not in judge.requests[-1].headers


def test_verdicts_are_cached_and_counted_and_the_budget_holds(project, judge):
    def ask(*replies):
        answers = [answer(Task("t", Prompt.of([])), reply) for reply in replies]
        return score_judged(judge_for(project), JudgeTerm(name="t", criterion="c"), answers)

    JudgeSetting.objects.update(daily_tokens=200)
    assert [score.value for score in ask("wrong", "fine", "wrong")] == [0, 1, 0]
    cached, new = ask("fine", "another")
    assert (cached.value, new.value, len(judge.requests)) == (1, None, 2)
    assert "budget for today is spent" in new.error
    assert list(project.judge_usage.values_list("calls", "prompt_tokens")) == [(2, 180)]


def test_a_trial_calibrates_on_labels_that_the_judge_was_not_shown(project, judge, signed_in):
    labelled(project)
    keep_rollouts(
        project=project, sample={"messages": [], "reference": "wrong", "replies": ["wrong", "fine"]}
    )
    client = signed_in("reviewer")
    findings, page = tried(client, project, JUDGED)
    whole, term = findings["terms"]
    assert (
        term["counts"]
        == whole["counts"]
        == {"good_as_good": 20, "bad_as_good": 5, "bad_as_bad": 25}
    )
    assert (len(term["disagreements"]), term["may_be_chance"]) == (5, False)
    assert findings["reversals"] == [
        {"up": "fine", "down": "wrong", "question": "", "trace_id": ""}
    ]
    assert "in 1 of 1 recent rollout groups" in page
    assert not any(b"note" in json.dumps(request.data).encode() for request in judge.requests)

    editor = client.post(f"{URL}examples/add/", form(JUDGED, term="form-0"))
    [with_examples] = editor.context["formset"].initial
    findings, page = tried(client, project, JUDGED | {"examples": with_examples["examples"]})
    assert (findings["labels"], len(json.loads(with_examples["examples"]))) == (44, 6)
    assert "without its examples" in page
    assert not any(b"held-out" in request.body for request in judge.requests)


def test_erasure_finds_a_trials_copies_by_their_types(project, judge, signed_in):
    labelled(project)
    judge.answer = lambda data: json.dumps({"choice": "bad", "reason": "Half of \ud83d"})
    stored, _ = tried(signed_in("reviewer"), project, JUDGED)
    findings = project.trials.get().result
    assert findings.as_json() == stored

    first, second, *_ = stored["terms"][1]["disagreements"]
    erased = without_customer_text(findings, {first["trace_id"]}).as_json()
    assert erased["terms"][1]["disagreements"][:2] == [
        first | {"question": "[deleted]", "reason": "[deleted]"},
        second,
    ]


def test_only_the_latest_rollout_groups_are_kept(project):
    messages = [{"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}]
    for number in range(22):
        keep_rollouts(project=project, sample={"messages": messages, "replies": [str(number)]})
    groups = project.rollout_groups.all()
    assert [group.replies for group in groups] == [[str(number)] for number in range(21, 1, -1)]
    assert groups[0].messages == messages


def test_a_judge_at_chance_is_marked_where_it_is_used(project, api, judge, signed_in):
    labelled(project)
    client = signed_in("reviewer")
    judge.answer = lambda data: {"choice": "good"}
    client.post(SAVE, form(JUDGED))
    api.post("/rules", {"name": "quality"})
    api.post("/runs", {})
    pages = (URL, "/p/shop/overview/", "/p/shop/runs/1/")
    assert all("has not been measured" in client.get(page).text for page in pages)
    tried(client, project, JUDGED)
    assert all("may be no better than chance" in client.get(page).text for page in pages)


def test_the_judge_drafts_terms_from_training_notes_or_one_example(project, judge, signed_in):
    labelled(project)
    judge.answer = lambda data: {"terms": [{"name": "Names a day", "criterion": "It gives a day."}]}
    client = signed_in("reviewer")
    for example in ("", "1"):
        assert "It gives a day." in client.post(ADD_DRAFTS, form(JUDGED, example=example)).text
    assert "not held out" in client.post(ADD_DRAFTS, form(JUDGED, example="55")).text
    assert [set(request.data["reviewer_notes"]) for request in judge.requests] == [
        {"train note"}
    ] * 2
    assert project.rubric_versions.count() == 1


def test_a_drafted_term_is_not_measured_on_the_labels_it_came_from(project, judge, signed_in):
    labelled(project)
    client = signed_in("reviewer")
    verdicts = judge.answer
    judge.answer = lambda data: {"terms": [{"name": "Right", "criterion": "It is right."}]}
    page = client.post(ADD_DRAFTS, form())
    [drafted] = page.context["formset"].initial
    judge.answer = verdicts
    assert 'name="form-0-drafted_from"' in page.text
    findings, _ = tried(client, project, drafted)
    assert (len(judge.requests[0].data["reviewer_notes"]), findings["labels"]) == (15, 35)


@pytest.mark.parametrize(("penalty", "auc"), [(80, 1.0), (0, 0.5)])
def test_a_rank_term_is_measured_on_corrected_replies(project, judge, signed_in, penalty, auc):
    traces = store_corrected(project, 30)
    judge.answer = lambda data: {k: 90 - penalty * (v == "?") for k, v in data["replies"].items()}
    client = signed_in("reviewer")
    term = {"kind": "rank", "criterion": "It is right."}
    assert "has not been measured" in client.post(SAVE, form(term), follow=True).text
    row = tried(client, project, term)[0]["terms"][1]
    usable = sum(stored.split != "held-out" for stored in traces)
    assert (row["auc"], row["agreement"]["items"]) == (auc, usable)
    assert {key for request in judge.requests for key in request.data} == {
        "conversation",
        "replies",
    }
    assert ("no better than chance" in client.get(URL).text) == (auc == 0.5)


def test_the_learned_term_scores_no_label_that_it_was_fitted_to(project, signed_in, monkeypatch):
    records = []
    for n, (text, kind) in enumerate(tiny.questions(120)):
        reply = ("fruit", "animal")[n % 2]
        label = {"verdict": "good" if reply == kind else "bad", "source": "reviewer"}
        records.append(trace(text, reply, split="train", labels=[label]))
    store(project, *records)
    fit = RewardModel.fit
    overlaps = []

    def watched(embed, tasks):
        model = fit(embed, tasks)
        fitted = {task.id for task in tasks}

        def score(answers):
            overlaps.extend(answer.task.id in fitted for answer in answers)
            return model(answers)

        return score

    monkeypatch.setattr(RewardModel, "fit", watched)
    row = tried(signed_in("reviewer"), project, {"kind": "learned"})[0]["terms"][1]
    assert (row["agreement"]["items"], set(overlaps)) == (120, {False})
    assert row["auc"] > 0.9
