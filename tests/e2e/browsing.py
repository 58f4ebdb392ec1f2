PATIENCE = 240_000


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
