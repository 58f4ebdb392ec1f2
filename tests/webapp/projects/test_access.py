import re

import pytest

from tests.webapp.helpers import store, trace
from webapp.api import api as ninja
from webapp.projects.actions import create_api_key, revoke_api_key, setup_token
from webapp.projects.models import User
from webapp.projects.preferences_form import PreferencesForm
from webapp.urls import project_pages

NEEDED = {"reviewer": {"flag", "review", "bulk", "bulk-job", "bulk-cancel"}}
NEEDED["reviewer"] |= {"queues", "queue", "queue-next", "queue-close", "item", "item-settle"}
NEEDED["reviewer"] |= {"agreement", "compare", "compare-gather", "alert-dismiss"}
NEEDED["admin"] = {"retrain", "run-cancel", "release-open", "release-promote", "release-stop"}
NEEDED["admin"] |= {"settings", "key-add", "key-revoke", "member-add"}
NEEDED["admin"] |= {"imports", "import", "import-cancel", "judge", "rule-new", "rule-change"}
NEEDED["reviewer"] |= {"outdated", "hack-remove", "run-confirm", "run-restart"}
NEEDED["admin"] |= {"run-new", "run-forecast", "run-schedule", "run-resume"}
NEEDED["reviewer"] |= {"release-blind", "pin"}
NEEDED["admin"] |= {"release-live", "release-override", "release-rollback", "unpin", "deployments"}
NEEDED["admin"] |= {"champion-start", "promotion-resume", "provider-add", "fallback-set"}
NEEDED["admin"] |= {"replica-set", "replica-remove", "prices-set"}
PAGES = {page.name: "/p/shop/" + re.sub("<.*?>", "1", str(page.pattern)) for page in project_pages}


def test_every_page_needs_a_member(client, signed_in):
    outsider = signed_in(None)
    for url in PAGES.values():
        assert client.get(url).url == f"/sign-in/?next={url}"
        assert outsider.get(url).status_code == outsider.post(url).status_code == 404


@pytest.mark.parametrize(
    ("role", "refused"),
    [
        ("viewer", NEEDED["reviewer"] | NEEDED["admin"]),
        ("reviewer", NEEDED["admin"]),
        ("admin", set()),
    ],
)
def test_each_role_is_refused_what_is_above_it(signed_in, role, refused):
    client = signed_in(role)
    assert {name for name, url in PAGES.items() if client.get(url).status_code == 403} == refused


def test_an_ingest_key_may_only_send(project, api_with):
    sender = api_with(create_api_key(project=project, name="app", scopes=["ingest"], actor="test"))
    allowed = set()
    for path, methods in ninja.get_openapi_schema()["paths"].items():
        route = re.sub("{.*?}", "1", path.removeprefix("/api/v1"))
        for method in methods:
            assert api_with("wrong").post(route, {}, method.upper()).status_code == 401
            if sender.post(route, {}, method.upper()).status_code != 403:
                allowed.add((method, route))
    assert allowed == {("post", "/traces"), ("post", "/feedback"), ("post", "/outcomes")}


def test_a_key_is_stored_hashed_and_can_be_revoked(project, api):
    key = project.keys.get()
    assert api.key not in str(vars(key)) + str(list(project.audit_log.values()))
    revoke_api_key(key=key, actor="test")
    assert api.get("/traces").status_code == 401


def test_the_setup_link_works_once(db, client):
    url, account = f"/setup/{setup_token()}/", {"username": "ada", "password": "wheel-and-trace"}
    assert client.post("/setup/guess/", account).status_code == 410
    assert "too short" in client.post(url, account | {"password": "x"}).text
    assert client.post(url, account).status_code == 302
    assert client.post(url, account | {"username": "second"}).status_code == 410
    assert list(User.objects.values_list("username", "is_superuser")) == [("ada", True)]


def test_an_admin_adds_a_reviewer_who_can_sign_in(project, signed_in, client):
    account = {"username": "rev", "password": "wheel-and-trace"}
    signed_in("admin").post("/p/shop/settings/members/", account | {"role": "reviewer"})
    store(project, trace())
    assert client.login(**account)
    assert "Start reviewing" in client.get("/p/shop/").text


def test_settings_are_saved_in_shares(project, signed_in):
    shown = PreferencesForm.showing(before := project.preferences).initial
    form = {name: value for name, value in shown.items() if value is not None}
    admin = signed_in("admin")
    assert (
        "the ramp must rise"
        in admin.post("/p/shop/settings/", form | {"ramp_percent": "9, 1"}).text
    )
    admin.post("/p/shop/settings/", form)
    project.refresh_from_db()
    assert project.preferences == before
    admin.post("/p/shop/settings/", form | {"training_sources": ["user"], "margin_points": 3})
    project.refresh_from_db()
    assert project.preferences.training_sources == ["user"]
    assert project.preferences.release_rule.live_margin == 0.03
