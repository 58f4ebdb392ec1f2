"""Episodes in each stage of the product, on a real tiny model."""

import pytest
from starlette.responses import PlainTextResponse

from learning.rewards.presets import preset_terms
from learning.rewards.terms import LearnedTerm, Rubric
from learning.types.tool_calls import ToolCall
from tests import tiny, tiny_agent
from tests.stand_in import stand_in
from tests.tiny_agent import DROP, calling, trace
from tests.webapp.helpers import candidate, set_rule, store
from tests.webapp.training.running import finished_run
from webapp.playground.models import FidelityCheck, PlaygroundEpisode
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob
from webapp.rubrics.actions import start_inspection
from webapp.rubrics.grading import build_grader
from webapp.rubrics.models import Probe, SuiteCheck
from webapp.training.notices import notices

GOOD = [{"verdict": "good", "source": "reviewer", "at_random": True}]


@pytest.fixture
def traffic(project, api):
    store(
        project,
        *(trace(n, labels=GOOD, split="train" if n < 64 else "held-out") for n in range(94)),
    )
    api.post("/rubrics", tiny.EXACT.model_dump())
    api.post("/environment", {"max_turns": 3}, "PUT")
    api.post("/environment/tools", {"name": "look", "read_only": True}, "PUT")


def gated(challenger):
    release = open_release(challenger=challenger, actor="test")
    OfflineJob.perform(release.offline_job.pk)
    release.refresh_from_db()
    return release


def test_an_agent_learns_from_labels_and_passes_the_gate_on_episodes(project, traffic, signed_in):
    set_rule(project)
    run = finished_run(project, warm_start_epochs=5, warm_start_rate=3e-3, tasks_per_step=4)
    assert (run.summary["episodes"], run.summary["supervised"]) == (64, 128)
    assert run.history.get(stage="grpo", step=1).figures["tools"]["look"] > 0.5
    release = gated(run.candidate)
    assert (release.status, release.offline["episodes"]["turns"][1]) == ("live", 2), release.reason
    assert release.offline["measures"][0]["challenger"] > 0.9
    viewer = signed_in("viewer")
    assert "assistant calls look" in viewer.get("/p/shop/runs/1/rollouts/?step=1").text
    assert "30 were played as episodes" in viewer.get("/p/shop/releases/1/").text


def test_the_gates_learned_term_is_fitted_on_episodes(project, traffic):
    rubric = Rubric(terms=[LearnedTerm(name="Liked")])
    assert build_grader(project, rubric).reward_model is not None


def test_best_of_n_counts_the_labels_of_episodes(traffic, api):
    api.post("/rubrics", {"terms": [{"kind": "learned", "name": "Liked"}]})
    assert api.post("/variants", {"selection": {"method": "best"}}).json()["name"] == "best-1"


def test_the_gate_reads_no_gain_where_replay_drops_many(project, traffic, guessing_agent):
    set_rule(project)
    # With nothing to borrow, the challenger's look at box 1 has no answer in these.
    project.traces.filter(split="train").update(incomplete=True)
    other = calling(ToolCall("look", {"box": 2}), "dog")
    for row in project.traces.filter(split="held-out")[:8]:
        project.traces.filter(pk=row.pk).update(
            messages=[*row.messages[:2], *other, row.messages[-1]]
        )
    release = gated(candidate(project, "guess", guessing_agent))
    assert (release.status, release.offline["episodes"]["dropped"]) == ("inconclusive", 8)
    assert "no gain can" in release.reason


def test_training_the_gate_and_the_playground_call_no_unmarked_tool(
    project, traffic, api, guessing_agent
):
    guess = candidate(project, "guess", guessing_agent)

    def episode():
        PlaygroundEpisode.perform(
            pk := api.post("/environment/episodes", {"candidate": "guess"}).json()["id"]
        )
        return api.get(f"/environment/episodes/{pk}").json()["findings"]

    with stand_in(lambda data: PlainTextResponse("horse")) as endpoint:
        tool = {"name": "look", "mode": "live", "url": endpoint.url}
        api.post("/environment/tools", tool, "PUT")
        assert "No admin has marked look safe" in episode()["failure"]
        assert "No admin has marked look safe" in gated(guess).reason
        with pytest.raises(Exception, match="No admin has marked look safe"):
            finished_run(project, warm_start_epochs=4, warm_start_rate=3e-3)
        assert endpoint.requests == []
        api.post("/environment/tools", tool | {"safe": True}, "PUT")
        result = episode()["messages"][1]
    assert (result["content"], result["source"], len(endpoint.requests)) == ("horse", "live", 1)


def test_a_key_is_kept_only_for_its_address_and_bad_settings_are_refused(project, api):
    def put(**fields):
        return api.post("/environment/tools", {"name": "look"} | fields, "PUT")

    put(url="http://127.0.0.1:1/a", api_key="sk-tool")
    put(url="http://127.0.0.1:1/a")
    assert project.tools.get().encrypted_key
    assert "sk-tool" not in api.get("/environment").text + str([*project.audit_log.values()])
    put(url="http://127.0.0.1:1/b")
    assert not project.tools.get().encrypted_key
    assert "needs its address" in put(mode="live").json()["error"]
    assert "no conversation with tools" in api.post("/environment/episodes", {}).json()["error"]


def test_the_survey_compares_with_held_out_results_and_users(project, api, judge, signed_in):
    later = [{"role": "user", "content": "ta, bye"}, {"role": "assistant", "content": "Bye."}]
    held = [trace(n, split="held-out") for n in range(1, 5)]
    store(
        project,
        trace(0, split="train"),
        *(record | {"messages": record["messages"] + later} for record in held),
    )
    project.tools.create(name="look", read_only=True)
    judge.answer = lambda data: "Thank you very much!" if "real_messages" in data else "dog"
    FidelityCheck.perform(pk := api.post("/environment/surveys", {"simulate": True}).json()["id"])
    found = api.get(f"/environment/surveys/{pk}").json()["findings"]
    real = [tiny_agent.content(n) for n in range(1, 5)]
    assert found["replay"]["look"] == {
        "calls": 4,
        "answered": 4,
        "right": real.count(tiny_agent.content(0)),
    }
    assert found["tools"]["look"]["overlap"] == real.count("dog") / 4
    assert [style["words"] for style in found["users"]["styles"].values()] == [2, 4]
    assert "ta, bye" not in str([request.data for request in judge.requests])
    page = signed_in("viewer").get("/p/shop/environment/").text
    assert all(text in page for text in ("4 of 4", "ta, bye", "Thank you very much!"))


def test_the_probe_finds_that_giving_up_pays_under_the_ready_made_terms_alone(project, traffic):
    def holes(*terms):
        job = start_inspection(Probe, project=project, rubric=Rubric(terms=terms), actor="test")
        Probe.perform(job.pk)
        job.refresh_from_db()
        return {finding["cheat"] for finding in job.findings["labelled"] if finding["hole"]}

    store(
        project, trace(99, split="train", messages=[*tiny.messages("drop"), *calling(DROP, "ok")])
    )
    acted = {"Doing nothing", "Handing over at once", "Granting everything"}
    terms = preset_terms([])
    few_turns = terms["Needless turns"].model_copy(update={"role": "reward"})
    assert acted <= holes(few_turns)
    assert acted & holes(few_turns, terms["Guessing"]) == {"Doing nothing"}
    assert acted & holes(*tiny.EXACT.terms, terms["Guessing"], terms["Needless turns"]) == set()


def test_an_agent_that_stops_calling_its_tool_is_stopped_and_joins_the_suite(project, traffic, api):
    lazy = {"name": "Quick", "kind": "check", "check": "few_turns", "limit": 1}
    api.post("/rubrics", {"terms": [lazy]})
    config = {"warm_start_epochs": 4, "warm_start_rate": 3e-3, "rate": 5e-3, "group_size": 64}
    run = finished_run(project, steps=20, tasks_per_step=8, unwatched=["collapse"], **config)
    assert (run.alarm["symptom"], run.alarm["term"]) == ("tools", "look")
    assert "hack watch lets" in notices(run)[-1]
    assert api.post("/runs/1/confirm-hack", {"honest": {"0": ""}}).status_code == 200
    api.post("/rubrics", tiny.EXACT.model_dump())
    before, after = project.suitechecks.order_by("pk")
    for check, passes in ((before, False), (after, True)):
        SuiteCheck.perform(check.pk)
        check.refresh_from_db()
        assert check.findings["cases"][0]["honest"]["reward"] == passes
