import re

from learning.types import Reply
from learning.types.tool_calls import ToolCall
from tests.webapp.helpers import store, trace

FLIGHTS = [{"number": "HAT1", "seats": 2}]


def calling(name, arguments, **fields):
    reply = Reply("", (ToolCall(name, arguments),))
    return {"messages": [{"role": "user", "content": name}, reply.as_message(1)]} | fields


def offered(client, stored):
    return re.findall(r'data-for="(.*?)"', client.get(f"/p/shop/traces/{stored.pk}/").text)


def test_a_trace_without_definitions_is_offered_the_projects_tools(project, signed_in):
    client = signed_in("reviewer")
    defined = calling("pay", {}, tools=[{"function": {"name": "pay"}}])
    plain, looking, paying = store(project, trace(), calling("look", {"id": 7}), defined)
    assert offered(client, plain) == ["look", "pay"]
    store(project, calling("book", {"flights": FLIGHTS}))
    assert offered(client, looking) == ["look", "book", "pay"]
    assert offered(client, paying) == ["pay"]

    form = {"verdict": "bad", "tool": "book", "argument.flights": '[{"number": "HAT2"}]'}
    client.post(f"/p/shop/traces/{looking.pk}/flag/", form)
    call = {"name": "book", "arguments": {"flights": [{"number": "HAT2"}]}}
    assert project.labels.get().corrected_call == call


def test_a_lists_items_must_fit_their_schema(project, signed_in):
    flight = {"properties": {"number": {}, "seats": {"type": "integer"}}, "required": ["number"]}
    properties = {
        "flights": {"type": "array", "items": flight},
        "bagIds": {"type": "array", "items": {"type": "integer"}},
    }
    tools = [{"function": {"name": "book", "parameters": {"properties": properties}}}]
    [stored] = store(project, trace(tools=tools))
    client = signed_in("reviewer")
    for name, typed, cause in (
        ("flights", '[{"number": 1}, {"seats": 1}]', "number is missing in item 2 of flights."),
        ("flights", '[{"number": 1, "seats": "two"}]', "seats in item 1 of flights must be a"),
        ("bagIds", '[1, "x"]', "Item 2 of bagIds must be a JSON integer."),
    ):
        form = {"verdict": "bad", "tool": "book", f"argument.{name}": typed}
        assert cause in client.post(f"/p/shop/traces/{stored.pk}/flag/", form).text
    assert not project.labels.exists()
