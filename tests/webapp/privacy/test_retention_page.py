from datetime import timedelta

from django.utils import timezone

from tests.webapp.helpers import store, trace
from tests.webapp.pages import text_of_page

PAGE = "/p/shop/settings/privacy/"


def store_of_ages(project, *days):
    now = timezone.now()
    store(project, *(trace(id=n, timestamp=(now - timedelta(days=n)).isoformat()) for n in days))


def test_a_shorter_retention_period_is_saved_only_after_its_count_is_confirmed(
    project, api, signed_in
):
    store_of_ages(project, 5, 20, 40, 100)
    admin = signed_in("admin")
    for days, count, before in ((90, "1 trace", None), (10, "3 traces", 90)):
        form = {"retention_days": days, "masked": ["email"]}
        page = text_of_page(admin.post(PAGE, form))
        assert f"<strong>{count}</strong> of 4" in page
        assert 'name="masked" value="email"' in page
        assert api.get("/privacy").json()["retention_days"] == before
        admin.post(PAGE, form | {"confirmed": ""})
        assert api.get("/privacy").json() == form


def test_the_same_or_a_longer_period_is_saved_at_once(api, signed_in):
    api.post("/privacy", {"retention_days": 30}, "PUT")
    admin = signed_in("admin")
    for days in (30, 60, None):
        assert admin.post(PAGE, {"retention_days": days or ""}).status_code == 302
        assert api.get("/privacy").json()["retention_days"] == days


def test_the_api_counts_what_a_period_would_delete(project, api):
    store_of_ages(project, 5, 20, 40)
    assert api.get("/privacy/expiring", retention_days=10).json() == {"traces": 2}
    assert api.get("/privacy/expiring", retention_days=0).status_code == 422
