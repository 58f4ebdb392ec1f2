"""From an empty project to users' own words as feedback, by the home page's links."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import PATIENCE, assert_usable, create_admin, follow, press
from tests.spans import chat
from tests.stand_in import stand_in
from tests.support import wait_for

pytestmark = pytest.mark.slow


def conversation(number):
    is_wrong = number % 4 == 0
    words = "No, I meant my other order." if is_wrong else "Thanks, that helps."
    sent = datetime.now(UTC) - timedelta(days=number % 3 * 4, minutes=number)
    return {
        "messages": chat(f"Where is order {number}?", "It ships today.", words, "Noted."),
        "model": "gpt" if number % 2 else "",
        "session_id": f"visit-{number // 2}",
        "timestamp": sent.isoformat(),
        "split": "train",
        "calls": [{"turn": 1, "latency_ms": 300 + 10 * number, "usage": {"cost": 0.01}}],
        "labels": [{"verdict": "bad" if is_wrong else "good", "turn": 1, "source": "reviewer"}]
        * (number < 16),
    }


def read_next_message(data):
    return {"choice": "complaint" if data["next_message"].startswith("No") else "thanks"}


def test_the_home_page_leads_on_and_users_words_become_feedback(installation, page):
    with stand_in(read_next_message) as judge:
        installation.environment |= {
            "TRACEWHEEL_JUDGE_URL": judge.url,
            "TRACEWHEEL_JUDGE_MODEL": "m",
        }
        installation.up("--no-inference")
        app = installation.project("shop")
        create_admin(page, installation)
        follow(page, "shop")
        assert_usable(page)
        follow(page, "Get a snippet to paste")
        app.post("/api/v1/traces", json=[conversation(n) for n in range(24)]).raise_for_status()

        follow(page, "Sessions")
        assert_usable(page)
        follow(page, "visit-0")
        expect(page.get_by_role("heading", name="Conversation 2")).to_be_visible()
        assert_usable(page)

        follow(page, "Overview")
        expect(page.get_by_text("A run needs 14 more labels")).to_be_visible()
        follow(page, "New online eval")
        page.get_by_label("Name").fill("users")
        page.get_by_label("What the user wrote next").check()
        expect(page.get_by_label("Rubric version")).to_be_hidden()
        page.get_by_label("Score old traffic too").check()
        assert_usable(page)
        press(page, "Start scoring")

        def calibrated_on():
            calibration = app.get("/api/v1/rules").json()["items"][0]["calibration"]
            return calibration["good"] + calibration["bad"] if calibration else 0

        wait_for(lambda: calibrated_on() == 16)

    page.reload(timeout=PATIENCE)
    expect(page.get_by_text("It flagged 4 of 4 replies that reviewers failed")).to_be_visible()
    expect(page.locator(".plot .scatter")).to_have_count(8)
    assert_usable(page)
    follow(page, "See why 6 failed")
    expect(page.get_by_text("No, I meant my other order.")).to_have_count(6)
    assert_usable(page)

    follow(page, "Settings")
    expect(page.get_by_label("Window, minutes")).to_be_hidden()
    assert_usable(page)
    press(page, "Save settings")
    expect(page.get_by_text("Saved.")).to_be_visible()
