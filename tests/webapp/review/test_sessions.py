import re

from tests.webapp.helpers import store, trace
from tests.webapp.pages import text_of_page

SESSION = "visit/1 <b>"
URL = "/p/shop/sessions/by-id/?id=visit%2F1%20%3Cb%3E"


def test_a_session_reads_in_order_of_time_with_only_the_users_feedback(project, signed_in):
    labels = [
        {"verdict": "bad", "source": source, "note": f"Said by a {source}."}
        for source in ("user", "reviewer", "judge")
    ]
    later, *_ = store(
        project,
        trace("Second?", session_id=SESSION, timestamp="2026-01-02T00:00:00Z", labels=labels[:1]),
        trace("First?", session_id=SESSION, timestamp="2026-01-01T00:00:00Z", labels=labels[1:]),
        trace("Elsewhere?", session_id="other"),
    )
    reviewer = signed_in("reviewer")
    assert URL in reviewer.get(f"/p/shop/traces/{later.pk}/").text

    page = reviewer.get(URL).text
    assert re.findall(r"First\?|Second\?|Elsewhere\?|Said by a \w+", page)[:3] == [
        "First?",
        "Second?",
        "Said by a user",
    ]
    assert [
        text for text in ("Elsewhere", "by a reviewer", "by a judge", "<b>") if text in page
    ] == []

    listed = text_of_page(reviewer.get("/p/shop/sessions/"))
    assert re.findall(r"<td>(\d+)</td>", listed) == ["1", "2"]
    assert URL in listed
    assert ("Second?" in listed, "First?" in listed) == (True, False)


def test_a_long_session_has_pages(project, signed_in):
    store(project, *(trace(f"Question {n}?", session_id=SESSION) for n in range(12)))
    viewer = signed_in("viewer")
    assert "Later conversations" in viewer.get(URL).text
    assert re.findall(r">Conversation (\d+)<", viewer.get(f"{URL}&page=2").text) == ["11", "12"]


def test_an_unknown_or_empty_session_lists_nothing_and_says_so(project, signed_in):
    store(project, trace())
    viewer = signed_in("viewer")
    for query in ("", "?id=", "?id=nobody&page=x", "?id=%00"):
        assert "No trace belongs" in viewer.get(f"/p/shop/sessions/by-id/{query}").text
    assert "Send a <code>session_id</code>" in viewer.get("/p/shop/sessions/").text
