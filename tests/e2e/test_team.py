import re

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import CURRENT, assert_usable, create_admin, follow, keys, press, sign_in
from tests.support import wait_for
from tests.webapp.helpers import trace

RUBRIC = b"""
terms:
  - {kind: check, name: Says when, check: matches, pattern: today}
"""


@pytest.mark.slow
def test_two_reviewers_share_queues_and_an_admin_watches_quality(page, browser, installation):
    installation.up("--no-inference")
    app = installation.project("shop")
    home = f"{installation.url}/p/shop"
    create_admin(page, installation)

    page.goto(f"{home}/rubric/")
    page.get_by_text("Replace the draft with a YAML file").click()
    file = {"name": "rubric.yaml", "mimeType": "text/yaml", "buffer": RUBRIC}
    page.get_by_label("YAML file").set_input_files(file)
    press(page, "Load")
    press(page, "Save as a new version")
    page.get_by_text("What changed from version 1").click()
    expect(page.locator("ins", has_text="Says when")).to_be_visible()
    assert_usable(page)

    page.goto(f"{home}/rules/new/")
    page.get_by_label("Name").fill("quality")
    assert_usable(page)
    press(page, "Start scoring")
    replies = ["It ships today."] * 40 + ["No idea."] * 40
    app.post(
        "/api/v1/traces", json=[trace(f"Order {n}?", reply) for n, reply in enumerate(replies)]
    )
    pair = {"messages": trace()["messages"][:-1], "first": "Today.", "second": "Soon."}
    app.post("/api/v1/comparisons", json=pair).raise_for_status()

    for tab in ("privacy", "audit", "people"):
        page.goto(f"{home}/settings/{tab}/")
        assert_usable(page)
    page.get_by_label("For whom").fill("The second reviewer")
    press(page, "Create an invitation")
    other = browser.new_page()
    other.goto(page.locator("#invitation").inner_text())
    sign_in(other, "Create an account and join", "grace")
    expect(other.get_by_role("link", name="Review", exact=True)).to_be_visible()
    other.goto(f"{home}/review/start/")
    for address in ("operations/", "api/v1/docs"):
        page.goto(f"{installation.url}/{address}")
        expect(page.get_by_text(re.compile("Judging|/api/v1/feedback")).first).to_be_visible()
    page.goto(f"{home}/review/start/")
    seen = [keys(desk, "g") for _ in range(12) for desk in (page, other)]
    assert len(set(seen)) == 24
    wait_for(lambda: app.get("/api/v1/export").text.count('"reviewer"') == 24)

    page.goto(f"{home}/review/")
    page.get_by_label("Name").fill("both")
    page.get_by_label("Given to a second reviewer").fill("100")
    assert_usable(page)
    press(page, "Create and start")
    first = {keys(page, "g") for _ in range(4)}
    other.goto(page.url)
    assert {keys(other, "b" if n else "g") for n in range(4)} == first
    expect(other.locator(CURRENT)).to_be_visible()
    expect(other.get_by_text("Not saved yet")).to_be_hidden()
    for voter in (page, other):
        voter.goto(f"{home}/review/compare/")
        if voter is page:
            assert_usable(page)
        voter.keyboard.press("0")
        expect(voter.get_by_text("No pair is waiting")).to_be_visible()
    follow(page, "See the results")
    settle = page.get_by_role("button", name="Settle as bad")
    expect(settle).to_have_count(3)
    assert_usable(page)
    settle.first.click()
    expect(settle).to_have_count(2)

    page.goto(f"{home}/overview/")
    alert = page.get_by_role("alert")
    for _ in range(120):
        if alert.count():
            break
        page.wait_for_timeout(500)
        page.reload()
    expect(alert).to_contain_text("quality passed 0% of the latest 40 traces, down from 100%")
    assert_usable(page)
    follow(page, "See the failures")
    expect(page.get_by_text("The judge's reason").first).to_be_visible()
    assert_usable(page)
    page.go_back()
    press(page, "Dismiss")
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    expect(alert).to_have_count(0)
