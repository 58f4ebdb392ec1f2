import pytest

from learning.datasets.first_difference import (
    ClosestPass,
    FirstDifference,
    LabelledAttempt,
    closest_pass,
    first_difference_from,
)
from learning.datasets.labels import Label, interpret
from learning.datasets.read_only_tools import looks_read_only
from learning.types import Conversation
from learning.types.tool_calls import ToolCall
from tests.attempts import LOOK, OVERPAY, REFUND, attempt

OTHER_LOOK = ToolCall("get_order", {"id": 8})
SEARCH = ToolCall("search_policy", {"topic": "refunds"})
CLOSE = ToolCall("close_ticket", {})


def judged(messages, good, *more):
    conversation = Conversation(messages)
    return LabelledAttempt(conversation, interpret(conversation, [Label(0, good), *more]))


def difference_of(failure, passing, read_only=()):
    found = first_difference_from(judged(failure, False), judged(passing, True), read_only)
    return found and (found.turn, found.difference)


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("failure", "passing", "expected"),
    [
        ([OTHER_LOOK, SEARCH, LOOK, OVERPAY], [LOOK, REFUND], (7, "write")),
        ([CLOSE, LOOK, OVERPAY], [LOOK, REFUND, CLOSE], (5, "write")),
        ([LOOK, REFUND, REFUND], [LOOK, REFUND], (5, "write")),
        ([LOOK, SEARCH], [LOOK, REFUND], (3, "missing_write")),
        ([SEARCH, OTHER_LOOK], [LOOK], (3, "read")),
        ([], [LOOK, REFUND], (1, "reply")),
        ([LOOK, REFUND], [LOOK, REFUND], None),
    ],
)
def test_the_most_telling_difference_in_calls_is_the_first_difference(failure, passing, expected):
    assert difference_of(attempt(*failure), attempt(*passing)) == expected


def test_reworded_free_text_is_no_difference():
    summaries = ("The customer wants a refund for order 7.", "Customer wants a refund of order 7")
    one, other = (ToolCall("escalate", {"summary": summary}) for summary in summaries)
    assert difference_of(attempt(one, OVERPAY), attempt(other, REFUND)) == (3, "write")


def test_a_tool_that_is_marked_read_only_is_a_read():
    failure = attempt(ToolCall("weather", {}), OVERPAY)
    assert difference_of(failure, attempt(REFUND)) == (1, "write")
    assert difference_of(failure, attempt(REFUND), {"weather"}) == (3, "write")


def test_a_read_is_known_by_the_first_verb_in_its_name():
    names = ["get_order", "orders.search", "findUser", "add_to_list", "getaway", "refund"]
    assert [looks_read_only(name) for name in names] == [True, True, True, False, False, False]


def test_replies_are_compared_only_while_the_user_says_the_same():
    passing = chat("Hi", "Hello!", "When do you open?", "At 9.", "Thanks", "Bye.")
    wrong_hour = chat("hi!", "Good day.", "When do you open?", "At 11.", "Odd.", "Bye.")
    other_question = chat("Hi", "Good day.", "When do you close?", "At 11.")
    assert difference_of(wrong_hour, passing) == (3, "reply")
    assert difference_of(other_question, passing) is None


def test_a_short_reply_is_the_first_difference_where_nothing_else_differs():
    failure = chat("Hi", "Hello!", "Which desk?", "billing")
    assert difference_of(failure, chat("Hi", "Hello!", "Which desk?", "shipping")) == (3, "reply")


def test_a_turn_that_is_flagged_good_is_never_proposed():
    failure = judged(attempt(CLOSE, OVERPAY), False, Label(1, True, turn=1))
    assert first_difference_from(failure, judged(attempt(REFUND), True)).turn == 3


def test_the_pass_that_is_followed_for_longest_is_chosen_and_none_of_its_values_are_told():
    failure = judged(attempt(CLOSE, OVERPAY), False)
    passes = [judged(attempt(REFUND), True), judged(attempt(CLOSE, REFUND), True)]
    reason = "The passing conversation called refund with another value for amount."
    assert closest_pass(failure, passes) == ClosestPass(1, FirstDifference(3, "write", reason))
    assert closest_pass(failure, []) is None
