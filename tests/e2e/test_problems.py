import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.e2e.browsing import CURRENT, PATIENCE, assert_usable, create_admin, follow, keys, press
from tests.e2e.test_browser import ask
from tests.webapp.helpers import trace

NOTES = [
    "It does not name the kind.",
    "No kind is named.",
    "The name of the kind is missing.",
    "It should name a kind, and names none.",
]
RULE = {"window_minutes": 0, "ramp_percent": [100], "holdback_percent": 0}


def failure(number, text, kind):
    note = NOTES[number % len(NOTES)]
    label = {"verdict": "bad", "correction": kind, "note": note, "source": "reviewer"}
    return trace(text, "?", labels=[label])


def serve_and_rate(app, questions):
    for text, kind in questions:
        reply_id, reply = ask(app, text)
        verdict = {"verdict": "good"} if reply == kind else {"verdict": "bad", "note": NOTES[0]}
        app.post("/api/v1/feedback", json={"trace_id": reply_id} | verdict).raise_for_status()


def search(page, project_url):
    """Search on the list of problems, and wait until that has ended."""
    page.goto(f"{project_url}/problems/")
    page.get_by_role("button", name="Search now").click(timeout=PATIENCE)
    expect(page.get_by_role("button", name="Search now")).to_be_visible(timeout=PATIENCE)


@pytest.mark.slow
def test_a_problem_is_found_fixed_by_a_run_and_closed_by_the_release(page, installation):
    installation.up()
    app = installation.project("shop")
    project_url = f"{installation.url}/p/shop"
    app.patch("/api/v1/preferences", json={"release_rule": RULE}).raise_for_status()
    create_admin(page, installation)
    page.goto(f"{project_url}/problems/")
    expect(page.get_by_text("No problem is open.")).to_be_visible()
    assert_usable(page)

    failures = [failure(number, *pair) for number, pair in enumerate(tiny.questions(200))]
    unlabelled = [text for text, _ in tiny.questions(12, start=200)]
    traffic = failures + [trace(text, "?") for text in unlabelled]
    app.post("/api/v1/traces", json=traffic).raise_for_status()
    search(page, project_url)
    expect(page.get_by_role("row")).to_have_count(2)
    assert_usable(page)

    page.get_by_role("link", name="kind").click()
    page.get_by_text("Rename, merge or split").click()
    page.get_by_label("Name", exact=True).fill("Names no kind")
    press(page, "Rename")
    press(page, "Fix this")
    expect(page.get_by_role("link", name="Review them")).to_be_visible(timeout=PATIENCE)
    assert_usable(page)
    problem_url = page.url

    follow(page, "Review them")
    expect(page.locator(CURRENT)).to_be_visible()
    assert any(text in page.locator(CURRENT).inner_text() for text in unlabelled)
    keys(page, "s")
    page.goto(problem_url)
    follow(page, "Open it in the editor")
    expect(page.locator(".term").last.get_by_label("Name")).to_have_value("Avoids problem 1")

    page.goto(problem_url)
    press(page, "Retrain")
    follow(page, "See release 1")
    expect(page.locator("h1 + .badge")).to_have_text("Live test", timeout=PATIENCE)
    serve_and_rate(app, tiny.questions(60, start=250))
    page.get_by_role("button", name="Promote run-1").click(timeout=PATIENCE)
    expect(page.locator("h1 + .badge")).to_have_text("Promoted")

    search(page, project_url)
    follow(page, "Names no kind")
    expect(page.locator("h1 + .badge")).to_have_text("Closed")
    expect(page.get_by_text("Release 1 closed it. By user labels")).to_be_visible()
    assert_usable(page)
    follow(page, "Release 1")
    expect(page.get_by_role("row", name="Names no kind").locator("strong")).to_have_text(
        ["100.0%", "0.0%"]
    )
    assert_usable(page)
