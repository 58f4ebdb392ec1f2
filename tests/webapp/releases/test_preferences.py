from webapp.releases.preferences_form import PreferencesForm
from webapp.releases.rule import preferences_of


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
