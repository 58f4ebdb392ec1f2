from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from tests.webapp.helpers import store, store_corrected, tasks_of, trace
from tests.webapp.training.running import sweep
from webapp.traces.models import Label, Split
from webapp.traces.prompt_changes import find_prompt_changes
from webapp.training.models import Run, Schedule
from webapp.training.requests import Timetable


def turn(api):
    Schedule.objects.update(next_at=timezone.now())
    sweep()
    return [skip["reason"] for skip in api.get("/schedule").json()["skips"]]


def test_a_turn_starts_one_run_or_says_why_not(project, api, signed_in):
    form = {"every_hours": 2, "min_new_labels": 10, "time_zone": "UTC", "config-steps": 5}
    admin = signed_in("admin")
    assert "Every 2 hours" in admin.post("/p/shop/runs/schedule/", form, follow=True).text
    store_corrected(project, 9)
    store(project, trace(labels=[{"verdict": "good", "source": "user"}]))
    assert turn(api) == turn(api) == ["There are 9 new labels, and a run needs 10."]

    store_corrected(project, 12)
    turn(api)
    run = project.runs.get()
    assert (run.started_by, run.config["steps"], run.for_gate) == ("the schedule", 5, True)
    assert Schedule.objects.get().next_at > timezone.now() + timedelta(minutes=119)
    assert turn(api)[0] == "Run 1 is under way: wait for it, or cancel it."
    Run.objects.update(state="done")
    assert turn(api)[0] == "There are 0 new labels, and a run needs 10."
    assert "There are 0 new labels" in admin.get("/p/shop/runs/").text


@pytest.mark.parametrize(
    ("timetable", "cause"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 2 * * *", "every_minutes": 5}, "not both"),
        ({"time_zone": "../Mars"}, "time zone is unknown"),
        ({"window_start": "22:00"}, "a different end"),
    ],
)
def test_a_bad_timetable_is_refused(api, timetable, cause):
    assert cause in api.post("/schedule", timetable, "PUT").json()["error"]


def test_cron_and_the_window_follow_the_time_zone():
    night = Timetable(
        cron="30 22 * * *", time_zone="Asia/Tokyo", window_start="22:00", window_end="06:00"
    )

    def at(hour, minute=0, day=1):
        return datetime(2026, 3, day, hour, minute, tzinfo=UTC)

    assert night.next_due_after(at(14)) == at(13, 30, day=2)
    closed = [night.closed_until(at(hour)) for hour in (12, 13, 20, 21)]
    assert closed == [at(13), None, None, at(13, day=2)]


def test_a_run_waits_for_its_window_unless_an_admin_overrules_it(project, api):
    store_corrected(project, 5)
    start, end = (f"{timezone.now() + timedelta(hours=n):%H:%M}" for n in (2, 3))
    api.post("/schedule", {"window_start": start, "window_end": end}, "PUT")
    api.post("/runs", {})
    Run.perform(project.runs.get().pk)
    sweep()
    run = project.runs.get()
    assert (run.status, f"{run.resume_at:%H:%M}") == ("paused", start)
    assert api.post("/runs/1/resume").json()["state"] == "queued"
    assert project.runs.get().ignores_window


def under(rules, count, **fields):
    def one(n):
        messages = trace(f"{rules[-9:]} {n}")["messages"][1:]
        return {"messages": [{"role": "system", "content": rules}, *messages], "split": "train"}

    return [one(n) | fields for n in range(count)]


@pytest.mark.parametrize(("choice", "standing"), [("keep", 4), ("redo", 0), ("retire", 0)])
def test_labels_of_an_older_prompt_are_kept_redone_or_retired(project, signed_in, choice, standing):
    good = [{"verdict": "good", "source": "reviewer"}]
    store(
        project, *under("Refund up to $100. It is Monday, May 4th, 2026, 9:05 am.", 2, labels=good)
    )
    store(project, *under("Refund up to $100. It is 2026-05-05T10:00:00Z.", 2, labels=good))
    store(project, *under("Refund up to $100. It is 7 June 2026.", 50))
    assert find_prompt_changes(project) == []
    store(project, *under(new := "Refund up to $200. It is 8 June 2026.", 50))
    reviewer = signed_in("reviewer")
    assert "Keep, redo or retire them" in reviewer.get("/p/shop/review/").text
    assert "<ins>+ Refund up to $200" in reviewer.get("/p/shop/review/outdated/").text

    [change] = find_prompt_changes(project)
    page = reviewer.post(
        "/p/shop/review/outdated/", {"family": change.family, "choice": choice}, follow=True
    )
    assert (find_prompt_changes(project), project.labels.count(), Label.history.count()) == (
        [],
        standing,
        4,
    )
    if choice == "redo":
        assert page.context["progress"].left == 4
        assert tasks_of(project, Split.TRAIN, []).tasks[0].prompt.conversation.system_prompts == [
            new
        ]
