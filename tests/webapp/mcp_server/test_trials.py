from tests.stand_in import stand_in
from tests.webapp.helpers import store, trace
from webapp.mcp_server import trials
from webapp.rubrics.models import Trial, current_rubric
from webapp.rubrics.trials import run

JUDGED = {"kind": "judge", "name": "Right", "criterion": "The reply is right."}
SHORT = {"kind": "check", "name": "Short", "check": "max_words", "limit": 3}


def store_labelled(project, count):
    records = []
    for n in range(count):
        reply, verdict = ("That is wrong.", "bad") if n % 2 else ("That is so.", "good")
        labels = [{"verdict": verdict, "source": "reviewer", "turn": 2}]
        records.append(trace(f"Question {n}?", reply, id=f"t{n}", split="train", labels=labels))
    store(project, *records)


def tried(agent, *terms):
    started = agent.call("try_rubric", terms=list(terms))
    Trial.perform(started["trial_id"])
    return agent.call("get_trial", trial_id=started["trial_id"])


def test_a_draft_is_measured_and_not_kept(agent, project, api, judge):
    api.post("/rubrics", {"terms": [SHORT]})
    store_labelled(project, 12)
    saved = current_rubric(project)

    assert agent.call("try_rubric", terms=[JUDGED], validate_only=True)["state"] == "valid"
    assert not project.trials.exists()
    findings = tried(agent, JUDGED, SHORT | {"role": "audit"})["findings"]

    aucs = {row["term"]: row["auc"] for row in findings["agreement"]}
    assert aucs == {None: 1, "Right": 1, "Short": 0.5}
    assert (findings["labels"], findings["changed_count"]) == (12, 6)
    assert findings["agreement"][2]["disagreements"][0]["label"] == "bad"
    assert current_rubric(project) == saved
    assert not project.calibrations.exists()


def test_a_faulty_draft_is_explained(agent, project):
    faults = {
        "criterion": [{"kind": "judge", "name": "A"}],
        "not a regular expression": [SHORT | {"check": "matches", "pattern": "("}],
        "at least one term with the role reward": [],
        "terms": "no list",
    }
    for cause, terms in faults.items():
        assert cause in agent.refusal("try_rubric", terms=terms)
    assert not project.trials.exists()


def test_trials_go_one_at_a_time_and_are_counted_by_the_day(agent, project, monkeypatch):
    monkeypatch.setattr(trials, "TRIALS_PER_DAY", 2)
    first = agent.call("try_rubric", terms=[SHORT])
    assert first["trials_left_today"] == 1
    assert agent.call("try_rubric", terms=[SHORT]) == first
    assert "has not ended" in agent.refusal("try_rubric", terms=[JUDGED])

    Trial.perform(first["trial_id"])
    failed = agent.call("get_trial", trial_id=first["trial_id"])
    assert "nothing to try it on" in failed["untrusted_error"]
    assert tried(agent, SHORT)["trials_left_today"] == 0
    project.trials.all().delete()
    assert "2 trials for today" in agent.refusal("try_rubric", terms=[SHORT])


def test_a_trial_stops_at_its_allowance_and_a_repeat_goes_on(
    agent, project, api, judge, monkeypatch
):
    api.post("/rubrics", {"terms": [SHORT]})
    store_labelled(project, 12)
    # The stand-in reports 100 tokens a call, and each of the four folds is one batch.
    for limit, value in (("AGENT_JUDGE_CALLS", 1), ("AGENT_JUDGE_TOKENS", 100)):
        with monkeypatch.context() as patch:
            patch.setattr(run, limit, value)
            stopped = tried(agent, JUDGED)
        assert (stopped["state"], stopped["findings"]) == ("failed", None)
        assert "needs more of the judge" in stopped["untrusted_error"]
        assert 0 < len(judge.requests) < 12

    assert tried(agent, JUDGED)["state"] == "done"
    assert len(judge.requests) == 12


def test_a_webhooks_address_is_neither_shown_nor_chosen(agent, project, api):
    store_labelled(project, 2)
    with stand_in(lambda data: {"score": 1}) as verifier:
        term = {"kind": "webhook", "name": "Verifier", "url": f"{verifier.url}/s3cret"}
        api.post("/rubrics", {"terms": [term]})
        [shown] = agent.call("get_rubric")["terms"]
        assert tried(agent, shown["untrusted_term"] | {"weight": 2})["state"] == "done"
        assert verifier.requests

        for changed in ({"url": f"{verifier.url}/other"}, {"name": "Another"}):
            draft = [shown["untrusted_term"] | changed]
            assert "Only a person" in agent.refusal("try_rubric", terms=draft)
    assert "s3cret" not in "".join(agent.seen)
