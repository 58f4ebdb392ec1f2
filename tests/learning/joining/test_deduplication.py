"""One call that is reported several times."""

import pytest

from learning.joining.deduplication import merge_duplicates
from learning.joining.exchange import Exchange, split_into_exchanges
from tests.learning.joining.calls import call, chat, keys_by_trace, traces_of

MESSAGES = chat("Hi", "Hello")


def span(name, second=0, messages=MESSAGES, thread="thread", **fields):
    return call(f"{thread}-{name}", messages, second, thread=thread, span=name, **fields)


def empty_span(name, **fields):
    """Return the span of an SDK that captures no content."""
    record = span(name, messages=[{"role": "assistant"}], incomplete=True, **fields).record
    return Exchange.of(record, True)


def test_a_repeated_delivery_changes_nothing():
    [stored] = traces_of(call("a", MESSAGES))

    assert traces_of(*split_into_exchanges(stored), call("a", MESSAGES)) == [stored]


def test_two_calls_with_the_same_words_are_not_duplicates():
    assert keys_by_trace(call("a", MESSAGES), call("b", MESSAGES)) == [["a"], ["b"]]


def test_a_second_sdk_adds_its_id_and_what_the_first_left_out():
    first = span("1", id="reply", usage={"prompt_tokens": 5}, request_settings={"top_p": 0.5})
    second = span(
        "2",
        id="reply",
        model="small",
        usage={"prompt_tokens": 6, "cost": 0.1},
        request_settings={"top_p": 0.9, "max_tokens": 8},
    )

    [merged] = merge_duplicates([second, first])

    assert merged.merged_from == [second, first]
    assert merged.call.key == "thread-1"
    assert merged.call.aliases == ["thread-2"]
    assert merged.call.model == "small"
    assert merged.call.usage == {"prompt_tokens": 5, "cost": 0.1}
    assert merged.call.request_settings.as_request() == {"top_p": 0.5, "max_tokens": 8}


@pytest.mark.parametrize(("second", "count"), [(1, 1), (3, 2)])
def test_spans_with_no_reply_id_are_one_call_only_while_they_overlap(second, count):
    spans = [span("1", latency_ms=2000), span("2", second, latency_ms=500)]

    assert len(merge_duplicates(spans)) == count


def test_overlapping_spans_with_different_reply_ids_are_two_calls():
    spans = [span("1", id="one", latency_ms=2000), span("2", id="two", latency_ms=2000)]

    assert merge_duplicates(spans) == spans


@pytest.mark.parametrize("difference", [{"thread": "other"}, {"messages": chat("Bye", "Hello")}])
def test_a_reply_id_that_a_cache_repeats_does_not_make_a_duplicate(difference):
    spans = [span("1", id="cached"), span("2", id="cached", **difference)]

    assert merge_duplicates(spans) == spans


@pytest.mark.parametrize(
    ("gateway_fields", "span_fields"),
    [({"id": "reply"}, {"id": "reply"}), ({"thread": "thread", "parent_span": "1"}, {})],
)
def test_the_gateways_record_wins_over_the_span_that_called_it(gateway_fields, span_fields):
    served_messages = chat("Hi, as it was served", "Hello")
    served = call("served", served_messages, candidate="tuned", **gateway_fields)
    traced = span("1", request_settings={"top_p": 0.5}, trace={"user_id": "al"}, **span_fields)

    [trace] = traces_of(traced, served)

    [merged] = trace.calls
    assert trace.messages == served_messages
    assert trace.user_id == "al"
    assert (merged.key, merged.aliases, merged.span) == ("served", ["thread-1"], "1")
    assert merged.request_settings is None


def test_a_span_without_messages_adds_its_usage_to_the_gateways_record():
    served = call("served", MESSAGES, id="reply", candidate="tuned")

    [trace] = traces_of(empty_span("1", id="reply", usage={"cost": 0.1}), served)

    assert trace.messages == MESSAGES
    assert trace.calls[0].usage == {"cost": 0.1}
    assert not trace.incomplete


def test_a_span_without_messages_is_left_out_when_nothing_else_reports_its_call():
    assert keys_by_trace(empty_span("1"), call("a", MESSAGES)) == [["a"]]
