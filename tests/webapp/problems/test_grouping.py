from datetime import timedelta

from django.utils import timezone
from starlette.responses import JSONResponse

from tests.webapp.pages import text_of_page
from tests.webapp.privacy.erasing import erased
from tests.webapp.problems.traffic import REFUND, SPANISH, bad, fix, notes_of, search, send
from webapp.problems import grouping
from webapp.problems.models import ProblemSearch
from webapp.problems.schedule import latest_search, start_search
from webapp.problems.summaries import open_problems, summary_of
from webapp.problems.tasks import start_due_searches
from webapp.traces.drafts import delete_traces
from webapp.traces.labels import withdraw_label


def label(api, trace, verdict, **fields):
    feedback = {"trace_id": trace.external_id, "verdict": verdict, "source": "reviewer"} | fields
    assert api.post("/feedback", feedback).status_code < 300


def test_notes_become_problems_with_keywords_sizes_and_trends(project, api, found, signed_in):
    earlier = (timezone.now() - timedelta(days=9)).isoformat()
    send(project, bad(REFUND[:2], "judge"), timestamp=earlier)
    send(project, bad(["The link is dead."]))
    refund, spanish = search(project)

    assert {"refund", "policy"} <= set(refund.name.split(", "))
    assert notes_of(spanish) == sorted(SPANISH)
    first, second = api.get("/problems").json()["items"]
    assert (first["size"], first["sources"]) == (8, {"reviewer": 6, "judge": 2})
    assert [day["conversations"] for day in first["trend"]] == [0] * 4 + [2] + [0] * 8 + [6]
    assert (second["size"], second["state"]) == (5, "open")
    page = text_of_page(signed_in("viewer").get("/p/shop/problems/"))
    assert "6 in the last 7 days, and 2 in the 7 before" in page
    assert "is in no problem so far" in page


def test_flags_with_no_note_are_grouped_by_what_was_asked_and_answered(project):
    send(project, bad([""] * 5, "user"), "My printer is jammed.", "hardware")
    send(project, bad([""] * 6, "user"), "Book a table for dinner.", "I cannot help with that.")
    names = [problem.name for problem in search(project)]
    assert names == ["book, table, dinner", "printer, jammed, hardware"]


def test_a_problem_keeps_its_id_name_and_failures_as_labels_arrive(project, api, found):
    refund, spanish = found
    api.post(f"/problems/{refund.pk}", {"name": " Generous\n refunds "}, "PATCH")
    api.post(f"/problems/{spanish.pk}/dismiss")
    send(project, bad(["The policy rules out this refund."] + SPANISH))
    for failure in spanish.failures.all():
        label(api, failure.label.trace, "bad", note="Agreed, a Spanish answer.")

    assert search(project) == found
    assert (len(notes_of(refund)), len(notes_of(spanish))) == (7, 15)
    sizes = [(str(problem), summary_of(problem).size) for problem in open_problems(project)]
    assert sizes == [("Generous refunds", 7)]


def test_held_out_failures_count_but_make_name_and_show_nothing(project, api, found):
    refund, _ = found
    rude = ["Rude and sarcastic tone."] * 6
    send(project, bad(rude), split="held-out")
    send(project, bad(rude), split="validation")
    send(project, bad(rude, evidence=True))
    send(project, bad(["Zebra refund, against policy."] * 9), split="held-out")
    project.problems.update(named_by="")

    assert [problem.name for problem in search(project)] == [problem.name for problem in found]
    assert api.get(f"/problems/{refund.pk}").json()["size"] == 15
    examples = api.get(f"/problems/{refund.pk}/examples").json()["items"]
    assert sorted(example["note"] for example in examples) == sorted(REFUND)


def test_a_withdrawn_overruled_or_deleted_failure_leaves_its_problem(project, api, found):
    refund, spanish = found
    first, second, *_ = [failure.label for failure in refund.failures.order_by("pk")]
    withdraw_label(label=first)
    label(api, second.trace, "good")
    delete_traces(project=project, pks=[row.label.trace_id for row in spanish.failures.all()])
    assert search(project) == [refund]
    assert notes_of(refund) == sorted(REFUND[2:])


def test_a_merged_problem_attracts_both_kinds_and_can_be_split_again(project, api, found):
    refund, spanish = found
    assert api.post(f"/problems/{spanish.pk}/merge", {"into": refund.pk}).json()["size"] == 11
    send(project, bad([REFUND[0], SPANISH[0]]))
    send(project, bad([SPANISH[1]]), split="held-out")
    assert search(project) == [refund]
    assert len(notes_of(refund)) == 14

    assert api.post(f"/problems/{refund.pk}/split", {}).json()["size"] == 6
    _, new = search(project)
    assert notes_of(new) == sorted(SPANISH + SPANISH[:2])
    assert "spanish" in new.name


def test_a_reviewer_splits_off_ticked_examples_and_is_told_of_mistakes(project, found, signed_in):
    refund, spanish = found
    client = signed_in("reviewer")
    own = list(refund.failures.order_by("pk").values_list("pk", flat=True))
    for route, form, error in (
        ("split", {}, "Tick the examples"),
        ("split", {"example": own}, "Leave at least one"),
        ("split", {"example": [spanish.failures.first().pk]}, "not among this"),
        ("merge", {"into": refund.pk}, "Choose another problem"),
        ("merge", {"into": "x"}, "Choose the problem"),
        ("rename", {"name": " "}, "a name of 1 to 80"),
        ("rename", {"name": "x" * 81}, "a name of 1 to 80"),
    ):
        assert (
            error in client.post(f"/p/shop/problems/{refund.pk}/{route}/", form, follow=True).text
        )
    assert search(project) == found

    client.post(f"/p/shop/problems/{refund.pk}/split/", {"example": own[:2]})
    assert notes_of(search(project)[-1]) == sorted(REFUND[:2])


def test_the_judge_names_problems_from_training_failures_and_its_fault_is_shown(
    project, found, judge, signed_in
):
    client = signed_in("viewer")
    send(project, bad(["Zebra refund, against policy."]), split="held-out")
    judge.answer = lambda data: JSONResponse({"error": {"message": "Bad key."}}, 401)
    assert search(project)[0].name == found[0].name
    assert "The judge could not name" in client.get("/p/shop/problems/").text

    judge.answer = lambda data: {"name": f"<b>{len(data['failures'])} failures</b>"}
    assert [problem.name for problem in search(project)] == [
        "<b>6 failures</b>",
        "<b>5 failures</b>",
    ]
    assert "<b>6" not in client.get("/p/shop/problems/").text
    assert not any(b"Zebra" in request.body for request in judge.requests)


def test_a_search_starts_by_itself_only_after_a_change_and_a_pause(project):
    def starts(minutes_later):
        project.problem_searches.update(
            heartbeat_at=timezone.now() - timedelta(minutes=minutes_later)
        )
        start_due_searches()
        job = latest_search(project)
        is_started = bool(job and job.active)
        if is_started:
            ProblemSearch.perform(job.pk)
        return is_started

    assert not starts(2)
    [trace] = send(project, bad(["Late."]))
    assert (starts(2), starts(2)) == (True, False)
    withdraw_label(label=trace.labels.get())
    assert (starts(0), starts(2), starts(2)) == (False, True, False)


def test_a_search_that_is_cancelled_midway_stores_no_problem(project, monkeypatch):
    send(project, bad(REFUND))
    job = start_search(project=project)
    monkeypatch.setattr(grouping, "_centroids", lambda *_: job.cancel() and {})
    ProblemSearch.perform(job.pk)
    assert (latest_search(project).state, project.problems.count()) == ("cancelled", 0)


def test_erasure_takes_a_users_words_out_of_names_and_drafts(project, api):
    send(project, bad(REFUND[:3]))
    send(project, bad(["Quixotrel got a refund against policy."] * 4), user_id="ada@example.org")
    [problem] = search(project)
    assert "quixotrel" in problem.name
    assert "Quixotrel" in str(fix(api, problem)["term"])

    assert erased(api, "ada@example.org")["traces"] == 4
    assert "quixotrel" not in api.get("/problems").text.casefold()
    [renamed] = search(project)
    assert (renamed, "refund" in renamed.name, "quixotrel" in renamed.name) == (
        problem,
        True,
        False,
    )
