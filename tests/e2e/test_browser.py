import re

from playwright.sync_api import expect

from tests import tiny
from tests.e2e.browsing import (
    CURRENT,
    PATIENCE,
    assert_usable,
    create_admin,
    follow,
    keys,
    press,
    sign_in,
)
from tests.webapp.helpers import trace


def ask(app, text):
    request = {"model": "shop", "messages": tiny.messages(text), "temperature": 0, "max_tokens": 4}
    reply = app.post("/v1/chat/completions", json=request).raise_for_status().json()
    return reply["id"], reply["choices"][0]["message"]["content"]


def test_from_sign_in_to_promotion(page, installation):
    installation.up()
    app = installation.project("shop")
    *earlier, (last_text, last_kind) = tiny.questions(250)
    corrected = [
        trace(text, "?", labels=[{"verdict": "bad", "correction": kind, "source": "reviewer"}])
        for text, kind in earlier
    ]
    thumb = {"verdict": "good", "source": "user"}
    thumbed = trace(*tiny.questions(1, start=500)[0], split="train", labels=[thumb])
    app.post("/api/v1/traces", json=[*corrected, thumbed]).raise_for_status()
    reply_id, reply = ask(app, last_text)
    assert reply != last_kind

    create_admin(page, installation)
    press(page, "Sign out")
    sign_in(page)

    follow(page, "shop")
    follow(page, "Start reviewing")
    # Two traces wait, and the queue's random share may put either first.
    if last_text not in page.locator(CURRENT).inner_text():
        keys(page, "s")
    expect(page.get_by_text(last_text)).to_be_visible()
    page.keyboard.press("c")
    expect(page.get_by_label("Correction")).to_have_value(reply.strip())
    page.get_by_label("Correction").fill(last_kind)
    page.get_by_label("Note").fill("It must name the kind.")
    press(page, "Bad")
    expect(page.get_by_text("Flagged bad.")).to_be_visible()
    [label] = app.get(f"/api/v1/traces/{reply_id}").json()["labels"]
    assert (label["source"], label["correction"]) == ("reviewer", last_kind)

    follow(page, "Training")
    page.get_by_role("link", name="Rubric", exact=True).click()
    press(page, "Code checks it")
    expect(page.locator(".term")).to_have_count(5)
    term = page.locator(".term").last
    term.get_by_label("Name").fill("One word")
    term.get_by_label("Role").select_option("veto")
    term.get_by_label("Most words").fill("1")
    press(page, "Save as a new version")
    expect(page.get_by_text("Version 2 is now in use.")).to_be_visible()

    follow(page, "Settings")
    page.get_by_text("Advanced settings").click()
    page.get_by_label("Window, minutes").fill("0")
    page.get_by_label("Users enrolled").fill("100")
    page.get_by_label("Held back on the old champion").fill("0")
    press(page, "Save settings")
    assert_usable(page)

    follow(page, "Training")
    expect(page.get_by_role("button", name="Train on thumbs")).to_be_visible()
    follow(page, "Check first")
    page.get_by_text("More settings").click()
    page.get_by_label("LoRA rank").fill("0")
    press(page, "Start the run")
    expect(page.get_by_label("LoRA rank")).to_have_accessible_description(re.compile("at least 1"))
    assert_usable(page)
    follow(page, "Training")
    press(page, "Retrain")
    expect(page.get_by_text("rubric version 2")).to_be_visible()
    expect(page.get_by_role("img", name="Validation reward")).to_be_visible(timeout=PATIENCE)
    expect(page.get_by_role("link", name="See release 1")).to_be_visible(timeout=PATIENCE)
    assert_usable(page)
    press(page, "Train on thumbs")
    expect(page.get_by_text("They are turned on now")).to_be_visible()
    for name in ("Open the rollouts", "Its adapter"):
        follow(page, name)
        assert_usable(page)
        page.go_back()
    follow(page, "See release 1")
    expect(page.locator("h1 + .badge")).to_have_text("Live test", timeout=PATIENCE)

    for text, kind in tiny.questions(60, start=250):
        reply_id, reply = ask(app, text)
        verdict = "good" if reply == kind else "bad"
        app.post("/api/v1/feedback", json={"trace_id": reply_id, "verdict": verdict})
    page.get_by_role("button", name="Promote run-1").click(timeout=PATIENCE)
    expect(page.locator("h1 + .badge")).to_have_text("Promoted")
    fresh = tiny.questions(10, start=400)
    assert [ask(app, text)[1] for text, _ in fresh] == [kind for _, kind in fresh]
    expect(page.locator(".plot .scatter").first).to_be_visible()
    assert_usable(page)

    follow(page, "Releases")
    assert_usable(page)
    follow(page, "Deployments")
    expect(page.get_by_text("Served log-probabilities")).to_be_visible()
    assert_usable(page)
    page.go_back()
    press(page, "Roll back to base")
    expect(page.locator("h1 + .badge")).to_have_text("Rolled back")
    assert ask(app, last_text)[1] != last_kind
    follow(page, "the conversations that run-1 served")
    expect(page.get_by_text(fresh[0][0])).to_be_visible()
