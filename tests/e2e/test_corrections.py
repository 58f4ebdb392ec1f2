"""What a person makes in the browser says what they meant, and can be taken back."""

import pytest
from playwright.sync_api import expect

from learning.types import Reply
from learning.types.tool_calls import ToolCall
from tests.e2e.browsing import CURRENT, assert_usable, create_admin, keys, press, sign_in
from tests.support import wait_for

pytestmark = pytest.mark.slow

FLIGHTS = [{"number": "HAT1", "seats": 2}, {"number": "12", "seats": 1}]


def conversation(name, *calls):
    messages = [{"role": "user", "content": "Move my flight."}]
    for call in calls:
        messages.append(Reply("", (call,)).as_message(len(messages)))
        messages.append({"role": "tool", "content": "Done."})
    messages.append({"role": "assistant", "content": "It is moved."})
    return {"id": name, "messages": messages, "split": "train"}


def test_a_corrected_call_is_what_the_form_shows(page, installation):
    installation.up("--no-inference")
    app = installation.project("shop")
    looks = [ToolCall("look", {"id": "A"}), ToolCall("look", {"id": "B"})]
    booking = conversation("booking", ToolCall("book", {"flights": FLIGHTS}))
    app.post("/api/v1/traces", json=[booking, conversation("looking", *looks)])
    create_admin(page, installation)
    tool = page.get_by_label("It should have called")
    argument = page.locator("[name='argument.id']:enabled")

    def type_keys(*presses):
        for key in presses:
            page.keyboard.press(key)

    def flag_bad(name):
        with page.expect_navigation():
            press(page, "Bad")
        label = app.get(f"/api/v1/traces/{name}").json()["labels"][-1]
        return label["turn"], label["correction"], label["corrected_call"]

    # A call stays with the reply for which it was typed.
    page.goto(f"{installation.url}/p/shop/traces/by-id/?id=looking")
    type_keys("j", "t")
    argument.fill("C")
    type_keys("Escape", "j")
    expect(tool).to_have_value("")
    type_keys("t")
    expect(argument).to_have_value("B")
    type_keys("Escape", "k")
    expect(argument).to_have_value("C")

    # Text takes its place.
    page.get_by_label("Correction").fill("Which flight?")
    expect(page.get_by_text("The text replaces the tool call")).to_be_visible()
    assert flag_bad("looking") == (1, "Which flight?", None)

    # Another conversation's tool is offered, and its list has rows.
    type_keys("j", "j", "j", "c")
    tool.select_option("book")
    press(page, "Add an item")
    page.get_by_role("textbox", name="number", exact=True).fill("007")
    page.get_by_role("textbox", name="seats").fill("912345678901234567")
    flights = [{"number": "007", "seats": 912345678901234567}]
    assert flag_bad("looking") == (5, None, {"name": "book", "arguments": {"flights": flights}})

    # A recorded list is edited in place, and a refusal keeps its rows.
    page.goto(f"{installation.url}/p/shop/traces/by-id/?id=booking")
    type_keys("j", "t")
    assert_usable(page)
    page.get_by_role("button", name="Remove").first.click()
    page.get_by_role("textbox", name="seats").fill("three")
    press(page, "Bad")
    expect(page.get_by_role("alert")).to_contain_text("seats in item 1 of flights must be")
    page.problems.remove(page.url)
    page.get_by_role("textbox", name="seats").fill("3")
    _, _, call = flag_bad("booking")
    assert call["arguments"] == {"flights": [{"number": "12", "seats": 3}]}

    press(page, "Withdraw")
    expect(page.get_by_text("bad · reviewer · withdrawn")).to_be_visible()


def test_nothing_big_happens_by_accident_and_answers_can_be_undone(page, installation):
    installation.up("--no-inference")
    app = installation.project("shop")
    long = [ToolCall("look", {"id": str(number)}) for number in range(12)]
    app.post("/api/v1/traces", json=[conversation(str(n), *long[n:]) for n in range(3)])
    home = f"{installation.url}/p/shop"
    create_admin(page, installation)

    # The desk's form is beside the conversation, and its last answer outlives a reload.
    page.goto(f"{home}/review/start/")
    answered = keys(page, "g")
    wait_for(lambda: app.get("/api/v1/export", params={"label": "any"}).text)
    page.reload()
    expect(page.locator(CURRENT)).to_be_visible()
    keys(page, "u")
    expect(page.locator(CURRENT)).to_have_attribute("data-trace", answered)
    expect(page.get_by_text("0 answered, 3 left")).to_be_visible()
    wait_for(lambda: not app.get("/api/v1/export", params={"label": "any"}).text)
    page.locator(".message").last.scroll_into_view_if_needed()
    expect(page.get_by_label("Correction")).to_be_in_viewport()
    chat = page.locator(".chat").bounding_box()
    assert chat["x"] + chat["width"] < page.locator(".panel").bounding_box()["x"]
    assert_usable(page)

    page.goto(f"{home}/review/")
    press(page, "Close")
    page.get_by_text("Closed queues").click()
    press(page, "Reopen")
    expect(page.get_by_role("link", name="All traces 2")).to_be_visible()

    page.goto(f"{home}/rubric/")
    page.get_by_label("Name").first.fill("A draft")
    page.keyboard.press("Enter")
    press(page, "Code checks it")
    expect(page.get_by_label("Name").first).to_have_value("A draft")
    assert len(app.get("/api/v1/rubrics").json()["items"]) == 1

    page.goto(f"{home}/settings/people/")
    page.get_by_label("Name:", exact=True).fill("laptop")
    page.get_by_label("Ingest").check()
    press(page, "Create key")
    secret = page.locator("#api-key").inner_text()
    page.reload()
    expect(page.locator("#api-key")).to_have_text(secret)
    page.goto(f"{home}/settings/people/")
    revoke = page.get_by_role("row", name="laptop").get_by_role("button", name="Revoke")
    page.agrees = False
    revoke.click()
    assert page.questions[-1].startswith("Revoke the key laptop for good?")
    page.reload()
    page.agrees = True
    revoke.click()
    expect(revoke).to_have_count(0)

    # A page with plots logs no error, and a page that refreshes itself leaves when signed out.
    page.goto(f"{home}/overview/")
    page.wait_for_function("() => window.Plotly")
    page.goto(f"{home}/connect/")
    other_tab = page.context.new_page()
    other_tab.goto(home)
    press(other_tab, "Sign out")
    page.wait_for_url("**/sign-in/**")
    sign_in(page)
    expect(page).to_have_url(f"{home}/connect/")

    # The fixture hears a console error in any tab.
    other_tab.evaluate("console.error('planted')")
    page.problems.remove("planted")
