import itertools
import time
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from learning.rewards.terms import Rubric
from learning.types.json_values import dump_json
from tests import tiny
from tests.stand_in import stand_in
from tests.webapp.helpers import candidate, go_live
from webapp.deployments.actions import publish_adapter
from webapp.deployments.models import champion_of
from webapp.gateway.calls import read_spooled_call
from webapp.releases.live.assignment import assign_arm
from webapp.releases.models import Announcement, Experiment, Grading, Unit
from webapp.releases.rule import PreferencesWithRule, preferences_of
from webapp.releases.status import Status
from webapp.releases.tasks import advance_releases
from webapp.rubrics.actions import save_rubric
from webapp.traces.ingest import ingest
from webapp.traces.models import Call, Label

numbers = itertools.count()
REFUND = {"tool_calls": [{"id": "c", "function": {"name": "refund", "arguments": "{}"}}]}
POLITE = {"kind": "check", "name": "polite", "check": "avoids", "pattern": "idiot"}


@pytest.fixture(autouse=True)
def challenger(project, adapters):
    return candidate(project, "new", adapters["right"])


def serve(project, arm, count, reply=None, **facts):
    """As the gateway records them: each of a unit of its own, unless `unit` says otherwise."""
    experiment = Experiment.objects.get(active=True)
    entries = []
    for name in (f"call-{next(numbers)}" for _ in range(count)):
        call = {"id": name, "unit": name, "arm": arm, "timestamp": time.time(), "latency_ms": 100}
        call |= {"experiment": experiment.release.number, "holdback": experiment.holdback}
        choice = {"message": reply or {"content": "Fine."}}
        pair = {
            "request": {"model": "shop", "messages": tiny.messages(name)},
            "response": {"choices": [choice]},
        }
        entries.append(read_spooled_call({"session": name, "call": call | facts}, dump_json(pair)))
    return [outcome.id for outcome in ingest(project=project, entries=entries, via="test")]


def rate(api, ids, verdict, **fields):
    for name in ids:
        api.post("/feedback", {"trace_id": name, "verdict": verdict, **fields})


def check(api, number=1):
    api.post(f"/releases/{number}/check")
    for job in Grading.objects.all():
        Grading.perform(job.pk)
    return api.post(f"/releases/{number}/check").json()


def pass_time(project, **period):
    for rows, field in (
        (Unit.objects, "first_at"),
        (Call.objects, "timestamp"),
        (Label.objects, "created_at"),
        (project.outcomes, "created_at"),
        (Experiment.objects, "ramped_at"),
        (Experiment.objects, "started_at"),
        (Experiment.objects, "uneven_since"),
    ):
        rows.update(**{field: F(field) - timedelta(**period)})


def contest(project, api, old, new):
    rate(api, serve(project, "champion", 25), old)
    rate(api, serve(project, "challenger", 25), new)


def with_term(project, role):
    terms = [*tiny.EXACT.terms, POLITE | {"role": role}]
    save_rubric(project=project, rubric=Rubric(terms=terms), actor="test")


def test_a_better_challenger_needs_approval_which_a_signed_webhook_announces(project, api):
    with stand_in(lambda _: {}) as listener:
        api.post("/preferences", {"release_webhook": f"{listener.url}/hook"}, "PUT")
        project.refresh_from_db()
        go_live(project)
        assert api.post("/releases/1/promote").status_code == 409
        contest(project, api, "bad", "good")
        advance_releases()
        assert (check(api)["status"], champion_of(project).name) == ("passed", "base")
        assert api.post("/releases/1/promote").json()["live"]["units"] == 50
        for job in Announcement.objects.order_by("pk"):
            Announcement.perform(job.pk)
    assert champion_of(project).name == "new"
    assert [request.data["type"] for request in listener.requests] == [
        "release.live",
        "release.passed",
        "release.promoted",
    ]
    assert "v1=" in listener.requests[0].headers["tracewheel-signature"]


def test_a_worse_challenger_is_rejected(project, api):
    go_live(project, auto_promote=True, live_margin=0.03)
    contest(project, api, "good", "bad")
    assert (check(api)["status"], champion_of(project).name) == ("rejected", "base")


def test_with_no_window_a_units_first_rating_from_the_declared_source_counts(project, api):
    go_live(project)
    heavy = serve(project, "challenger", 21, unit="heavy")
    rate(api, heavy[:1], "bad")
    check(api)
    rate(api, heavy[1:], "good")
    rate(api, serve(project, "challenger", 2), "good", source="judge")
    assert check(api)["live"]["challenger"] == {"units": 1, "mean": 0}


def test_a_unit_adds_its_mean_over_the_window_once(project, api):
    go_live(project, window_minutes=60)
    ids = serve(project, "challenger", 5, unit="ada")
    rate(api, ids[:4], "bad")
    rate(api, ids[:1], "good")
    assert check(api)["live"]["units"] == 0
    pass_time(project, minutes=61)
    rate(api, ids[4:] + serve(project, "challenger", 3, unit="ada"), "good")
    for _ in range(2):
        assert check(api)["live"]["challenger"] == {"units": 1, "mean": 0.25}


def test_an_outcome_may_come_days_later_and_its_absence_may_count(project, api):
    go_live(project, live_metric="outcome", outcome="bought", window_minutes=4320, absent_outcome=0)
    serve(project, "champion", 25)
    sessions = serve(project, "challenger", 25)
    check(api)
    pass_time(project, days=2)
    for session in [*sessions, sessions[0]]:
        said = api.post("/outcomes", {"session_id": session, "name": "bought", "value": True})
    assert said.json() == {"duplicate": True}
    assert (
        api.post("/outcomes", {"session_id": session, "name": "bought", "value": 0}).status_code
        == 409
    )
    assert check(api)["live"]["units"] == 0
    pass_time(project, days=2)
    assert check(api)["status"] == "passed"


def test_only_reviewers_labels_on_random_draws_count(project, api, signed_in):
    go_live(project, live_metric="reviewers", window_minutes=60)
    ids = serve(project, "champion", 2) + serve(project, "challenger", 2)
    pass_time(project, days=1)
    check(api)
    reviewer = signed_in("reviewer")
    queue = project.queues.get()
    assert "challenger" not in reviewer.post(f"/p/shop/review/{queue.pk}/next/").text
    item = queue.items.get()
    reviewer.post(f"/p/shop/review/items/{item.pk}/", {"verdict": "good"})
    rate(api, set(ids) - {item.trace.external_id}, "good", source="reviewer")
    assert check(api)["live"]["units"] == 1
    api.post("/releases/1/stop")
    assert project.queues.get().closed


def test_an_audit_term_can_be_the_metric(project, api):
    with_term(project, "audit")
    go_live(project, live_metric="audit")
    serve(project, "champion", 25, {"content": "No, idiot."})
    serve(project, "challenger", 25)
    assert check(api)["status"] == "passed"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"fell_back": True}, "fails in 100% of calls"),
        ({"error": "The caller hung up."}, "given up on in 100% of calls"),
        ({"latency_ms": 400}, "takes 400 ms"),
        ({"reply": {"content": "Fine. " * 9}}, "writes 54 characters"),
        ({"reply": REFUND}, "calls refund in 100%"),
        ({"reply": {"content": "idiot"}}, "trips the veto “polite”"),
    ],
)
def test_a_guardrail_stops_a_challenger_that_users_like(project, api, signed_in, fault, words):
    with_term(project, "veto")
    go_live(project, auto_promote=True)
    rate(api, serve(project, "champion", 25), "bad")
    rate(api, serve(project, "challenger", 25, **fault), "good")
    release = check(api)
    assert (release["status"], words in release["reason"]) == ("rejected", True)
    assert "tripped" in signed_in("viewer").get("/p/shop/releases/1/").text


def test_failures_that_nobody_rated_do_not_swamp_the_ratings(project, api):
    go_live(project)
    serve(project, "champion", 20, fell_back=True)
    rate(api, serve(project, "champion", 3) + serve(project, "champion", 1, fell_back=True), "good")
    assert check(api)["live"]["champion"] == {"units": 4, "mean": 0.75}


def test_a_breakdown_long_after_every_user_enrolled_stops_the_test(project, api):
    go_live(project)
    for broken in (False, True):
        for n in range(12):
            serve(project, "champion", 1, unit=f"old{n}")
            serve(project, "challenger", 1, unit=f"new{n}", fell_back=broken)
        assert check(api)["status"] == ("rejected" if broken else "live")
        pass_time(project, days=1)


def test_guardrails_also_see_a_conversations_later_calls(project, api):
    go_live(project)
    for n in range(60):
        for arm, later in (("champion", None), ("challenger", REFUND)):
            serve(project, arm, 1, unit=f"{arm}{n}")
            serve(project, arm, 1, later, unit=f"{arm}{n}")
    assert check(api)["status"] == "live"
    pass_time(project, minutes=11)
    assert "calls refund in 50%" in check(api)["reason"]


@pytest.mark.parametrize(("enrolled", "words"), [(10, "an even split"), (90, "have a value")])
def test_lost_units_or_feedback_end_the_test_undecided(project, api, enrolled, words):
    go_live(project, auto_promote=True, live_margin=0.5)
    rate(api, serve(project, "champion", 90)[:60], "good")
    rate(api, serve(project, "challenger", enrolled)[:10], "good")
    assert check(api)["status"] == "live"
    pass_time(project, minutes=3)
    release = check(api)
    assert (release["status"], words in release["reason"]) == ("inconclusive", True)


def test_a_burst_whose_faster_arm_is_stored_first_does_not_end_the_test(project, api):
    go_live(project, ramp_percent=[10, 50], ramp_minutes=0)
    serve(project, "challenger", 30)
    release = check(api)
    assert (release["status"], release["live"]["percent"]) == ("live", 10)
    assert "waits for calls" in release["reason"]
    serve(project, "champion", 30)
    pass_time(project, minutes=3)
    assert "undecided so far" in check(api)["reason"]
    assert Experiment.objects.get().uneven_since is None


def test_the_ramp_widens_with_time_and_units_and_nobody_changes_arm(project, api):
    go_live(project, ramp_percent=[10, 50], ramp_minutes=30)
    for arm in ("champion", "challenger"):
        serve(project, arm, 10)
    assert check(api)["live"]["percent"] == 10
    pass_time(project, minutes=31)
    assert check(api)["live"]["percent"] == 50
    few = [assign_arm("salt", 10, (f"u{n}", ""))[1] for n in range(10_000)]
    more = [assign_arm("salt", 50, (f"u{n}", ""))[1] for n in range(10_000)]
    assert all(before in (None, after) for before, after in zip(few, more, strict=True))
    sizes = [arms.count(arm) for arms in (few, more) for arm in ("champion", "challenger")]
    assert sizes == pytest.approx([500, 500, 2500, 2500], rel=0.1)


def test_the_days_to_a_decision_follow_the_pace_of_feedback(project, api, signed_in):
    go_live(project)
    assert api.get("/releases/1").json()["outlook"]["days"] is None
    contest(project, api, "good", "good")
    check(api)
    pass_time(project, days=1)
    estimate = api.get("/releases/1").json()["outlook"]
    assert estimate["days"] == pytest.approx((estimate["units"] - 50) / 50, rel=0.01)
    assert "days from now" in signed_in("viewer").get("/p/shop/releases/").text


def test_a_drop_against_the_holdback_rolls_back_and_marks_descendants(
    project, api, adapters, challenger, signed_in
):
    go_live(project, status=Status.PROMOTED, holdback_percent=5)
    lineage = {"rubric_version": 1, "task_ids": [], "sft_example_ids": [], "config": {}, "seed": 0}
    publish_adapter(name="child", files=adapters["right"], parent=challenger, **lineage)
    contest(project, api, "good", "bad")
    under_way = go_live(project, "child", Status.SHADOW)
    assert (check(api)["status"], champion_of(project).name) == ("rolled_back", "base")
    assert api.get(f"/releases/{under_way.number}").json()["status"] == "stopped"
    assert [item["tainted_by"] for item in api.get("/candidates").json()["items"]] == [
        None,
        "new",
        "new",
    ]
    assert "automatically: child" in signed_in("viewer").get("/p/shop/releases/1/").text
    assert api.post("/releases/1/rollback").status_code == 409

    candidate(project, "other", adapters["right"])
    go_live(project, "other", auto_promote=True)
    contest(project, api, "bad", "good")
    assert check(api, 3)["status"] == "passed"


def test_a_holdback_ends_by_itself(project, api):
    go_live(project, status=Status.PROMOTED, holdback_percent=5, holdback_hours=1)
    Experiment.objects.update(started_at=timezone.now() - timedelta(hours=2))
    assert (check(api)["status"], Experiment.objects.get().active) == ("promoted", False)


@pytest.mark.parametrize(
    "rule", [{"ramp_percent": [50, 10]}, {"live_metric": "outcome"}, {"holdback_percent": 60}]
)
def test_a_rule_that_cannot_work_is_refused(api, rule):
    assert api.post("/preferences", {"release_rule": rule}, "PUT").status_code == 422


def test_a_new_project_ramps_and_holds_back_but_a_stored_rule_keeps_its_meaning(project):
    new = preferences_of(project).release_rule
    stored = PreferencesWithRule(release_rule={"live_margin": 0.03}).release_rule
    assert (new.ramp_percent[0], new.window_minutes, new.holdback_percent) == (10, 60, 5)
    assert (stored.ramp_percent, stored.window_minutes, stored.holdback_percent) == ([100], 0, 0)
