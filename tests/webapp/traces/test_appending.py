"""Appending a call gives what taking its trace apart and joining it again gives."""

import json
import random

import pytest
from django.db import connection

from learning.formats.entries import TraceEntry
from learning.formats.native import LabelRecord, read_call
from learning.formats.reader import ReadOptions, read_bytes
from learning.joining import exchange
from tests.spans import chat, chat_span, deliver, span
from tests.webapp.traces.agent_calls import (
    FIRST_SECOND,
    SCHEMA,
    TOOLS,
    conversation,
    logged_call,
    logged_calls,
    send,
    send_each,
)
from webapp.traces import ingest, joining
from webapp.traces.export import export_trace
from webapp.traces.lookup_strings import strings_of
from webapp.traces.lookups import lookup_key
from webapp.traces.records import StoredCall, record_of, trace_row
from webapp.traces.search_terms import terms_of

OTHER_TOOL = {"type": "function", "function": {"name": "refund"}}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "order", "schema": SCHEMA}}


@pytest.fixture
def api(new_api):
    return new_api()


@pytest.fixture
def rejoined(monkeypatch):
    """The ids of the traces that were taken apart."""
    ids = []
    split = joining.split_into_exchanges

    def note_and_split(record):
        ids.append(record.id)
        return split(record)

    monkeypatch.setattr(joining, "split_into_exchanges", note_and_split)
    return ids


def assert_consistent(project):
    """Check that each trace's columns, lookups and terms are those of one that is saved whole."""
    table = "traces_terms" if connection.vendor == "sqlite" else "traces_search"
    for trace in project.traces.all():
        record = record_of(trace)
        for name, value in trace_row(record).items():
            assert name == "changed_at" or getattr(trace, name) == value
        keys = [lookup.key for lookup in trace.lookups.all()]
        assert sorted(keys) == sorted(lookup_key(project, string) for string in strings_of(record))
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT terms FROM {table} WHERE rowid = %s", [trace.pk])
            terms = " ".join(text for (text,) in cursor.fetchall()).split()
        assert {term for term in terms if term[0] != "¶"} == set(
            terms_of(record, trace.split).split()
        )
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            # This raises an error unless the index holds just what `traces_terms` does.
            cursor.execute(
                "INSERT INTO traces_search (traces_search, rank) VALUES ('integrity-check', 1)"
            )


def test_calls_after_the_second_are_appended_and_can_be_found(api, rejoined):
    messages = conversation(7)
    calls = logged_calls(messages, user_id="al")
    send_each(api.project, calls[:4])
    assert send(api.project, calls[6], calls[4], calls[5]) == ["accepted"] * 3

    assert rejoined == ["a0"]
    [trace] = api.traces(q="order0 order6", user="al")
    assert (trace["messages"], len(trace["calls"])) == (messages, 7)
    assert api.get("/traces/reply-a5").json()["id"] == "a0"
    assert_consistent(api.project)


def test_spans_that_only_repeat_the_user_do_not_take_a_trace_apart(api, rejoined):
    messages = conversation(5)
    user = {"user.id": "al"}
    for turn in range(5):
        call = chat_span(1, turn + 1, messages[: 3 + 2 * turn], more=user)
        deliver(api, [call, span(1, turn + 100, user, parent=999)])
    assert rejoined == [api.project.traces.get().external_id]

    deliver(api, [span(1, 999, {"session.id": "late"})])
    assert api.project.traces.get().session_id == "late"
    assert_consistent(api.project)


def test_a_call_that_cannot_be_hashed_costs_no_other(api, monkeypatch):
    messages = conversation(5)
    calls = logged_calls(messages)
    send_each(api.project, calls[:3])
    fingerprint = exchange.message_fingerprint

    def fail_on_the_last_reply(message):
        if message == messages[-1]:
            raise ValueError
        return fingerprint(message)

    monkeypatch.setattr(exchange, "message_fingerprint", fail_on_the_last_reply)
    assert send(api.project, calls[3], calls[4]) == ["accepted", "refused"]
    assert api.project.traces.get().messages == messages[:-2]


def test_a_repeated_call_changes_nothing(api):
    calls = logged_calls(conversation(5))
    send_each(api.project, calls[:4])
    assert send(api.project, calls[4], calls[4]) == ["accepted", "duplicate"]
    before = (api.export(), api.export("raw"))

    for call in calls:
        assert send(api.project, call) == ["duplicate"]
    assert (api.export(), api.export("raw")) == before


def test_a_next_call_under_another_conversations_id_is_refused(api):
    messages = conversation(3)
    send_each(api.project, logged_calls(messages)[:2])
    send_each(api.project, logged_calls(conversation(2, "parcel"), "b"))

    for taken_id in ("b0", "b1"):
        assert send(api.project, logged_call(messages, 2, id=taken_id)) == ["refused"]


def test_labels_and_early_feedback_reach_an_appended_turn(api, rejoined):
    messages = conversation(4)
    api.post("/feedback", {"trace_id": "reply-a2", "verdict": "good"})
    calls = logged_calls(messages)
    calls[3] |= {"labels": [{"verdict": "bad"}], "scores": {"speed": 2}}
    send_each(api.project, calls)

    [trace] = api.traces()
    assert rejoined == ["a0"]
    labels = [(label["turn"], label["verdict"]) for label in trace["labels"]]
    assert (labels, trace["scores"]) == ([(6, "good"), (8, "bad")], {"speed": 2})


@pytest.mark.parametrize("is_early", [False, True], ids=["inside", "early"])
def test_a_label_of_an_appended_call_is_judged_by_the_whole_trace(api, rejoined, is_early):
    messages = conversation(3)
    entries = []
    for turn in range(3):
        tools = [OTHER_TOOL, *TOOLS] if turn == 0 else TOOLS
        record = read_call({"key": f"call{turn}"}, messages=messages[: 3 + 2 * turn], tools=tools)
        record.calls = [StoredCall(**vars(record.calls[0]), evidence_source="user")]
        entries.append(TraceEntry(record, None, should_join=True))
    if is_early:
        api.post("/feedback", {"trace_id": "call2", "verdict": "bad", "turn": 4})
    else:
        entries[2].record.labels = [LabelRecord(verdict="bad", turn=4)]
    for entry in entries:
        ingest.ingest(project=api.project, entries=[entry], via="test")

    label = api.project.labels.get()
    assert rejoined == ["call0"]
    assert (label.turn, label.evidence) == (4, True)
    assert label.prompt_version == label.trace.prompt_version


def test_an_appended_record_that_says_it_is_incomplete_marks_its_trace(api, rejoined):
    calls = logged_calls(conversation(3))
    calls[2]["incomplete"] = True
    send_each(api.project, calls)

    assert rejoined == ["a0"]
    assert api.project.traces.get().incomplete


def test_calls_whose_ids_come_from_a_chosen_column_continue_their_trace(api):
    messages = conversation(4)
    for turn, call in enumerate(logged_calls(messages)):
        body = json.dumps(call | {"number": f"row{turn}"}).encode()
        entries = list(read_bytes(body, ReadOptions(columns={"id": "number"})))
        [result] = ingest.ingest(project=api.project, entries=entries, via="test")
        assert (result.status, result.id) == ("accepted", f"row{turn}")

    assert api.project.traces.get().messages == messages


def test_a_trace_that_is_rewritten_loses_the_terms_that_were_appended(api):
    messages = conversation(4)
    send_each(api.project, logged_calls(messages, timestamp=2_000_000_000))
    branch = messages[:5] + conversation(3, "parcel")[5:]
    send_each(api.project, [logged_call(branch, 2, "b")])

    assert [trace["id"] for trace in api.traces(q="order3")] == ["a2"]
    assert [trace["id"] for trace in api.traces(q="parcel2")] == ["a0"]


def varied_calls(rng):
    """Return calls that mostly continue the latest one, and vary in all that a trace keeps."""
    calls = []
    conversations = [(chat("Hi", "Hello."), ""), (chat("Hi", "Hello."), "al")]
    for number in range(20):
        history, user = conversations[-1] if rng.random() < 0.93 else rng.choice(conversations)
        question = rng.choice(["Why?", f"Please tell me about word{number} in full."])
        instruction = [{"role": "system", "content": "Be brief."}] * (rng.random() < 0.1)
        messages = history + instruction + chat(question, f"Answer{number}")
        conversations.append((messages, user))

        call = {
            "key": f"call{number}",
            "id": rng.choice(["", f"reply{number}"]),
            "model": rng.choice(["small", "large"]),
            "timestamp": FIRST_SECOND + number,
            "thread": rng.choice(["", f"thread{number}", f"thread{number // 4}"]),
            "span": rng.choice(["", f"span{number}"]),
            "incomplete": rng.random() < 0.1,
            "request_settings": rng.choice(
                [None, {"temperature": 0.5}, {"response_format": JSON_FORMAT}]
            ),
        }
        turns = [turn for turn, message in enumerate(messages) if message["role"] == "assistant"]
        label = {
            "id": f"label{number}",
            "verdict": "bad",
            "turn": rng.choice([None, rng.choice(turns)]),
            "created_at": FIRST_SECOND + number,
        }
        trace = {
            "messages": messages,
            "user_id": user if rng.random() < 0.98 else "",
            "tools": rng.choice([TOOLS] * 8 + [[], [OTHER_TOOL]]),
            "incomplete": rng.random() < 0.05,
            "labels": [label] * (rng.random() < 0.2),
            "tags": rng.choice([[], [f"tag{number % 3}"]]),
            "metadata": rng.choice([{}, {f"key{number % 3}": number}]),
            "warnings": rng.choice([[], [f"Warning {number % 2}."]]),
        }
        calls.append((call, trace))
        if rng.random() < 0.1:
            calls.append((call | {"key": f"again{number}"}, trace))
        if rng.random() < 0.1:
            # This call overtakes the one before it.
            calls[-2:] = reversed(calls[-2:])
    return calls


def store_calls(project, calls, batch_size):
    results = []
    for start in range(0, len(calls), batch_size):
        records = [read_call(call, **trace) for call, trace in calls[start : start + batch_size]]
        entries = [TraceEntry(record, None, should_join=True) for record in records]
        results += ingest.ingest(project=project, entries=entries, via="test")
    traces = [export_trace(trace) for trace in project.traces.order_by("external_id")]
    for trace in traces:
        trace["labels"].sort(key=lambda label: label["id"])
    return traces, [(result.status, result.id) for result in results]


@pytest.mark.parametrize("seed", range(4))
def test_appending_gives_what_joining_gives(new_api, monkeypatch, rejoined, seed):
    calls = varied_calls(random.Random(seed))
    batch_size = 1 + 2 * (seed % 2)
    project = new_api().project
    appended = store_calls(project, calls, batch_size)
    assert_consistent(project)
    rejoined_anyway = len(rejoined)

    rejoined.clear()
    monkeypatch.setattr(ingest, "append_calls", lambda project, entries, later_calls: {})
    assert store_calls(new_api().project, calls, batch_size) == appended
    assert rejoined_anyway < len(rejoined)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_a_call_without_a_user_does_not_link_two_users_of_one_thread(api, order):
    messages = conversation(3)
    calls = [
        (
            {"key": f"call{turn}", "thread": "shared", "timestamp": FIRST_SECOND + turn},
            {"messages": messages[: 3 + 2 * turn], "user_id": user},
        )
        for turn, user in enumerate(["al", "", "bo"])
    ]
    traces, _ = store_calls(api.project, [calls[position] for position in order], batch_size=1)

    outline = [(trace["user_id"], [call["key"] for call in trace["calls"]]) for trace in traces]
    assert outline == [("al", ["call0", "call1"]), ("bo", ["call2"])]
    assert_consistent(api.project)
