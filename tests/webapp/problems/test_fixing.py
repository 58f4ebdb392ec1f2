from starlette.responses import JSONResponse

from learning.rewards.grader import Grader
from learning.training.task_order import failure_weights
from tests import tiny
from tests.webapp.helpers import store, trace
from tests.webapp.pages import text_of_page
from tests.webapp.problems.traffic import REFUND, bad, fix, good, search, send
from tests.webapp.training.running import claimed_run
from webapp.rubrics.models import current_rubric
from webapp.training.datasets import frozen_datasets, gather_datasets
from webapp.training.left_out_lists import forget_unused_lists

SIMILAR = "May I return my boots?"


def ids(traces):
    return {trace.external_id for trace in traces}


def flag_bad(api, stored):
    api.post("/feedback", {"trace_id": stored.external_id, "verdict": "bad", "source": "reviewer"})


def test_a_fix_queues_and_draws_similar_training_conversations_alone(
    project, api, found, settings, tmp_path
):
    settings.HOME = tmp_path
    refund, _ = found
    failed = ids(failure.label.trace for failure in refund.failures.all())
    similar = ids(send(project, [None] * 3, SIMILAR))
    unlike = ids(send(project, [None] * 3, "What is the capital of Peru?"))
    send(project, [None, *bad(REFUND[:1])], SIMILAR, split="held-out")
    send(project, [None], SIMILAR, split="validation")
    search(project)

    queue = fix(api, refund)["queue"]
    items = api.post(f"/queues/{queue}/items", {"count": 20}).json()["items"]
    assert {item["trace_id"] for item in items} == similar

    run = claimed_run(project)
    frozen_datasets(run)
    tasks = frozen_datasets(run).train.tasks
    weights = failure_weights(tasks, Grader(tiny.EXACT))
    by_trace = {task.trace_id: weight for task, weight in zip(tasks, weights, strict=True)}
    assert [{by_trace[name] for name in kind} for kind in (failed, similar, unlike)] == [
        {12},
        {3},
        {1},
    ]

    assert api.post(f"/problems/{refund.pk}/reopen").json()["state"] == "open"
    assert project.queues.get(pk=queue).closed
    assert not any(task.emphasised for task in gather_datasets(run).train.tasks)


def test_with_no_judge_the_draft_has_keywords_and_waits_in_the_editor(
    project, api, found, signed_in
):
    refund, _ = found
    client = signed_in("reviewer")
    term = fix(api, refund)["term"]
    assert "refund, policy" in term["criterion"]
    assert [example["note"] in REFUND for example in term["examples"]] == [True] * 3
    page = text_of_page(client.get(f"/p/shop/problems/{refund.pk}/"))
    assert "No unlabelled training conversation is like these" in page

    editor = client.get(f"/p/shop/problems/{refund.pk}/term/")
    assert editor.context["formset"].forms[-1]["name"].value() == term["name"]
    assert current_rubric(project).number == 1


def test_the_judge_drafts_from_nothing_that_is_kept_for_evaluation(project, api, found, judge):
    refund, _ = found
    secret = bad(["Zebra refund, against policy."])
    send(project, secret, split="held-out")
    # The same prompt is in both splits, under two groups.
    twins = [
        trace("Twin?", id=split, group=split, split=split, labels=secret)
        for split in ("train", "held-out")
    ]
    store(project, *twins)
    judge.answer = lambda data: {"name": "Zebra"}
    search(project)
    assert refund.failures.count() == 9

    judge.answer = lambda data: JSONResponse({"error": {"message": "Bad key."}}, 401)
    failed = fix(api, refund)
    assert "so it is from keywords" in failed["error"]
    assert "zebra" not in str(failed["term"]).casefold()

    judge.answer = lambda data: {"terms": [{"name": "Refunds", "criterion": "It keeps to policy."}]}
    term = fix(api, refund)["term"]
    assert (term["name"], len(term["drafted_from"])) == ("Refunds", 6)
    assert sorted(judge.requests[-1].data["reviewer_notes"]) == sorted(REFUND)


def test_a_second_press_starts_no_second_fix_and_a_dismissed_problem_takes_none(api, found):
    refund, _ = found
    for _ in range(2):
        api.post(f"/problems/{refund.pk}/fix")
    api.post(f"/problems/{refund.pk}/dismiss")
    assert refund.fix_jobs.get().state == "cancelled"
    refusal = api.post(f"/problems/{refund.pk}/fix")
    assert (refusal.status_code, "open it again" in refusal.text) == (409, True)


def test_the_home_page_suggests_the_largest_problem_once_a_run_has_finished(
    project, api, found, signed_in
):
    refund, spanish = found
    send(project, good(30, "reviewer"))
    send(project, good(20, "reviewer"), "When does it ship?", split="held-out")
    admin = signed_in("admin")

    def home():
        return text_of_page(admin.get("/p/shop/overview/"))

    assert "Train your first model" in home()
    assert home().index(f">{refund}<") < home().index(f">{spanish}<")
    claimed_run(project)
    project.runs.update(state="done")
    assert f"Fix “{refund}”" in home()
    fix(api, refund)
    assert "Fix “" not in home()


def test_a_problems_examples_give_no_verdict_away_to_a_blind_second_reviewer(
    project, found, signed_in
):
    refund, _ = found
    label = refund.failures.first().label
    queue = project.queues.create(name="Both")
    queue.items.create(
        trace=label.trace,
        reviewer="ada",
        reserved_at=label.created_at,
        state="answered",
        label=label,
        wants_second=True,
    )
    url = f"/p/shop/problems/{refund.pk}/"

    assert label.note in signed_in("viewer").get(url).text
    page = signed_in("reviewer").get(url).text
    assert label.note not in page
    assert "wait for your blind review" in page


def test_a_judges_reasons_are_kept_from_reviewers_who_have_given_no_verdict(
    project, api, signed_in
):
    reviewed, *_ = send(project, bad(REFUND, "judge"))
    [problem] = search(project)
    flag_bad(api, reviewed)

    for role, expected in (("admin", REFUND), ("viewer", REFUND), ("reviewer", REFUND[:1])):
        page = signed_in(role).get(f"/p/shop/problems/{problem.pk}/").text
        assert [note for note in REFUND if note in page] == expected
        assert ("?judge=shown" in page) == (role == "admin")


def test_a_fixs_queue_can_be_reopened_after_a_run_and_then_stays_open(
    project, api, found, signed_in
):
    refund, _ = found
    send(project, [None], SIMILAR)
    queue = project.queues.get(pk=fix(api, refund)["queue"])
    api.post(f"/problems/{refund.pk}/dismiss")
    forget_unused_lists(project=project)

    client = signed_in("reviewer")
    client.post(f"/p/shop/review/{queue.pk}/reopen/")
    assert project.queues.filter(pk=queue.pk, closed=False).exists()
    client.post(f"/p/shop/problems/{refund.pk}/reopen/")
    assert project.queues.filter(pk=queue.pk, closed=False).exists()


def test_a_renewed_fix_goes_on_drawing_the_conversations_that_were_reviewed_for_it(
    project, api, found
):
    refund, _ = found
    [reviewed] = send(project, [None], SIMILAR)
    fix(api, refund)
    flag_bad(api, reviewed)
    [later] = send(project, [None], SIMILAR)

    queue = fix(api, refund)["queue"]
    assert ids([reviewed, later]) <= refund.emphasised_trace_ids()
    items = api.post(f"/queues/{queue}/items", {"count": 20}).json()["items"]
    assert [item["trace_id"] for item in items] == [later.external_id]
