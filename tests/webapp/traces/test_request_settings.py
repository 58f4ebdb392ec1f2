import json
from itertools import permutations

import pytest

from tests.spans import chat, chat_span, deliver, items_in
from tests.support import shared
from tests.webapp.furnishing import tables_with
from tests.webapp.helpers import store

SCHEMA = {"type": "object", "properties": {"zebra": {"type": "string"}, "ox": {"type": "integer"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "pet", "schema": SCHEMA}}
TALK = chat("Q1", "A1", "Q2", "A2", "Q3", "A3")


def by_turn(project):
    settings = project.traces.get().settings_by_turn()
    return {turn: each.as_request() for turn, each in settings.items()}


def call(turn, reply_id=None, **settings):
    response = {"id": reply_id, "choices": [{"message": TALK[turn]}]}
    return {"request": {"messages": TALK[:turn]} | settings, "response": response}


@pytest.mark.parametrize("fields", [{}, {"id": "named"}])
def test_each_turn_keeps_the_settings_of_its_own_record_in_any_order(new_api, fields):
    sent = {1: {"temperature": 0}, 3: {"response_format": FORMAT}, 5: {"temperature": 0}}
    records = [{"messages": TALK[: turn + 1]} | sent[turn] | fields for turn in sent]
    for order in permutations(records):
        api = new_api()
        for record in [*order, *order]:
            api.post("/traces", record)
        assert by_turn(api.project) == sent


@pytest.mark.parametrize("fields", [{}, {"id": "named"}])
def test_top_level_settings_cover_every_turn_and_stay_in_the_metadata(api, project, fields):
    settings = {"stop": ["END"], "response_format": FORMAT}
    api.post("/traces", {"messages": TALK} | settings | fields)
    assert by_turn(project) == {1: settings, 3: settings, 5: settings}
    [stored] = api.traces()
    assert stored["metadata"] == settings
    assert (stored if fields else stored["calls"][0])["request_settings"] == settings
    assert "request_settings_history" not in stored


def test_a_turns_call_comes_before_the_trace(api, project):
    calls = [{"turn": 1, "id": "r1"}, {"turn": 3, "request_settings": {"top_k": 3, "top_p": 9}}]
    api.post("/traces", {"id": "named", "messages": TALK, "calls": calls, "max_tokens": 9})
    assert by_turn(project) == {1: {"max_tokens": 9}, 3: {"top_k": 3}, 5: {"max_tokens": 9}}


def test_only_a_turn_with_no_call_borrows_from_a_later_one(api, project):
    api.post("/traces", [call(1), call(5, max_tokens=9)])
    assert by_turn(project) == {3: {"max_tokens": 9}, 5: {"max_tokens": 9}}


def test_a_longer_record_without_settings_keeps_the_traces(api, project):
    api.post("/traces", {"id": "named", "messages": TALK[:2], "max_tokens": 9})
    api.post("/traces", {"id": "named", "messages": TALK[:4]})
    assert by_turn(project) == {1: {"max_tokens": 9}, 3: {"max_tokens": 9}}


def test_the_first_of_two_contradicting_records_wins(api, project):
    for limit in (5, 9):
        api.post("/traces", {"id": "named", "messages": TALK[:2], "max_tokens": limit})
    assert by_turn(project) == {1: {"max_tokens": 5}}


def test_a_senders_own_field_of_the_same_name_stays_metadata(api, project):
    api.post("/traces", {"id": "named", "messages": TALK, "request_settings": {"theme": "dark"}})
    assert api.traces()[0]["metadata"] == {"request_settings": {"theme": "dark"}}
    assert by_turn(project) == {}


def test_reports_of_one_call_add_up_in_any_order(new_api):
    reports = [
        {"gen_ai.request.max_tokens": 9},
        {"gen_ai.output.type": "json"},
        {"llm.invocation_parameters": json.dumps({"response_format": FORMAT})},
    ]
    spans = [chat_span(1, n, TALK[:2], "reply", more=more) for n, more in enumerate(reports, 1)]
    for order in permutations(spans):
        api = new_api()
        for span in order:
            deliver(api, [span])
        assert by_turn(api.project) == {1: {"max_tokens": 9, "response_format": FORMAT}}


@pytest.mark.parametrize(
    "capture",
    [
        *("openinference", "otel-genai-spans", "otel-genai-responses", "otel-genai-events"),
        *("otel-v2-legacy-events", "otel-genai-responses-chained", "pydantic-ai"),
        "traceloop-legacy-flat",
    ],
)
def test_each_sdks_capture_has_its_temperature(new_api, capture):
    api = new_api()
    for file in shared("data/wire").glob(f"{capture}.*.pb"):
        deliver(api, items_in(file))
    assert by_turn(api.project) == {turn: {"temperature": 0.2} for turn in (2, 5, 7)}
    assert api.traces()[0]["warnings"] == []


def test_an_export_imports_back_with_its_settings(new_api):
    first = new_api()
    first.post("/traces", [call(1, top_k=3), call(3, response_format=FORMAT)])
    first.post("/traces", {"id": "whole", "messages": TALK, "response_format": FORMAT})
    for turn in (1, 3):
        first.post("/traces", {"id": "grown", "messages": TALK[: turn + 1], "max_tokens": turn})
    second = new_api()
    second.post("/traces", first.export())
    assert second.export() == first.export()
    grown = second.get("/traces/grown").json()
    assert grown["request_settings"] == {"max_tokens": 3}
    assert grown["request_settings_history"] == {"1": {"max_tokens": 1}, "3": {"max_tokens": 3}}


def test_a_schema_that_every_call_repeats_is_stored_and_loaded_once(
    api, project, django_assert_num_queries
):
    talk = chat(*(f"Message {number}" for number in range(40)))
    records = [
        {"messages": talk[: turn + 1], "response_format": FORMAT, "max_tokens": 5 + turn % 4}
        for turn in range(1, 40, 2)
    ]
    for record in records:
        api.post("/traces", record)
    trace = project.traces.prefetch_related("calls").get()
    assert json.dumps(trace.request_settings).count("zebra") == 1
    assert "zebra" not in str(list(trace.calls.values()))
    with django_assert_num_queries(0):
        settings = trace.settings_by_turn()
    assert (len(settings), len(set(map(id, settings.values())))) == (20, 2)
    assert [call["metadata"]["response_format"] for call in api.traces()[0]["calls"]] == [
        FORMAT
    ] * 20


def test_settings_are_masked(api, project):
    api.post("/privacy", {"masked": ["email"]}, "PUT")
    settings = {"chat_template_kwargs": {"user": "ada@example.org"}, "max_tokens": 9}
    api.post("/traces", [call(1, **settings), {"id": "whole", "messages": TALK} | settings])
    assert tables_with("example.org") == set()
    project.refresh_from_db()
    masked = [trace.settings_by_turn()[1].as_request() for trace in project.traces.all()]
    assert masked == [project.masker.value(settings)] * 2


def test_the_page_shows_each_distinct_set_once_and_as_text(project, signed_in):
    store(project, call(1, stop="<b>"), call(3, max_tokens=9), call(5, stop="<b>"))
    page = signed_in("viewer").get(f"/p/shop/traces/{project.traces.get().pk}/").text
    shown = " ".join(page.partition("<summary>Request settings</summary>")[2].split())
    assert "Replies 1, 3" in shown
    assert "Reply 2" in shown
    assert (shown.count("&lt;b&gt;"), shown.count("<b>")) == (1, 0)
