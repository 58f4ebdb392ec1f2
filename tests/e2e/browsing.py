from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

CURRENT = "#item article"
PATIENCE = 240_000
# Axe's own `run` would load its script again, and send back every rule that passed.
FIND_VIOLATIONS = "async () => (await axe.run({resultTypes: ['violations']})).violations"


def press(page, name):
    page.get_by_role("button", name=name).click()


def follow(page, name):
    page.get_by_role("link", name=name).click(timeout=PATIENCE)


def sign_in(page, button="Sign in", username="ada"):
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill("wheel-and-trace")
    press(page, button)


def create_admin(page, installation):
    page.goto(installation.setup_link)
    sign_in(page, "Create the admin")


def keys(page, *presses):
    """Presses them, and waits for the next item."""
    before = page.locator(CURRENT).get_attribute("data-trace")
    for key in presses:
        page.keyboard.type(key[1:]) if key.startswith("=") else page.keyboard.press(key)
    expect(page.locator(CURRENT)).not_to_have_attribute("data-trace", before)
    return before


def assert_usable(page):
    page.evaluate(Axe().axe_script)
    for scheme, width in (("light", 1200), ("dark", 375)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        found = page.evaluate(FIND_VIOLATIONS)
        serious = [
            violation for violation in found if violation["impact"] in ("serious", "critical")
        ]
        assert [(violation["id"], violation["nodes"][0]["html"]) for violation in serious] == [], (
            page.url
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
