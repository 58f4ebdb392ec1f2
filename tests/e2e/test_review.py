import json

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import CURRENT, assert_usable, create_admin, keys
from tests.support import shared, wait_for
from tests.webapp.helpers import trace


@pytest.mark.slow
def test_fifty_agent_conversations_are_flagged_by_keyboard_alone(page, installation):
    file = shared("data/tau-airline/gpt-4o-airline.json")
    installation.up("--no-inference")
    app = installation.project("shop")
    assert (
        installation.run("import", file, "--project=shop", "--column=messages=traj").returncode == 0
    )
    create_admin(page, installation)
    page.goto(f"{installation.url}/p/shop/review/start/")

    def labels():
        lines = app.get("/api/v1/export", params={"label": "any"}).text.splitlines()
        return [
            (record["messages"], label)
            for record in map(json.loads, lines)
            for label in record["labels"]
        ]

    seen = [keys(page, "s"), keys(page, "g")]
    keys(page, "u")
    expect(page.locator(CURRENT)).to_have_attribute("data-trace", seen[1])
    keys(page, "b", "j", "r", "=tone", "Escape", "c", "=Sorry, go on.", "Escape", "Enter")
    seen += [keys(page, *(["g"] if n % 2 else ["b", "b"])) for n in range(46)]

    while not page.locator(f"{CURRENT} .tool").count():
        seen.append(keys(page, "s"))
    replies = page.locator(f"{CURRENT} [data-turn]").all()
    steps = next(n for n, reply in enumerate(replies, 1) if reply.locator(".tool").count())
    seen.append(keys(page, *["j"] * steps, "t", "Tab", "Control+a", "=other", "Escape", "b"))

    # A refused answer comes back with its typing.
    page.keyboard.press("c")
    page.keyboard.type("Careful words")
    page.keyboard.press("Escape")
    with page.expect_response(lambda reply: reply.status == 400) as refused:
        page.keyboard.press("g")
    expect(page.get_by_role("alert").filter(has_text="needs no correction")).to_be_visible()
    expect(page.get_by_label("Correction")).to_have_value("Careful words")
    page.problems.remove(refused.value.url)
    assert_usable(page)

    # One that cannot be sent is shown as such, and outlives a reload.
    page.route("**/review/items/*/", lambda route: route.abort())
    seen.append(keys(page, "b", "b"))
    expect(page.get_by_text("Not saved yet: 1 answer")).to_be_visible()
    page.reload()
    expect(page.get_by_text("Not saved yet: 1 answer")).to_be_visible()
    page.unroute("**/review/items/*/")
    expect(page.get_by_text("Not saved yet")).to_be_hidden(timeout=30_000)
    page.problems[:] = [url for url in page.problems if "/review/items/" not in str(url)]
    seen.append(keys(page, "g"))

    found = wait_for(lambda: len(stored := labels()) == 50 and stored)
    assert len(seen) == len(set(seen))
    assert sum(label["verdict"] == "bad" for _, label in found) == 26
    assert all((label["turn"] is None) == (label["verdict"] == "good") for _, label in found)
    corrected = {
        label["correction"]: (label["turn"], label["reason"])
        for _, label in found
        if label["correction"]
    }
    assert corrected == {"Sorry, go on.": (4, "tone"), "Careful words": (2, None)}
    [(messages, label)] = [pair for pair in found if pair[1]["corrected_call"]]
    made = messages[label["turn"]]["tool_calls"][0]["function"]
    assert label["corrected_call"]["name"] == made["name"]
    assert list(label["corrected_call"]["arguments"]) == list(json.loads(made["arguments"]))
    assert "other" in label["corrected_call"]["arguments"].values()

    for path in (
        "",
        "connect/",
        "traces/1/",
        "judge/",
    ):
        page.goto(f"{installation.url}/p/shop/{path}")
        assert_usable(page)


@pytest.mark.slow
def test_a_json_reply_is_corrected_by_its_fields(page, installation):
    installation.up("--no-inference")
    app = installation.project("shop")
    reply = '{"city": "Paris", "days": 3, "when": "now"}'
    app.post("/api/v1/traces", json=trace("Rome, three days", reply, id="t", split="held-out"))
    create_admin(page, installation)
    page.goto(f"{installation.url}/p/shop/review/start/")
    expect(page.get_by_text("held-out: 60 more wanted")).to_be_visible()

    page.keyboard.press("c")
    expect(page.get_by_label("city")).to_be_focused()
    page.get_by_label("city").fill("Rome")
    page.get_by_label("when").fill("")
    assert_usable(page)
    page.keyboard.press("Escape")
    page.keyboard.press("b")
    expect(page.get_by_text("Flagged bad.")).to_be_visible()
    [label] = app.get("/api/v1/traces/t").json()["labels"]
    assert label["correction"] == '{"city": "Rome", "days": 3}'
