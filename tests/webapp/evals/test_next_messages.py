from datetime import timedelta

import pytest
from django.utils import timezone
from starlette.responses import JSONResponse

from tests.spans import chat
from tests.webapp.evals.scoring import flags, work
from tests.webapp.helpers import store, trace
from tests.webapp.pages import text_of_page
from webapp.evals import tasks
from webapp.evals.models import Round
from webapp.traces.models import Label

CHOICE_BY_FIRST_WORD = {"No,": "complaint", "Again:": "repeat", "Thanks.": "thanks"}


@pytest.fixture(autouse=True)
def reading_judge(api, judge, settings):
    settings.QUIET_SECONDS = 0
    grade = judge.answer

    def answer(data):
        if "next_message" not in data:
            return grade(data)
        return {"choice": CHOICE_BY_FIRST_WORD.get(data["next_message"].split()[0], "neutral")}

    judge.answer = answer


def start(api):
    assert api.post("/rules", {"name": "users", "kind": "next_message"}).status_code == 200


def rule_of(api):
    return api.get("/rules").json()["items"][-1]


def test_the_reply_before_each_reaction_is_flagged_with_the_users_words(project, api, judge):
    start(api)
    said = ["Q", "A", "No, I meant <b>", "B", "And then?", "C", "Thanks.", "D"]
    store(project, {"id": "t", "messages": chat(*said)}, trace(id="one turn"))
    work()
    assert flags(api, "t") == [("judge", "bad", 1), ("judge", "good", 5)]
    assert flags(api, "one turn") == []
    label = project.labels.first()
    assert (label.reason, label.note) == ("The user objected", "No, I meant <b>")

    store(project, {"id": "t", "messages": chat(*said, "Again: Q", "E")})
    work()
    assert flags(api, "t")[2:] == [("judge", "bad", 7)]
    assert (len(judge.requests), Label.history.count()) == (4, 3)
    rates = rule_of(api)["last_30_days"]
    assert (rates["judged"], rates["passed"], rates["unjudged"]) == (1, 0, 1)


def test_an_agents_flag_goes_on_its_answer_and_not_on_a_tool_call(project, api, judge):
    start(api)
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Q"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "No, nothing found."},
        {"role": "assistant", "content": "A"},
        {"role": "user", "content": "No, the other"},
        {"role": "user", "content": "order."},
        {"role": "assistant", "content": "B"},
    ]
    store(project, {"id": "t", "messages": messages})
    work()
    assert [(label.turn, label.note) for label in project.labels.all()] == [
        (3, "No, the other\norder.")
    ]
    assert len(judge.requests) == 1


def test_thanks_do_not_overrule_a_fault_that_another_rule_found(project, api):
    api.post("/rubrics", {"terms": [{"kind": "judge", "name": "Right", "criterion": "Is it?"}]})
    api.post("/rules", {"name": "quality"})
    store(project, {"id": "t", "messages": chat("Q", "wrong", "Thanks.", "Welcome.")})
    work()
    api.post("/rules", {"name": "users", "kind": "next_message", "backfill": True})
    work()
    assert flags(api, "t") == [("judge", "bad", 1)]
    assert rule_of(api)["last_30_days"]["passed"] == 1


def test_a_judge_that_is_away_or_talks_rubbish_gives_errors_and_no_flags(project, api, judge):
    start(api)
    store(project, {"id": "t", "messages": chat("Q", "A", "No, not that", "B")})
    for answer, state in (
        (JSONResponse({}, 503, {"Retry-After": "999"}), "failed"),
        ({"choice": "angry"}, "done"),
    ):
        judge.answer = lambda data, answer=answer: answer
        Round.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=2))
        work()
        assert Round.objects.get().state == state
        assert (flags(api, "t"), rule_of(api)["last_30_days"]["errors"]) == ([], 1)


def test_the_rule_is_calibrated_on_reviewers_labels_that_are_not_held_out(project, api, signed_in):
    start(api)
    viewer = signed_in("viewer")
    cases = (
        8 * [("No, x", "bad")] + 2 * [("Hm", "bad")] + 9 * [("Hm", "good")] + [("No, y", "good")]
    )
    for number, (words, _) in enumerate(cases):
        messages = chat(f"Q{number}", "A", words, "B")
        store(project, {"id": number, "messages": messages, "split": "train"})
    store(project, {"id": "kept", "messages": chat("K", "A", "No, z", "B"), "split": "held-out"})
    work()
    tasks.calibrate_rules()
    assert "has not been measured" in viewer.get("/p/shop/overview/").text

    def review(trace_id, verdict):
        feedback = {"trace_id": trace_id, "verdict": verdict, "turn": 1, "source": "reviewer"}
        api.post("/feedback", feedback)

    review("kept", "bad")
    for number, (_, verdict) in enumerate(cases):
        review(number, verdict)
    tasks.calibrate_rules()
    calibration = rule_of(api)["calibration"]
    assert (calibration["kappa"], calibration["auc"]) == pytest.approx((0.7, 0.85))
    page = text_of_page(viewer.get("/p/shop/overview/"))
    assert "flagged 8 of 10 replies that reviewers failed, and 1 of 10 that they passed" in page
    assert "no better than chance" not in page

    for number in range(7):
        review(number, "good")
    tasks.calibrate_rules()
    assert "This rule may be no better than chance" in viewer.get("/p/shop/overview/").text


def test_the_form_makes_such_a_rule_and_the_api_refuses_it_a_rubric(project, api, signed_in):
    typed = {"sample_percent": 100, "rubric_version": project.rubric_versions.first().pk}
    admin = signed_in("admin")
    admin.post("/p/shop/rules/new/", typed | {"name": "a", "kind": "next_message"})
    admin.post("/p/shop/rules/new/", typed | {"name": "b"})
    rules = api.get("/rules").json()["items"]
    assert [(rule["kind"], rule["rubric_version"] is None) for rule in rules] == [
        ("next_message", True),
        ("rubric", False),
    ]
    refusal = api.post("/rules", {"name": "c", "kind": "next_message", "rubric_version": 1})
    assert "takes no rubric_version" in refusal.json()["error"]
