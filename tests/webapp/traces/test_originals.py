"""What a trace's records share is stored once, and each is given back as it was sent."""

import json
from importlib import import_module

import pytest
import zstandard
from django.apps import apps
from django.db import transaction
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from learning.formats.otlp.genai import DETAILS_EVENT
from tests.spans import chat_span, deliver, span
from tests.webapp.furnishing import tables_with
from tests.webapp.traces.agent_calls import (
    conversation,
    logged_call,
    logged_calls,
    noise,
    send,
    send_each,
)
from webapp.privacy.models import Erasure
from webapp.traces import originals
from webapp.traces.deltas import compress_delta, decompress_delta
from webapp.traces.drafts import delete_traces
from webapp.traces.models import Original


@pytest.fixture
def api(new_api):
    return new_api()


def raw_export(api):
    return api.export("raw").decode().splitlines()


def as_sent(records):
    return [json.dumps(record) for record in records]


def stored_bytes():
    return sum(len(original.data) for original in Original.objects.all())


@pytest.mark.parametrize(
    "order", [range(8), range(7, -1, -1), [6, 0, 3, 7, 1, 5, 2, 4]], ids=["on", "back", "mixed"]
)
def test_calls_take_less_room_than_the_last_alone_and_export_as_they_were_sent(api, order):
    calls = logged_calls(conversation(8))
    sent = [calls[turn] for turn in order]
    send_each(api.project, sent)

    assert api.project.traces.count() == 1
    assert raw_export(api) == as_sent(sent)
    assert stored_bytes() < len(json.dumps(calls[-1]))


def test_a_conversation_that_is_sent_again_under_its_id_is_stored_once(api):
    messages = conversation(8)
    sent = [{"id": "one", "messages": messages[:end]} for end in range(3, 18, 2)]
    send_each(api.project, sent)

    assert raw_export(api) == as_sent(sent)
    assert stored_bytes() < len(json.dumps(sent[-1]))


def test_calls_that_join_only_when_their_root_spans_come_share_their_records(api):
    messages = conversation(5)
    for turn in range(5):
        deliver(api, [chat_span(turn + 1, turn + 1, messages[: 3 + 2 * turn])])
        deliver(api, [span(turn + 1, 999, {"user.id": "al"})])

    assert api.project.traces.count() == 1
    assert [original.depth for original in Original.objects.order_by("pk")] == [0, 1, 2, 3, 4]
    assert [line.count("Where is my") for line in raw_export(api)] == [1, 2, 3, 4, 5]


def test_log_events_that_hold_whole_calls_share_their_records(api):
    messages = conversation(4)
    spans = [chat_span(1, turn + 1, messages[: 3 + 2 * turn]) for turn in range(4)]
    events = [
        LogRecord(
            event_name=DETAILS_EVENT,
            trace_id=call.trace_id,
            span_id=call.span_id,
            time_unix_nano=call.start_time_unix_nano,
            attributes=call.attributes,
        )
        for call in spans
    ]
    for turn, event in enumerate(events):
        deliver(api, [event])
        deliver(api, [chat_span(1, turn + 1, [])])
    before = raw_export(api)
    deliver(api, events)

    assert api.project.traces.get().messages == messages
    assert [original.depth for original in Original.objects.order_by("pk")[::2]] == [0, 1, 2, 3]
    assert [line.count("Where is my") for line in before] == [1, 0, 2, 0, 3, 0, 4, 0]
    assert raw_export(api) == before


def test_a_call_that_leaves_its_trace_takes_its_record_whole(api):
    messages = conversation(5)
    sent = logged_calls(messages, timestamp=2_000_000_000)
    send_each(api.project, sent)
    # An earlier call takes the place of the third, which leaves with those after it.
    branch = logged_call(messages[:5] + conversation(3, "parcel")[5:], 2, "b")
    send_each(api.project, [branch])

    stayed, left = api.project.traces.order_by("pk")
    assert raw_export(api) == as_sent([*sent[:2], branch, *sent[2:]])
    delete_traces(project=api.project, pks=[stayed.pk])
    assert raw_export(api) == as_sent(sent[2:])
    assert left.originals.get(depth=0).key == "a2"


def test_a_process_that_did_not_store_the_last_call_continues_the_chain(api):
    sent = logged_calls(conversation(6))
    send_each(api.project, sent[:3])
    outdated = dict(originals._recent_links)
    send_each(api.project, sent[3:4])
    originals._recent_links.update(outdated)
    send_each(api.project, sent[4:5])
    originals._recent_links.clear()
    send_each(api.project, sent[5:])

    assert raw_export(api) == as_sent(sent)
    assert [original.depth for original in Original.objects.order_by("pk")] == [0, 1, 2, 3, 4, 5]


def test_a_call_that_was_rolled_back_is_no_part_of_the_chain(api):
    messages = conversation(5)
    sent = logged_calls(messages)
    send_each(api.project, sent[:3])
    with transaction.atomic():
        send(api.project, logged_call(messages[:7] + conversation(4, "parcel")[7:], 3, "b"))
        transaction.set_rollback(True)
    undone = dict(originals._recent_links)
    send_each(api.project, sent[3:4])
    # The process whose call was undone now has another link at the same depth.
    originals._recent_links.update(undone)
    send_each(api.project, sent[4:])

    assert raw_export(api) == as_sent(sent)
    assert not api.traces(q="parcel3")


def test_a_long_chain_begins_again_and_passes_over_rows_of_earlier_releases(api, monkeypatch):
    monkeypatch.setattr(originals, "_MAX_CHAIN_LENGTH", 3)
    sent = logged_calls(conversation(7))
    send(api.project, *sent[:2])
    migration = import_module("webapp.traces.migrations.0011_appending")
    migration.store_records_whole(apps, None)
    Original.objects.update(depth=None)
    send(api.project, *sent[2:])

    rows = Original.objects.order_by("pk")
    assert [row.depth for row in rows] == [None, None, 0, 1, 2, 0, 1]
    assert [row.raw.data.decode() for row in rows] == raw_export(api) == as_sent(sent)


def test_erasing_a_user_leaves_none_of_their_text_and_all_of_anothers(api):
    hers = logged_calls(conversation(5, "lovelace"), "a", user_id="ada")
    his = logged_calls(conversation(5), "b", user_id="bo")
    for calls in zip(hers, his, strict=True):
        send(api.project, *calls)
    assert api.traces(q="lovelace4")

    Erasure.perform(api.post("/erasures", {"user_id": "ada"}).json()["id"])
    assert tables_with("lovelace") == set()
    assert raw_export(api) == as_sent(his)


def test_every_record_of_a_chain_is_masked(api):
    api.project.masked = ["email"]
    api.project.save()
    send_each(api.project, logged_calls(conversation(4, "ada@example.org ")))

    assert Original.objects.filter(depth=3).exists()
    assert tables_with("ada@example.org") == set()


def test_a_large_record_is_compressed_against_the_whole_of_the_earlier_one():
    earlier = noise(0, 3 << 20).encode()
    later = b"head" + earlier + b"tail"
    frame = compress_delta(later, earlier=earlier)

    assert len(frame) < 5000
    assert decompress_delta(frame, earlier=earlier) == later
    with pytest.raises(zstandard.ZstdError):
        decompress_delta(frame, earlier=earlier[::-1])
