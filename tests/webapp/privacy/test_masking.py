import json

from tests.spans import chat, chat_span, deliver, span
from tests.webapp.furnishing import tables_with
from tests.webapp.helpers import store, trace
from webapp.privacy.models import Erasure

EMAIL = "ada@example.org"
CARD = "4111 1111 1111 1111"
SAID = f"I am {EMAIL}, and my card is {CARD}."


def send_by_every_route(api):
    call = {"id": "c", "type": "function", "function": {"name": "mail", "arguments": ""}}
    call["function"]["arguments"] = json.dumps({"to": EMAIL})
    whole = trace(SAID, id="t", user_id=EMAIL, metadata={"who": EMAIL}, tags=[EMAIL])
    whole["messages"][-1]["tool_calls"] = [call]
    whole["labels"] = [{"verdict": "bad", "note": SAID}]
    assert api.post("/traces", [whole, {"messages": SAID}]).json()["accepted"] == 1
    api.post("/traces", b'{"messages": "%b' % SAID.encode())
    api.post("/feedback", {"trace_id": "later", "verdict": "bad", "correction": SAID})
    api.post("/outcomes", {"session_id": EMAIL, "name": "solved", "value": 1})
    api.post("/comparisons", {"messages": chat(SAID), "first": SAID, "second": "No."})
    spans = [chat_span(1, 1, chat(SAID, "Noted.")), span(1, 999, {"user.id": EMAIL})]
    deliver(api, [*spans, chat_span(2, 1, [], more={"note": SAID})])


def test_nothing_is_masked_unless_asked(api):
    send_by_every_route(api)
    assert len(tables_with(EMAIL)) >= 7


def test_masked_data_reaches_no_table_and_a_repeat_is_still_known(api):
    api.post("/privacy", {"masked": ["email", "card"]}, "PUT")
    send_by_every_route(api)
    assert (tables_with(EMAIL), tables_with(CARD), tables_with("example")) == (set(), set(), set())
    before = api.export()
    stored = api.traces()
    assert len({record["user_id"] for record in stored if record["user_id"]}) == 1
    assert api.get("/traces/t").json()["messages"][1]["content"].startswith("I am [email-")
    assert api.post("/traces", trace(SAID)).json()["accepted"] == 1
    assert api.post("/traces", trace(SAID)).json()["duplicates"] == 1
    assert api.post("/traces", before).json()["accepted"] == 0


def test_a_user_is_erased_by_the_id_that_was_masked(project, api):
    api.post("/privacy", {"masked": ["email"]}, "PUT")
    api.post("/traces", [trace(user_id=EMAIL), trace(id="kept", user_id="bo@example.org")])
    Erasure.perform(api.post("/erasures", {"user_id": EMAIL}).json()["id"])
    assert [record["id"] for record in api.traces()] == ["kept"]


def test_a_customer_keeps_their_split_when_masking_begins(project, api):
    def splits(name):
        records = [trace(id=f"{name}{n}", group=f"c{n}@example.org") for n in range(30)]
        return [record.split for record in store(project, *records)]

    before = splits("before")
    api.post("/privacy", {"masked": ["email"]}, "PUT")
    project.refresh_from_db()
    assert splits("after") == splits("after") == before


def test_filters_and_search_find_masked_traces_by_the_real_value(project, api):
    def send(name, email, phone):
        fields = {"user_id": email, "session_id": email, "tags": [email]}
        metadata = {"contact": {"email": email, "phone": phone.replace("-", "")}}
        text = f"Refund {email}, on {phone}."
        api.post("/traces", trace(text, id=name, metadata=metadata, **fields))

    send("before", EMAIL, "415-555-0134")
    api.post("/privacy", {"masked": ["email", "phone"]}, "PUT")
    send("after", EMAIL, "415-555-0134")
    send("other", "bo@example.org", "415-555-0199")

    def found(**conditions):
        return sorted(record["id"] for record in api.traces(**conditions))

    for masked in (["email", "phone"], []):
        api.post("/privacy", {"masked": masked}, "PUT")
        for conditions in (
            {"user": EMAIL},
            {"session": EMAIL},
            {"tag": EMAIL},
            {"metadata": f"contact.email={EMAIL}"},
            {"metadata": "contact.phone=4155550134"},
            {"q": EMAIL.upper()},
            {"q": f"refunds {EMAIL} (415) 555-0134"},
        ):
            assert found(**conditions) == ["after", "before"], conditions
    assert found(q="4155550134") == ["after"]
    assert found(q=f"cancel {EMAIL}") == []


def test_an_exports_filter_is_masked_in_the_audit_log(api):
    api.post("/privacy", {"masked": ["email"]}, "PUT")
    api.post("/traces", trace(user_id=EMAIL))
    assert len(api.export(user=EMAIL).splitlines()) == 1
    assert tables_with(EMAIL) == set()
