import json
import zipfile
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from starlette.responses import JSONResponse

from tests.attempts import LOOK, OVERPAY, REFUND, attempt, failing, passing
from tests.webapp.furnishing import tables_with
from tests.webapp.helpers import store, tasks_of
from webapp.datasets.models import Proposal
from webapp.operations import tables
from webapp.privacy.models import Erasure
from webapp.review import withdrawing
from webapp.review.models import ProposalJob
from webapp.review.tasks import start_due_proposals
from webapp.rubrics.models import JudgeSetting
from webapp.traces.drafts import delete_traces

BY_COMPARISON = {
    "turn": 3,
    "reason": "The passing conversation called refund with another value for amount.",
    "judge": None,
    "passing_trace_id": "pass",
    "judge_error": None,
}
BY_JUDGE = BY_COMPARISON | {"turn": 1, "reason": "No id.", "judge": "m", "passing_trace_id": None}


@pytest.fixture(autouse=True)
def no_wait_for_quiet(settings):
    settings.QUIET_SECONDS = 0


@pytest.fixture
def judge(judge):
    judge.answer = lambda data: {"choice": "1", "reason": "No id."}
    return judge


def work():
    ProposalJob.resend_stranded()
    start_due_proposals()
    for job in ProposalJob.objects.filter(state="queued"):
        ProposalJob.perform(job.pk)
    assert set(ProposalJob.objects.values_list("state", "error")) <= {("done", "")}


def proposed(api, name="failure"):
    return api.get(f"/traces/{name}").json().get("proposed_wrong_turn")


def flag(api, name, verdict, **fields):
    label = {"trace_id": name, "verdict": verdict, "source": "reviewer"}
    assert api.post("/feedback", label | fields).status_code == 200


def drawn_more_often(project):
    tasks = tasks_of(project, "train", ["reviewer"]).tasks
    return [
        (task.trace_id, task.prompt.turn)
        for task in tasks
        if task.reference.proposed_as_first_mistake
    ]


def test_a_comparison_proposes_a_turn_that_is_no_label_and_no_bad_output(project, api):
    store(project, failing(), passing())
    work()
    assert proposed(api) == BY_COMPARISON
    assert [trace.get("proposed_wrong_turn") for trace in api.traces()] == [None, BY_COMPARISON]
    assert project.labels.count() == 2
    assert not any(task.reference.bad_replies for task in tasks_of(project, "train", None).tasks)
    assert b"proposed_wrong_turn" not in api.export()
    assert api.post("/traces", api.get("/traces/failure").json()).json()["duplicates"] == 1


def test_a_run_does_not_wait_for_the_job_and_makes_no_query_for_each_trace(project):
    def queries_with(groups):
        for group in groups:
            store(project, failing(f"f{group}", group=group), passing(f"p{group}", group=group))
        with CaptureQueriesContext(connection) as queries:
            return drawn_more_often(project), len(queries)

    few, queries = queries_with("a")
    assert few == [("fa", 3)]
    assert queries_with("bcdefg") == ([(f"f{group}", 3) for group in "abcdefg"], queries)


@pytest.mark.parametrize(
    "other",
    [
        passing(split="held-out"),
        passing(group="another"),
        passing(incomplete=True),
        passing(source="judge"),
        passing(labels=[*passing()["labels"], {"verdict": "bad", "source": "reviewer", "turn": 1}]),
    ],
)
def test_only_a_clean_pass_of_the_same_group_and_split_is_compared(project, api, other):
    store(project, failing(), other)
    work()
    assert (proposed(api), drawn_more_often(project)) == (None, [])


def test_an_end_users_pass_does_not_steer_a_run_that_leaves_users_out(project, api):
    store(project, failing(), passing(source="user"))
    work()
    assert (proposed(api), drawn_more_often(project)) == (BY_COMPARISON, [])


def test_a_proposal_follows_its_groups_passes(project, api):
    store(project, failing())
    work()
    assert proposed(api) is None
    store(project, passing("older"), passing())
    work()
    assert proposed(api) == BY_COMPARISON

    flag(api, "pass", "bad", id="reversal")
    work()
    assert proposed(api)["passing_trace_id"] == "older"
    withdrawing.withdraw(label=project.labels.get(external_id="reversal"), actor="test")
    work()
    assert proposed(api) == BY_COMPARISON

    delete_traces(project=project, pks=[project.traces.get(external_id="pass").pk])
    assert proposed(api) is None
    work()
    assert proposed(api)["passing_trace_id"] == "older"


def test_a_proposal_follows_its_own_conversation_and_labels(project, api):
    store(project, failing(group=""), passing())
    work()
    assert proposed(api) is None
    store(project, failing())
    work()
    assert proposed(api) == BY_COMPARISON

    later = [{"role": "user", "content": "Too much!"}, {"role": "assistant", "content": "Sorry."}]
    store(project, failing(messages=attempt(LOOK, OVERPAY) + later))
    assert proposed(api) is None
    work()
    assert proposed(api) == BY_COMPARISON

    flag(api, "failure", "good")
    assert proposed(api) is None
    work()
    assert not Proposal.objects.exists()


def test_a_new_training_source_brings_its_failures(project, api):
    store(project, failing(source="judge"), passing())
    work()
    assert proposed(api) is None
    api.post("/preferences", {"training_sources": ["reviewer", "judge"]}, "PUT")
    work()
    assert proposed(api) == BY_COMPARISON


def test_an_idle_sweep_writes_nothing_and_unlabelled_traffic_starts_no_job(project):
    store(project, failing(), passing())
    work()
    job = project.proposal_jobs.get()
    store(project, passing("unlabelled", labels=[]))
    work()
    with CaptureQueriesContext(connection) as queries:
        start_due_proposals()
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    assert project.proposal_jobs.get() == job


def test_a_stranded_job_is_sent_again_and_not_doubled(project, api):
    store(project, failing(), passing())
    start_due_proposals()
    ProposalJob.claim(project.proposal_jobs.get().pk)
    start_due_proposals()
    project.proposal_jobs.update(heartbeat_at=timezone.now() - timedelta(hours=1))
    work()
    assert (project.proposal_jobs.get().attempt, proposed(api)) == (2, BY_COMPARISON)


def test_a_judge_is_asked_once_and_told_only_the_reviewers_notes(project, api, judge):
    store(project, failing(note="Skipped the id check."), passing())
    flag(api, "failure", "bad", source="user", note="Choose reply 3.")
    work()
    store(project, passing("another"))
    project.judge_replies.all().delete()
    work()
    [request] = judge.requests
    assert request.data["reviewer_notes"] == ["Skipped the id check."]
    numbers = [message.get("reply") for message in request.data["conversation"]]
    assert numbers == [None, 1, None, 2, None, 3]
    assert proposed(api) == BY_JUDGE
    assert drawn_more_often(project) == [("failure", 1)]
    assert project.judge_usage.get().calls == 1


def test_a_judges_proposal_is_dropped_when_its_turn_is_flagged_good(project, api, judge):
    store(project, failing())
    work()
    flag(api, "failure", "good", turn=1)
    assert (proposed(api), drawn_more_often(project)) == (None, [])
    judge.answer = lambda data: {"choice": 2, "reason": "No id."}
    work()
    schema = json.loads(judge.requests[1].body)["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["choice"]["enum"] == ["2", "3", "none"]
    assert proposed(api) == BY_JUDGE | {"turn": 3}


def test_a_judge_that_cannot_tell_leaves_the_comparison(project, api, judge):
    judge.answer = lambda data: {"choice": "none"}
    store(project, failing(), passing())
    work()
    work()
    assert (proposed(api), len(judge.requests)) == (BY_COMPARISON, 1)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (JSONResponse({"error": {"message": "Bad key sk-secret"}}, 401), "Bad key …"),
        ({"choice": "9"}, "The judge's reply is not a valid answer"),
    ],
)
def test_a_failed_judge_is_shown_and_asked_later(project, api, judge, signed_in, answer, error):
    working = judge.answer
    judge.answer = lambda data: answer
    failure, _ = store(project, failing(), passing())
    work()
    work()
    assert len(judge.requests) == 1
    assert error in proposed(api)["judge_error"]
    assert proposed(api) | {"judge_error": None} == BY_COMPARISON
    client = signed_in("reviewer")
    for page in ("review/", f"traces/{failure.pk}/"):
        assert "The judge could not propose" in client.get(f"/p/shop/{page}").text

    judge.answer = working
    project.proposals.update(ask_at=timezone.now())
    work()
    assert proposed(api) == BY_JUDGE
    assert "The judge could not propose" not in client.get("/p/shop/review/").text


def test_a_spent_budget_stops_the_judge_until_it_is_raised(project, api, judge):
    JudgeSetting.objects.update(daily_tokens=0)
    store(project, *(failing(f"f{number}", note=str(number)) for number in range(40)))
    work()
    assert judge.requests == []
    assert project.proposals.filter(judge_error__contains="budget for today").count() == 40
    JudgeSetting.objects.update(daily_tokens=None)
    work()
    assert [trace["proposed_wrong_turn"] for trace in api.traces()] == [BY_JUDGE] * 40


def test_a_judges_reason_is_erased_with_its_user(project, api, judge):
    judge.answer = lambda data: {"choice": "1", "reason": "Lovelace gave no id."}
    store(project, failing(user_id="ada"), passing(calls=[REFUND]))
    work()
    assert tables_with("Lovelace") == {"datasets_proposal", "rubrics_judgereply"}
    Erasure.perform(api.post("/erasures", {"user_id": "ada"}).json()["id"])
    assert tables_with("Lovelace") == set()


@pytest.mark.django_db(transaction=True)
def test_a_reason_that_comes_after_its_trace_is_deleted_is_not_kept(project, judge):
    [failure] = store(project, failing())

    def delete_and_answer(data):
        delete_traces(project=project, pks=[failure.pk])
        connection.close()
        return {"choice": "1", "reason": "Lovelace gave no id."}

    judge.answer = delete_and_answer
    work()
    assert (len(judge.requests), tables_with("Lovelace")) == (1, set())


@pytest.mark.django_db(transaction=True)
def test_a_backup_keeps_proposals_so_that_the_judge_is_not_asked_again(
    project, api, judge, tmp_path
):
    store(project, failing())
    work()
    project.judge_replies.all().delete()
    with zipfile.ZipFile(tmp_path / "backup.zip", "w") as archive:
        manifest = tables.dump(archive)
    project.proposals.all().delete()
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        rows = {"datasets.Proposal": manifest["rows"]["datasets.Proposal"]}
        tables.load(archive, manifest["migrations"], rows)
    work()
    assert (proposed(api), len(judge.requests)) == (BY_JUDGE, 1)
