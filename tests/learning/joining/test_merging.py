"""What a conversation takes from the details of its calls."""

import pytest

from learning.joining.exchange import split_into_exchanges
from tests.learning.joining.calls import call, chat, traces_of

FIRST_TURN = chat("Hi", "Hello")
SECOND_TURN = chat("Hi", "Hello", "Refund?", "Done")


def merged(first, second):
    [trace] = traces_of(call("a", FIRST_TURN, trace=first), call("b", SECOND_TURN, 1, trace=second))
    return trace


def tool(name, description=""):
    return {"type": "function", "function": {"name": name, "description": description}}


def test_details_add_up_and_the_first_call_wins_a_disagreement():
    trace = merged(
        {"tags": ["web", "new"], "metadata": {"plan": "free"}, "warnings": ["Two."]},
        {
            "tags": ["new", "refund"],
            "metadata": {"plan": "paid", "order": 7},
            "warnings": ["One.", "Two."],
            "model": "small",
        },
    )

    assert trace.tags == ["web", "new", "refund"]
    assert trace.metadata == {"plan": "free", "order": 7}
    assert trace.warnings == ["One.", "Two."]
    assert trace.model == "small"


def test_each_tool_is_listed_once_as_it_was_first_defined():
    trace = merged(
        {"tools": [tool("pay", "First"), {"type": "web_search", "size": 1}]},
        {"tools": [{"size": 1, "type": "web_search"}, tool("pay", "Second"), tool("refund")]},
    )

    assert trace.tools == [tool("pay", "First"), {"type": "web_search", "size": 1}, tool("refund")]


@pytest.mark.parametrize(
    ("first", "second", "split"),
    [
        (None, None, None),
        (None, "train", "train"),
        ("train", "validation", "validation"),
        ("held-out", "train", "held-out"),
        ("validation", "held-out", "held-out"),
    ],
)
def test_the_split_that_is_furthest_from_training_holds(first, second, split):
    assert merged({"split": first}, {"split": second}).split == split


def test_a_call_takes_its_own_details_along_when_it_leaves_a_conversation():
    stored = merged({"tags": ["web"]}, {"tags": ["refund"], "metadata": {"order": 7}})
    stored.tags.append("reviewed")
    earlier_branch = call("c", chat("Hi", "Hello", "Exchange?", "Sure"), 0.5)

    stayed, left = traces_of(*split_into_exchanges(stored), earlier_branch)

    assert (stayed.id, stayed.tags, stayed.metadata) == ("a", ["web", "reviewed"], {})
    assert (left.id, left.tags, left.metadata) == ("b", ["refund", "reviewed"], {"order": 7})
