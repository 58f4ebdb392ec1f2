import pytest

from webapp.releases.preferences_form import PreferencesForm
from webapp.releases.rule import PreferencesWithRule, preferences_of


def test_settings_are_saved_in_shares(project, signed_in):
    shown = PreferencesForm.showing(before := preferences_of(project)).initial
    form = {name: value for name, value in shown.items() if value is not None}
    admin = signed_in("admin")
    assert (
        "the ramp must rise"
        in admin.post("/p/shop/settings/", form | {"ramp_percent": "9, 1"}).text
    )
    admin.post("/p/shop/settings/", form)
    project.refresh_from_db()
    assert preferences_of(project) == before
    admin.post("/p/shop/settings/", form | {"training_sources": ["user"], "margin_points": 3})
    project.refresh_from_db()
    assert preferences_of(project).training_sources == ["user"]
    assert preferences_of(project).release_rule.live_margin == 0.03


def test_put_resets_the_fields_that_it_is_not_sent(new_api):
    api = new_api()
    api.post("/preferences", {"training_sources": ["user"]}, "PUT")
    expected = PreferencesWithRule(training_sources=["user"])
    assert api.get("/preferences").json() == expected.model_dump()


def test_patch_keeps_the_fields_that_it_is_not_sent(new_api):
    api = new_api()
    expected = api.get("/preferences").json()
    expected["training_sources"] = ["user"]
    expected["release_rule"] |= {"live_metric": "outcome", "outcome": "sale"}
    expected["release_rule"]["max_length_ratio"] = None

    api.post("/preferences", {"training_sources": ["user"]}, "PATCH")
    api.post("/preferences", {"release_rule": {"outcome": "sale"}}, "PATCH")
    # This metric is valid only with the name and the window that are stored.
    rule = {"live_metric": "outcome", "max_length_ratio": None}
    response = api.post("/preferences", {"release_rule": rule}, "PATCH")

    assert response.json() == expected
    assert api.get("/preferences").json() == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"release_rule": {"holdback_percent": 60}}, "release_rule.holdback_percent: "),
        ({"release_rule": {"holdback": 1}}, "release_rule.holdback: "),
        ({"release_rule": {"live_metric": "outcome"}}, "an outcome needs its name"),
        ({"release_rule": None}, "release_rule: "),
        ({"sources": ["user"]}, "sources: "),
    ],
)
def test_a_patch_that_cannot_work_is_refused_whole(new_api, change, words):
    api = new_api()
    before = api.get("/preferences").json()
    response = api.post("/preferences", change | {"training_sources": ["user"]}, "PATCH")
    assert response.status_code == 422
    assert words in response.json()["error"]
    assert api.get("/preferences").json() == before
