import json
import re
from datetime import timedelta
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from starlette.responses import JSONResponse

from learning.rewards.terms import default_rubric
from tests.spans import chat
from tests.stand_in import stand_in
from tests.webapp.evals.scoring import flags, work
from tests.webapp.helpers import store, trace
from tests.webapp.pages import text_of_page
from webapp.evals import scoring
from webapp.evals.models import Alert, Round
from webapp.rubrics.models import JudgeSetting


@pytest.fixture(autouse=True)
def rubric(api, judge, settings):
    settings.QUIET_SECONDS = 0
    api.post("/rubrics", {"terms": [{"kind": "judge", "name": "Right", "criterion": "Is it?"}]})


def test_new_traffic_is_flagged_at_its_first_wrong_turn_and_again_when_it_grows(project, api):
    store(project, trace(id="old", tags=["x"]))
    api.post("/rules", {"name": "quality", "filter": {"tag": ["x"]}})
    store(project, {"id": "t", "messages": chat("Q", "fine"), "tags": ["x"]}, trace(id="other"))
    work()
    assert [flags(api, name) for name in ("t", "old", "other")] == [[("judge", "good", 1)], [], []]
    store(project, {"id": "t", "messages": chat("Q", "fine", "R", "wrong", "S", "wrong too")})
    for _ in range(2):
        work()
    assert flags(api, "t") == [("judge", "bad", 3)]
    [found] = api.traces(score="rule: quality", score_max=0)
    assert found["labels"][0]["note"] == "Fails “Right”. So I find."


def test_a_batch_of_verdicts_takes_no_more_queries_than_one(project, api):
    api.post("/rules", {"name": "quality"})
    counts = []
    for size in (1, 1, 30):
        store(project, *(trace(f"Q{len(counts)}-{n}") for n in range(size)))
        with CaptureQueriesContext(connection) as queries:
            work()
        counts.append(len(queries))
    assert project.labels.count() == project.scores.count() == 32
    # The first round also makes rows that last, such as that of the day's usage.
    assert counts[2] == counts[1]


def test_a_backfill_takes_the_rules_share_and_waits_for_the_budget(project, api, judge):
    store(project, *(trace(f"Q{n}") for n in range(200)))
    JudgeSetting.objects.update(daily_tokens=1000)
    api.post("/rules", {"name": "quality", "sample_percent": 40, "backfill": True})
    work()
    assert "budget" in Round.objects.get().error
    JudgeSetting.objects.update(daily_tokens=None)
    Round.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=2))
    work()
    rates = api.get("/rules").json()["items"][0]["last_30_days"]
    assert 55 < rates["judged"] == len(judge.requests) == project.labels.count() < 105
    assert rates["errors"] == 0


def test_one_trace_that_the_judge_always_fails_on_does_not_stop_the_rule(project, api, judge):
    api.post("/rules", {"name": "quality"})
    store(project, trace(reply="poison"))
    usual = judge.answer
    broken = JSONResponse({}, 500, {"Retry-After": "999"})
    judge.answer = lambda data: broken if data["reply"] == "poison" else usual(data)
    for state in ("failed", "done"):
        Round.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=2))
        work()
        assert Round.objects.get().state == state


def test_rubbish_from_the_judge_is_an_error_and_no_flag(project, api, judge, signed_in):
    api.post("/rules", {"name": "quality"})
    store(project, trace(id="t"))
    judge.answer = lambda data: "I can't help with that."
    work()
    assert flags(api, "t") == []
    assert "1 could not be scored" in signed_in("viewer").get("/p/shop/overview/").text


def test_the_home_page_corrects_the_rate_and_each_point_leads_to_its_traces(
    project, api, signed_in
):
    api.post("/rules", {"name": "quality"})
    calls = [{"turn": 2, "latency_ms": 80, "usage": {"cost": 0.01}}]
    stored = store(
        project, *(trace(f"Q{n}", id=n, model=f"<b>{n % 2}", calls=calls) for n in range(40))
    )
    work()
    queue = project.queues.create(name="all")
    for n, row in enumerate(stored[:30]):
        api.post(
            "/feedback",
            {
                "trace_id": n,
                "verdict": "bad" if n < 10 or n >= 20 else "good",
                "source": "reviewer",
            },
        )
        if n < 20:
            queue.draws.create(trace=row)
    page = signed_in("viewer").get("/p/shop/overview/").text
    assert re.findall(r"<strong>(.*?%)</strong>", page) == ["100.0%", "50.0%"]
    figures = [json.loads(unescape(text)) for text in re.findall(r'data-figure="(.*?)"', page)]
    totals = [sum(filter(None, figure["data"][0]["y"])) for figure in figures]
    assert totals == pytest.approx([100, 20, 80, 0.2])
    for line in figures[0]["data"]:
        count, query = max(line["customdata"])
        assert "<" not in line["name"]
        assert len(api.get(f"/traces?{query}").json()["items"]) == count


def test_batches_grow_for_a_quick_judge_and_shrink_for_a_slow_one():
    assert [scoring.next_batch_size(size, seconds=0.3) for size in (50, 400)] == [100, 400]
    assert [scoring.next_batch_size(size, seconds=12) for size in (400, 50)] == [200, 50]


def test_a_short_drop_inside_a_large_batch_raises_an_alert(project, api, monkeypatch):
    monkeypatch.setattr(scoring, "_SMALLEST_BATCH", 400)
    api.post("/rules", {"name": "quality"})
    replies = ["fine"] * 150 + ["wrong"] * 50 + ["fine"] * 200
    store(project, *(trace(reply=reply, id=f"t{n}") for n, reply in enumerate(replies)))
    work()
    assert Alert.objects.get().text == (
        "quality passed 50% of the latest 100 traces, down from 100% of the 100 before."
    )


def test_a_drop_raises_one_signed_alert_which_is_sent_again(project, api, signed_in):
    replies = [JSONResponse({}, 500), {}]
    with stand_in(lambda data: replies.pop(0)) as receiver:
        api.post("/rules", {"name": "quality", "alert_url": receiver.url})
        for bad_in_ten, alerts in ((1, 0), (1, 0), (5, 1), (9, 1)):
            said = ("wrong" if n % 10 < bad_in_ten else "fine" for n in range(60))
            store(
                project,
                *(
                    trace(reply=reply, id=f"{project.traces.count()}-{n}")
                    for n, reply in enumerate(said)
                ),
            )
            work()
            assert Alert.objects.count() == alerts
        for _ in range(3):
            Alert.perform(Alert.objects.get().pk)
    assert [request.data["type"] for request in receiver.requests] == ["quality.drop"] * 2
    assert "v1=" in receiver.requests[0].headers["tracewheel-signature"]
    assert receiver.requests[0].data["text"] in signed_in("viewer").get("/p/shop/overview/").text


def test_a_rubric_of_which_no_term_can_judge_gives_no_pass_rate(project, api, signed_in):
    reference, *_, no_repetition = default_rubric().terms_as_json()
    api.post("/rubrics", {"terms": [reference, no_repetition]})
    api.post("/rules", {"name": "quality"})
    store(project, trace(reply="wrong", id="wrong"), trace(reply="on and " * 20, id="loop"))
    work()
    assert [flags(api, "wrong"), flags(api, "loop")] == [[], [("judge", "bad", 2)]]
    assert api.get("/rules").json()["items"][0]["last_30_days"]["rate"] is None
    page = text_of_page(signed_in("viewer").get("/p/shop/overview/"))
    assert "No term could judge 2 traces" in page
    assert "Passed, %" not in page


def test_a_rate_that_rests_on_a_veto_alone_says_so(project, api, signed_in):
    reference = default_rubric().terms_as_json()[0]
    veto = {"kind": "check", "name": "Short", "role": "veto", "check": "max_words", "limit": 9}
    api.post("/rubrics", {"terms": [reference, veto]})
    api.post("/rules", {"name": "quality"})
    store(project, trace(reply="wrong"))
    work()
    page = text_of_page(signed_in("viewer").get("/p/shop/overview/"))
    assert "<strong>100.0%</strong>" in page
    assert "rests on: Short. These have not applied to any reply: Agrees with the ref" in page


def test_an_admin_follows_an_alert_to_the_judges_reason_and_a_reviewer_stays_blind(
    project, api, signed_in
):
    since = timezone.now() - timedelta(minutes=1)
    api.post("/rules", {"name": "quality"})
    old = trace("Long ago?", "wrong", timestamp="2020-01-01T00:00:00Z")
    store(project, trace("Failed?", "wrong"), trace("Passed?", "fine"), old)
    work()
    project.rules.get().alerts.create(text="It fell.", since=since, until=since, state="done")

    def follow(client, page, link_text):
        [url] = re.findall(rf'href="([^"]*)">{link_text}', page)
        return client.get(unescape(url)).text

    for role, sees_reason in (("admin", True), ("viewer", True), ("reviewer", False)):
        client = signed_in(role)
        failures = follow(client, client.get("/p/shop/overview/").text, "See the failures")
        assert re.findall(r"(?:Failed|Passed|Long ago)\?", failures) == ["Failed?"]
        assert ("So I find." in failures) == sees_reason
        assert ("So I find." in follow(client, failures, "Failed")) == sees_reason

    conversation = f"/p/shop/traces/{project.traces.order_by('pk').first().pk}/"
    assert "So I find." not in client.get(f"{conversation}?judge=shown").text


def test_the_failures_give_no_verdict_away_to_an_admin_who_reviews_blind(project, api, signed_in):
    api.post("/rules", {"name": "quality"})
    held, _ = store(project, trace("Held?", "wrong"), trace("Free?", "wrong"))
    work()
    queue = project.queues.create(name="Q")
    queue.items.create(trace=held, reviewer="admin", reserved_at=timezone.now())

    page = signed_in("admin").get(f"/p/shop/rules/{project.rules.get().pk}/failures/").text
    assert re.findall(r"(?:Held|Free)\?", page) == ["Free?"]
    assert "waits for your blind review" in page
