import json

import httpx
import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import assert_usable, create_admin, follow, press


def status_of(installation, path, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.get(f"{installation.url}/api/v1/{path}", headers=headers).status_code


@pytest.mark.slow
def test_an_admin_revokes_an_installation_key_with_the_keys_that_it_made(page, installation):
    installation.up("--no-inference")
    made = installation.run("installation-key", "create", "ci", "--json")
    key = json.loads(made.stdout)["api_key"]
    project = httpx.post(
        f"{installation.url}/api/v1/projects",
        json={"name": "shop"},
        headers={"Authorization": f"Bearer {key}"},
    )
    project_key = project.json()["api_key"]
    assert status_of(installation, "traces", project_key) == 200

    create_admin(page, installation)
    page.goto(f"{installation.url}/")
    follow(page, "Installation keys")
    assert_usable(page)
    press(page, "Revoke with its project keys")

    expect(page.get_by_text("Revoked on")).to_be_visible()
    assert "1 project key for good" in page.questions[-1]
    assert status_of(installation, "projects", key) == 401
    assert status_of(installation, "traces", project_key) == 401
