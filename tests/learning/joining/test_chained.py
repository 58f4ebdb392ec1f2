"""Calls to stateful APIs, which hold only their new messages."""

import pytest

from learning.formats.native import UNNAMED_CALL
from learning.joining.exchange import split_into_exchanges
from tests.learning.joining.calls import (
    SYSTEM,
    call,
    chat,
    keys_by_trace,
    texts_of,
    tool_call,
    tool_result,
    traces_of,
)

SESSION = {"session_id": "session"}


def first_call():
    return call("a", [SYSTEM, *chat("Hi", "Hello")], id="resp_a")


def second_call():
    return call("b", [SYSTEM, *chat("Refund?", "Done")], 1, id="resp_b", follows="resp_a")


def test_a_call_takes_the_history_of_the_reply_that_it_names():
    third = call("c", chat("Thanks", "Bye"), 2, follows="resp_b")

    [trace] = traces_of(third, second_call(), first_call())

    assert texts_of(trace) == ["Be brief.", "Hi", "Hello", "Refund?", "Done", "Thanks", "Bye"]
    assert [(record.start, record.turn) for record in trace.calls] == [(0, 2), (3, 4), (5, 6)]
    assert not trace.incomplete


def test_a_history_that_was_recorded_as_well_is_not_doubled():
    messages = [SYSTEM, *chat("Hi", "Hello", "Refund?", "Done")]

    [trace] = traces_of(first_call(), call("b", messages, 1, follows="resp_a"))

    assert trace.messages == messages


def test_a_call_is_incomplete_until_the_reply_that_it_names_arrives():
    [waiting] = traces_of(second_call())
    [whole] = traces_of(*split_into_exchanges(waiting), first_call())

    assert waiting.incomplete
    assert not whole.incomplete
    assert texts_of(whole) == ["Be brief.", "Hi", "Hello", "Refund?", "Done"]


def test_a_stored_call_keeps_its_history_where_the_earlier_call_is_not_loaded():
    [stored] = traces_of(first_call(), second_call())

    [trace] = traces_of(split_into_exchanges(stored)[-1])

    assert trace.messages == stored.messages
    assert not trace.incomplete


def test_a_tool_result_continues_the_call_that_asked_for_it():
    answer = {"role": "assistant", "content": "It has shipped."}
    calls = [
        call("a", [*chat("Where?"), tool_call("t1")], thread="thread"),
        call("b", [*chat("When?"), tool_call("t2")], 1, thread="thread"),
        call("c", [tool_result("t1"), answer], 2, thread="thread"),
    ]

    assert keys_by_trace(*calls) == [["a", "c"], ["b"]]


@pytest.mark.parametrize(
    ("prompt_tokens", "keys"), [(None, [["a", "b"]]), (40, [["a", "b"]]), (20, [["a"], ["b"]])]
)
def test_with_no_id_the_token_counts_show_whether_a_session_went_on(prompt_tokens, keys):
    stateful = {"trace": SESSION, "follows": UNNAMED_CALL}
    first = call("a", chat("Hi", "Hello"), usage={"prompt_tokens": 20}, **stateful)
    second = call("b", chat("Why?", "So"), 1, usage={"prompt_tokens": prompt_tokens}, **stateful)

    assert keys_by_trace(first, second) == keys


def test_two_agents_in_one_session_are_told_apart_by_their_system_prompts():
    stateful = {"trace": SESSION, "follows": UNNAMED_CALL}
    calls = [
        call("a", [SYSTEM, *chat("Hi", "Hello")], **stateful),
        call("b", chat("Name this chat", "A greeting"), 1, **stateful),
        call("c", [SYSTEM, *chat("Refund?", "Done")], 2, **stateful),
    ]

    assert keys_by_trace(*calls) == [["a", "c"], ["b"]]


def test_calls_that_name_each_other_are_both_kept():
    one = call("a", chat("Hi", "Hello"), id="resp_a", follows="resp_b")
    other = call("b", chat("Refund?", "Done"), 1, id="resp_b", follows="resp_a")

    [trace] = traces_of(one, other)

    assert sorted(record.key for record in trace.calls) == ["a", "b"]
    assert trace.incomplete
