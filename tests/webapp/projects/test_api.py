import pytest
from django.test import Client

from webapp.projects.installation_keys import create_installation_key
from webapp.projects.models import InstallationKey, Project, Scope, User
from webapp.projects.webhooks import signing_secret

PASSWORD = "a long first password"


@pytest.fixture
def installation_api(db, api_with):
    return api_with(create_installation_key(name="terraform")[1])


def test_a_key_is_shown_once_works_in_its_scope_and_is_revoked(project, api, api_with):
    made = api.post("/keys", {"name": "app", "scopes": ["ingest"]}).json()
    sender = api_with(made["api_key"])
    assert sender.get("/keys").status_code == 403

    listing = api.get("/keys")
    assert [key["name"] for key in listing.json()["items"]] == ["first", "app"]
    assert made["api_key"] not in listing.text
    assert made["created_by"] == f"key {api.key[:8]}"

    api.post(f"/keys/{made['id']}", method="DELETE")
    assert sender.get("/keys").status_code == 401
    log = api.get("/audit-log", actor=api.key[:8]).json()["items"]
    assert [entry["action"] for entry in log] == ["key.revoke", "key.create"]


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("/keys", {"name": "app", "scopes": []}, "scopes: This field is required."),
        ("/keys", {"name": " ", "scopes": ["ingest"]}, "name: This field is required."),
        ("/keys", {"name": "app", "scopes": ["root"]}, "scopes.0: this must be"),
        ("/members", {"username": "a b", "role": "viewer"}, "username: Enter a valid username"),
        ("/members", {"username": "a", "role": "viewer", "password": "password"}, "too common"),
        ("/invitations", {"invitee": "x" * 151, "role": "viewer"}, "at most 150 characters"),
    ],
)
def test_the_api_refuses_what_the_page_does(project, api, route, body, cause):
    entries = project.audit_log.count()
    response = api.post(route, body)
    assert response.status_code == 422
    assert cause in response.json()["error"]
    assert project.audit_log.count() == entries


def test_a_member_is_added_changed_and_removed(api):
    added = api.post("/members", {"username": "ada", "role": "viewer", "password": PASSWORD}).json()
    assert User.objects.get(username="ada").check_password(PASSWORD)
    takeover = {"username": "ada", "role": "admin", "password": "another long password"}
    assert api.post("/members", takeover).status_code == 409

    api.post("/members", {"username": "ada", "role": "admin"})
    assert api.get("/members").json()["items"] == [added | {"role": "admin"}]
    api.post(f"/members/{added['id']}", method="DELETE")
    assert api.get("/members").json()["items"] == []


@pytest.mark.parametrize(("revoke", "status"), [("true", 401), ("false", 200)])
def test_a_members_keys_include_those_that_their_keys_made(
    project, api, api_with, signed_in, revoke, status
):
    page = signed_in("admin").post("/p/shop/settings/keys/", {"name": "own", "scopes": ["admin"]})
    own = api_with(page.context["key"])
    spare = own.post("/keys", {"name": "spare", "scopes": ["admin"]}).json()
    own.post(f"/keys/{project.keys.get(name='own').pk}", method="DELETE")

    route = f"/members/{project.memberships.get().pk}?revoke_keys={revoke}"
    removed = api.post(route, method="DELETE").json()
    [listed] = removed["revoked_keys" if revoke == "true" else "active_keys"]
    assert listed["name"] == "spare"
    assert api_with(spare["api_key"]).get("/keys").status_code == status


def test_an_invitation_works_until_it_is_withdrawn_or_its_key_is_revoked(project, api, settings):
    first = api.post("/invitations", {"invitee": "Ada", "role": "reviewer"}).json()
    settings.HOSTS = ["wheel.example.com"]
    second = api.post("/invitations", {"invitee": "Bo", "role": "admin"}).json()
    second_path = second["link"].removeprefix("https://wheel.example.com")
    assert "link" not in api.get("/invitations").text

    def statuses():
        return [Client().get(link).status_code for link in (first["link"], second_path)]

    assert statuses() == [200, 200]
    api.post(f"/invitations/{first['id']}", method="DELETE")
    assert statuses() == [410, 200]
    api.post(f"/keys/{project.keys.get().pk}", method="DELETE")
    assert statuses() == [410, 410]


def test_the_audit_log_comes_in_pages_and_records_a_revealed_secret(project, api):
    for _ in range(100):
        project.audit_log.create(actor="ada", action="rubric.save")
    assert api.post("/signing-secret/reveal").json() == {"secret": signing_secret(project)}

    first = api.get("/audit-log").json()
    second = api.get("/audit-log", cursor=first["next_cursor"]).json()
    assert first["items"][0]["action"] == "signing_secret.reveal"
    assert len(first["items"] + second["items"]) == project.audit_log.count()
    assert second["next_cursor"] is None


def test_an_installation_key_creates_projects_and_their_keys(installation_api, api_with):
    made = installation_api.post("/projects", {"name": "shop", "base_model": "org/model"}).json()
    owner = api_with(made["api_key"])
    assert owner.get("/candidates").json()["items"][0]["model"] == "org/model"
    assert owner.get("/keys").json()["items"][0]["scopes"] == Scope.values
    assert installation_api.post("/projects", {"name": "shop"}).status_code == 409
    assert installation_api.post("/projects", {"name": "a b"}).status_code == 400
    assert [item["name"] for item in installation_api.get("/projects").json()["items"]] == ["shop"]

    key = {"name": "again", "scopes": ["ingest"]}
    assert installation_api.post("/projects/absent/keys", key).status_code == 404
    installation_api.post("/projects/shop/keys", key)
    latest = owner.get("/audit-log").json()["items"][0]
    assert latest["action"] == "key.create"
    assert latest["actor"] == f"installation key {installation_api.key[:12]}"
    assert installation_api.key not in str(list(InstallationKey.objects.values()))


def test_each_kind_of_key_says_which_is_needed(api, installation_api):
    assert "installation-key create" in api.get("/projects").json()["error"]
    assert "needs a project's key" in installation_api.get("/traces").json()["error"]


@pytest.mark.parametrize(("form", "status"), [({}, 200), ({"with_project_keys": ""}, 401)])
def test_the_installations_admin_sees_and_revokes_a_key(installation_api, api_with, form, status):
    owner = api_with(installation_api.post("/projects", {"name": "shop"}).json()["api_key"])
    app = api_with(owner.post("/keys", {"name": "spare", "scopes": ["admin"]}).json()["api_key"])
    admin = Client()
    admin.force_login(User.objects.create_superuser("root"))
    page = admin.get("/installation-keys/").text
    assert "Revoke terraform and 2 project keys" in page
    assert installation_api.key not in page

    revocation = f"/installation-keys/{InstallationKey.objects.get().pk}/revoke/"
    assert "by root" in admin.post(revocation, form, follow=True).text
    assert installation_api.get("/projects").status_code == 401
    assert [key.get("/keys").status_code for key in (owner, app)] == [status, status]


def test_a_failed_job_is_listed_and_retried(installation_api):
    installation_api.post("/projects", {"name": "shop"})
    job = Project.objects.get().problem_searches.create(state="failed", error="No memory.")
    [listed] = installation_api.get("/failed-jobs").json()["items"]
    assert (listed["project"], listed["error"]) == ("shop", "No memory.")

    route = f"/failed-jobs/{listed['kind']}/{listed['id']}/retry"
    assert [installation_api.post(route).status_code for _ in range(2)] == [200, 409]
    job.refresh_from_db()
    assert job.state == "queued"
