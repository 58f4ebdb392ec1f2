import re

from webapp.releases.preferences_form import PreferencesForm
from webapp.releases.rule import preferences_of


def names_in(html):
    return set(re.findall(r'<(?:input|select)[^>]* name="(\w+)"', html)) - {"csrfmiddlewaretoken"}


def test_advanced_settings_are_folded_until_one_has_a_mistake(project, signed_in):
    admin = signed_in("admin")
    shown, folded = admin.get("/p/shop/settings/").text.split("<details")
    assert names_in(shown) == {"training_sources", "live_metric", "outcome", "auto_promote"}
    assert names_in(folded) == set(PreferencesForm.base_fields) - names_in(shown)
    assert "open" not in folded.partition(">")[0]

    form = PreferencesForm.showing(preferences_of(project))
    typed = {field.name: field.value() for field in form if field.value() is not None}
    _, folded = admin.post("/p/shop/settings/", typed | {"ramp_minutes": -1}).text.split("<details")
    assert "open" in folded.partition(">")[0]
    assert "errorlist" in folded
