import json

import pytest

from learning.types import Reply
from learning.types.tool_calls import ToolCall
from tests.webapp.helpers import store
from webapp.traces.chat_rows import chat_rows

PROPERTIES = {
    "id": {"type": "integer"},
    "code": {"type": "string"},
    "why": {"enum": ["late", "lost"]},
    "items": {"type": "array"},
    "price": {},
}
SCHEMA = {"properties": PROPERTIES, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]
# Each recorded call's arguments, and what an earlier release stored for them unedited.
ROUND_TRIPS = [
    ({"id": 7, "items": [{"b": 1, "a": 2}]}, {"id": 7, "items": [{"b": 1, "a": 2}]}),
    ({"id": "7", "code": 12, "price": "1.50"}, {"id": 7, "code": "12", "price": 1.5}),
    ({"id": 7, "code": " a\r\nb "}, {"id": 7, "code": "a\nb"}),
    ({"id": 7, "code": "", "why": None}, {"id": 7}),
    ({"id": 7, "code": None}, {"id": 7, "code": "null"}),
    ({"id": 7, "why": "bored", "invented": 1}, {"id": 7}),
]


def stored_with(project, *arguments, content="", **fields):
    reply = Reply(content, tuple(ToolCall("refund", own) for own in arguments))
    messages = [{"role": "user", "content": "Refund me."}, reply.as_message(1)]
    return store(project, {"messages": messages, "tools": TOOLS} | fields)[0]


def as_filled_in(trace, number=0):
    """Return the form as the script fills it from one of the reply's calls."""
    typed = json.loads(chat_rows(trace.messages)[1]["cards"][number]["typed"])
    if typed.get("why") not in PROPERTIES["why"]["enum"]:
        typed.pop("why", None)
    return {"tool": "refund"} | {f"argument.{name}": text for name, text in typed.items()}


@pytest.fixture
def flag(project, signed_in):
    client = signed_in("reviewer")

    def flag_bad(trace, form):
        reply = client.post(f"/p/shop/traces/{trace.pk}/flag/", {"verdict": "bad"} | form)
        assert reply.status_code == 302
        label = project.labels.last()
        assert (label.verdict, label.turn) == ("bad", 1)
        return label.correction, label.corrected_call and label.corrected_call["arguments"]

    return flag_bad


@pytest.mark.parametrize(
    "arguments", [*(recorded for recorded, _ in ROUND_TRIPS), {"id": "seven"}, {}, '{"id": 7, "co']
)
def test_an_unedited_call_is_a_plain_bad_flag(project, flag, arguments):
    trace = stored_with(project, arguments)
    assert flag(trace, as_filled_in(trace)) == ("", None)


def test_any_of_parallel_calls_is_recognised(project, flag):
    trace = stored_with(project, {"id": 7}, {"id": 8})
    assert [flag(trace, as_filled_in(trace, number)) for number in (0, 1)] == [("", None)] * 2
    assert flag(trace, {"tool": "refund", "argument.id": "9"}) == ("", {"id": 9})


@pytest.mark.parametrize(
    ("edit", "arguments"),
    [
        ({"argument.code": "1.00"}, {"id": 7, "code": "1.00", "why": "late"}),
        ({"argument.code": ""}, {"id": 7, "why": "late"}),
        ({"argument.why": ""}, {"id": 7, "code": "1.0"}),
        ({"argument.items": "[]"}, {"id": 7, "code": "1.0", "why": "late", "items": []}),
    ],
)
def test_a_small_edit_is_a_correction(project, flag, edit, arguments):
    trace = stored_with(project, {"id": 7, "code": "1.0", "why": "late"})
    assert flag(trace, as_filled_in(trace) | edit) == ("", arguments)


def test_unchanged_text_is_kept_only_where_it_says_something_of_the_calls(project, flag):
    text = {"correction": " One\r\nmoment. "}
    assert flag(stored_with(project, content="One\nmoment."), text) == ("", None)
    trace = stored_with(project, {"id": 7}, content="One\nmoment.")
    assert flag(trace, text | as_filled_in(trace)) == ("", None)
    assert flag(trace, text) == ("One\nmoment.", None)
    assert flag(trace, text | {"tool": "refund", "argument.id": "8"}) == ("One\nmoment.", {"id": 8})


def test_an_unedited_call_stays_beside_corrected_text(project, flag):
    trace = stored_with(project, {"id": 7}, content="Refunding $200.")
    form = as_filled_in(trace) | {"correction": "Refunding $20."}
    assert flag(trace, form) == ("Refunding $20.", {"id": 7})


def test_a_stored_repeat_is_not_shown_as_a_correction(project, signed_in):
    client = signed_in("reviewer")

    def is_shown(recorded, corrected):
        call = {"name": "refund", "arguments": corrected}
        label = {"verdict": "bad", "source": "reviewer", "author": "ada", "corrected_call": call}
        trace = stored_with(project, recorded, labels=[label])
        return "Should call" in client.get(f"/p/shop/traces/{trace.pk}/").text

    assert [is_shown(*pair) for pair in ROUND_TRIPS] == [False] * len(ROUND_TRIPS)
    assert is_shown({"id": 7}, {"id": 8})
