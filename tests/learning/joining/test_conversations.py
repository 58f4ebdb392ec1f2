"""Which calls continue each other, and which branch off."""

import pytest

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

FIRST_TURN = chat("Hi", "Hello")
SECOND_TURN = chat("Hi", "Hello", "Refund?", "Done")
THIRD_TURN = chat("Hi", "Hello", "Refund?", "Done", "Thanks", "Bye")


def test_a_call_continues_the_call_whose_messages_it_begins_with():
    [trace] = traces_of(call("b", SECOND_TURN, 1), call("a", FIRST_TURN), call("c", THIRD_TURN, 2))

    assert trace.id == "a"
    assert trace.messages == THIRD_TURN
    assert [(record.key, record.turn) for record in trace.calls] == [("a", 1), ("b", 3), ("c", 5)]


def test_a_call_that_was_never_reported_does_not_break_the_conversation():
    assert keys_by_trace(call("a", FIRST_TURN), call("c", THIRD_TURN, 2)) == [["a", "c"]]


def test_another_system_prompt_makes_another_conversation():
    calls = [call("a", FIRST_TURN), call("b", [SYSTEM, *SECOND_TURN], 1)]

    assert keys_by_trace(*calls) == [["a"], ["b"]]


def test_an_echoed_reply_may_lack_its_reasoning_and_change_its_spacing():
    reply = tool_call("t1", '{"order": 7, "full": true}') | {"reasoning_content": "Look it up."}
    echo = tool_call("t1", '{"full":true,"order":7}')
    answer = {"role": "assistant", "content": "It has shipped."}

    [trace] = traces_of(
        call("a", [*chat("Where?"), reply]),
        call("b", [*chat("Where?\n"), echo, tool_result("t1"), answer], 1),
    )

    assert trace.messages == [*chat("Where?"), reply, tool_result("t1"), answer]


def test_the_later_of_two_branches_is_a_trace_of_its_own():
    edited = call("b", chat("Hi", "Hello", "Exchange?", "Sure"), 2)

    original, branch = traces_of(edited, call("c", SECOND_TURN, 1), call("a", FIRST_TURN))

    assert [record.key for record in original.calls] == ["a", "c"]
    assert [record.key for record in branch.calls] == ["b"]
    assert texts_of(branch) == ["Hi", "Hello", "Exchange?", "Sure"]


def test_a_conversation_goes_on_from_the_retry_whose_reply_was_used():
    discarded = call("a", chat("Hi", "Go away"))
    retry = call("b", FIRST_TURN, 1)

    assert keys_by_trace(discarded, retry, call("c", SECOND_TURN, 2)) == [["a"], ["b", "c"]]


@pytest.mark.parametrize("field", ["user_id", "session_id", "group"])
def test_conversations_that_open_alike_are_told_apart_by(field):
    calls = [
        call("a", FIRST_TURN, trace={field: "one"}),
        call("b", FIRST_TURN, 1, trace={field: "two"}),
        call("c", SECOND_TURN, 2, trace={field: "two"}),
        call("d", THIRD_TURN, 3, trace={field: "three"}),
    ]

    assert keys_by_trace(*calls) == [["a"], ["b", "c"], ["d"]]


def test_a_call_of_the_same_thread_continues_it_before_an_earlier_call_of_another():
    calls = [
        call("a", FIRST_TURN, thread="one"),
        call("b", SECOND_TURN, 1, thread="two"),
        call("c", SECOND_TURN, 2, thread="one"),
    ]

    assert keys_by_trace(*calls) == [["a", "c"], ["b"]]


@pytest.mark.parametrize(("user", "keys"), [("", [["a", "b"]]), ("bo", [["a"], ["b"]])])
def test_within_a_thread_a_call_may_omit_the_user_but_not_name_another(user, keys):
    first = call("a", FIRST_TURN, trace={"user_id": "al"}, thread="one")
    second = call("b", SECOND_TURN, 1, trace={"user_id": user}, thread="one")

    assert keys_by_trace(first, second) == keys


def test_a_stored_trace_is_taken_apart_to_admit_a_late_call():
    [stored] = traces_of(call("a", FIRST_TURN), call("c", THIRD_TURN, 2))

    assert keys_by_trace(*split_into_exchanges(stored), call("b", SECOND_TURN, 1)) == [
        ["a", "b", "c"]
    ]


def test_the_hashes_of_a_conversation_are_a_stored_format():
    messages = [SYSTEM, *chat("Where?"), tool_call("t1"), tool_result("t1"), *FIRST_TURN]

    assert call("a", messages).prefix_hashes == [
        "595e0afbe186df80d96e31b670f70868",
        "4b8974c46fd7d9c0284b09573001306c",
    ]
