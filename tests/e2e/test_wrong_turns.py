from playwright.sync_api import expect

from tests.attempts import LOOK, OVERPAY, attempt, failing, passing
from tests.e2e.browsing import CURRENT, assert_usable, create_admin, follow, keys
from tests.support import wait_for


def test_one_key_accepts_a_proposal_and_an_unedited_call_is_no_correction(page, installation):
    installation.up("--no-inference")
    app = installation.project("shop")
    far_down = attempt(*[LOOK] * 12, OVERPAY)
    records = [passing(), failing("older"), failing("newer", messages=far_down)]
    app.post("/api/v1/traces", json=records).raise_for_status()

    def on_turns(name):
        labels = app.get(f"/api/v1/traces/{name}").json()["labels"]
        return [(own["turn"], own["verdict"], own["corrected_call"]) for own in labels[1:]]

    wait_for(lambda: "proposed_wrong_turn" in app.get("/api/v1/traces/newer").json())
    create_admin(page, installation)
    page.goto(f"{installation.url}/p/shop/review/")
    follow(page, "First wrong turns")
    expect(page.locator(".proposal")).to_be_in_viewport()
    newer = keys(page, "a")
    assert wait_for(lambda: on_turns("newer")) == [(25, "bad", None)]
    keys(page, "u")
    wait_for(lambda: not on_turns("newer"))
    expect(page.locator(".proposal")).to_be_in_viewport()
    assert_usable(page)

    keys(page, "s")
    for key in ("j", "t", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(f"{CURRENT} [name='argument.id']:enabled")).to_have_value("7")
    page.keyboard.press("b")
    assert wait_for(lambda: on_turns("older")) == [(1, "bad", None)]

    page.goto(f"{installation.url}/p/shop/traces/{newer}/")
    expect(page.locator(".proposal")).to_be_in_viewport()
    with page.expect_navigation():
        page.keyboard.press("a")
    assert on_turns("newer") == [(25, "bad", None)]
    with page.expect_navigation():
        page.keyboard.press("u")
    assert on_turns("newer") == []
