import re
from datetime import timedelta

from django.test import Client
from django.utils import timezone

from webapp.projects.models import User
from webapp.projects.people import setup_token

ACCOUNT = {"username": "rev", "password": "wheel-and-trace"}


def invite(admin, role="reviewer"):
    page = admin.post("/p/shop/settings/invitations/", {"invitee": "A colleague", "role": role})
    return re.search(r"http://testserver(/invitations/[\w-]+/)", page.text)[1]


def roles(project):
    return dict(project.memberships.values_list("user__username", "role"))


def test_the_setup_link_works_once(db, client):
    url = f"/setup/{setup_token()}/"
    assert client.post("/setup/guess/", ACCOUNT).status_code == 410
    assert "too short" in client.post(url, ACCOUNT | {"password": "x"}).text
    assert client.post(url, ACCOUNT).status_code == 302
    assert client.post(url, ACCOUNT | {"username": "second"}).status_code == 410
    assert list(User.objects.values_list("username", "is_superuser")) == [("rev", True)]


def test_a_member_can_sign_in_until_removed(project, signed_in, client):
    (admin := signed_in("admin")).post("/p/shop/settings/members/", ACCOUNT | {"role": "reviewer"})
    client.post("/sign-in/", ACCOUNT)
    assert client.get("/p/shop/review/").status_code == 200
    admin.post(f"/p/shop/settings/members/{project.memberships.get(role='reviewer').pk}/remove/")
    assert client.get("/p/shop/review/").status_code == 404


def test_an_invitation_works_once_and_is_not_stored(project, signed_in, client):
    link = invite(signed_in("admin"))
    assert link.split("/")[2] not in str(
        [*project.invitations.values(), *project.audit_log.values()]
    )
    assert "name is taken" in client.post(link, ACCOUNT | {"username": "Admin"}).text
    assert client.post(link, ACCOUNT).url == "/p/shop/overview/"
    assert Client().post(link, ACCOUNT | {"username": "other"}).status_code == 410
    assert roles(project) == {"admin": "admin", "rev": "reviewer"}


def test_an_invitation_ends_with_its_week_or_its_senders_role(project, signed_in):
    admin = signed_in("admin")
    outsider = signed_in(None)
    expired = invite(admin)
    project.invitations.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert outsider.post(expired).status_code == 410
    kept = invite(admin, "admin")
    admin.post("/p/shop/settings/members/", {"username": "admin", "role": "viewer"})
    assert outsider.post(kept).status_code == 410
    assert roles(project) == {"admin": "viewer"}


def test_an_invitation_raises_a_members_role_and_never_lowers_it(project, signed_in):
    admin = signed_in("admin")
    member = signed_in("viewer")
    for role in ("reviewer", "viewer"):
        page = member.post(invite(admin, role), follow=True).text
        assert "Your role in shop is reviewer." in page
        assert roles(project)["viewer"] == "reviewer"


def test_a_reload_makes_no_second_invitation_and_revives_none(project, signed_in):
    admin = signed_in("admin")
    url = "/p/shop/settings/invitations/"
    form = {"invitee": "A colleague", "role": "admin", "csrfmiddlewaretoken": "a"}
    assert admin.post(url, form).context["link"] == admin.post(url, form).context["link"]
    admin.post(f"{url}{project.invitations.get().pk}/")
    assert "has ended" in admin.post(url, form, follow=True).text
    assert not project.invitations.exists()


def test_sign_in_is_throttled_for_one_name_and_address(db, client):
    User.objects.create_user(**ACCOUNT)
    tries = [client.post("/sign-in/", ACCOUNT | {"password": "guess"}) for _ in range(5)]
    assert [response.status_code for response in tries] == [200] * 4 + [429]
    assert client.post("/sign-in/", ACCOUNT).status_code == 429
    assert client.post("/sign-in/", ACCOUNT, REMOTE_ADDR="127.0.0.2").status_code == 302


def test_the_audit_log_says_who_did_what(project, api, signed_in):
    api.post("/rubrics", {"terms": [{"kind": "reference", "name": "right"}]})
    page = signed_in("admin").get("/p/shop/settings/audit/", {"actor": "key", "action": "rubric"})
    [entry] = page.context["entries"]
    assert f"key {api.key[:8]}" == entry.actor
    assert entry.action in page.text
