import re
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from tests.webapp.helpers import trace
from tests.webapp.pages import text_of_page
from webapp.projects.actions import create_api_key
from webapp.projects.people import set_member


def test_keys_show_who_made_them(project, signed_in):
    admin = signed_in("admin")
    admin.post("/p/shop/settings/keys/", {"name": "app", "scopes": ["ingest"]})
    assert project.keys.get(name="app").created_by == "admin"
    page = text_of_page(admin.get("/p/shop/settings/people/"))
    assert "<td> admin <div" in page.partition("Made by")[2]


def test_an_upgrade_reads_the_makers_of_earlier_keys_from_the_audit_log(project):
    create_api_key(project=project, name="hers", scopes=["ingest"], actor="ada")
    project.keys.update(created_by="")
    migration = import_module("webapp.projects.migrations.0004_makers_of_keys")
    migration.read_makers_from_audit_log(apps, None)
    assert dict(project.keys.values_list("name", "created_by")) == {"first": "test", "hers": "ada"}


def test_removing_a_member_offers_to_revoke_their_keys(project, signed_in, api_with):
    set_member(project=project, username="ada", password="secret", role="admin", actor="test")
    secrets = {
        name: create_api_key(project=project, name=name, scopes=["admin"], actor="ada")
        for name in ("laptop", "production")
    }
    url = f"/p/shop/settings/members/{project.memberships.get().pk}/remove/"
    admin = signed_in("admin")

    offer = text_of_page(admin.post(url))
    assert ("2 active keys" in offer, "Revoke first" in offer) == (True, False)
    assert project.memberships.filter(user__username="ada").exists()

    ticked = [project.keys.get(name=name).pk for name in ("laptop", "first")]
    admin.post(url, {"confirmed": "", "revoke": ticked})
    assert not project.memberships.filter(user__username="ada").exists()
    assert list(project.keys.exclude(revoked_at=None).values_list("name", flat=True)) == ["laptop"]
    assert api_with(secrets["laptop"]).get("/traces").status_code == 401
    assert api_with(secrets["production"]).get("/traces").status_code == 200


@pytest.mark.parametrize("page", ["settings/keys/", "connect/"])
def test_a_reload_shows_the_same_key_until_it_is_revoked(project, signed_in, api_with, page):
    admin = signed_in("admin")

    def send(token):
        form = {"name": "app", "scopes": ["ingest"], "csrfmiddlewaretoken": token}
        return admin.post(f"/p/shop/{page}", form, follow=True).text

    first, reloaded, another = (re.search(r"tw_[\w-]{43}", send(token))[0] for token in "aab")
    assert first == reloaded != another
    assert project.keys.filter(created_by="admin").count() == 2
    assert api_with(first).post("/traces", trace()).status_code == 200

    project.keys.update(revoked_at=timezone.now())
    assert "has been revoked" in send("a")
    assert not project.keys.filter(revoked_at=None).exists()
