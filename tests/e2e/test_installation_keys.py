import json

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import assert_usable, create_admin, follow, press


@pytest.mark.slow
def test_an_admin_revokes_an_installation_key_with_the_keys_that_it_made(page, installation):
    installation.up("--no-inference")
    made = installation.run("installation-key", "create", "ci", "--json")
    operator = installation.client(json.loads(made.stdout)["api_key"])
    project = operator.post("/api/v1/projects", json={"name": "shop"}).json()
    app = installation.client(project["api_key"])
    assert app.get("/api/v1/traces").status_code == 200

    create_admin(page, installation)
    page.goto(f"{installation.url}/")
    follow(page, "Installation keys")
    assert_usable(page)
    press(page, "Revoke with its project keys")

    expect(page.get_by_text("Revoked on")).to_be_visible()
    assert "1 project key for good" in page.questions[-1]
    assert operator.get("/api/v1/projects").status_code == 401
    assert app.get("/api/v1/traces").status_code == 401
