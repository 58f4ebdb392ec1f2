from typing import Any

from django import forms
from pydantic import ValidationError

from learning.formats.native import describe
from webapp.releases.rule import PreferencesWithRule

_SOURCES = [
    ("reviewer", "Reviewers"),
    ("user", "End users"),
    ("judge", "Judges"),
    ("simulated", "Simulated"),
]
_METRICS = [
    ("feedback", "Feedback"),
    ("outcome", "A named outcome"),
    ("reviewers", "Reviewers, on a random sample"),
    ("audit", "The rubric's audit terms"),
]
_IN_POINTS = {
    "margin_points": "live_margin",
    "error_points": "max_error_rise",
    "tool_points": "max_tool_rate_change",
}
_OFF = "Empty turns it off."


def _number(label: str, most: float, help_text: str = "", *, required: bool = True) -> forms.Field:
    return forms.FloatField(
        label=label, min_value=0, max_value=most, help_text=help_text, required=required
    )


def _switch(label: str) -> forms.Field:
    return forms.BooleanField(label=label, label_suffix="", required=False)


class PreferencesForm(forms.Form):
    training_sources = forms.MultipleChoiceField(
        label="Train on labels from", choices=_SOURCES, widget=forms.CheckboxSelectMultiple
    )
    offline_gain = _switch("A challenger must show a gain offline, not only no loss")
    shadow_requests = forms.IntegerField(
        label="Shadow requests", min_value=0, help_text="0 skips the shadow stage."
    )
    live_metric = forms.ChoiceField(label="Decide by", choices=_METRICS)
    live_source = forms.ChoiceField(label="Feedback from", choices=_SOURCES)
    outcome = forms.CharField(label="Outcome's name", required=False, max_length=60)
    absent_outcome = _number(
        "An absent outcome counts as", 1, "0 for a purchase. Empty leaves it out.", required=False
    )
    window_minutes = _number(
        "Window, minutes", 129_600, "A user adds their mean over it. 0 takes the first rating."
    )
    margin_points = _number(
        "Margin, points", 50, "0 asks for better; 3 for no worse than 3 points."
    )
    live_max_units = forms.IntegerField(label="Give up after this many rated users", min_value=10)
    ramp_percent = forms.CharField(
        label="Users enrolled, %", help_text="Steps, such as 10, 50, 100."
    )
    ramp_minutes = _number("Minutes at each step", 10_080)
    error_points = _number("More errors, points", 90)
    max_latency_ratio = _number("Times as slow", 1000, _OFF, required=False)
    max_length_ratio = _number("Times as long", 1000, _OFF, required=False)
    tool_points = _number("Change in a tool's call rate, points", 90, _OFF, required=False)
    challenger_seconds = _number("Seconds until the champion steps in", 600)
    auto_promote = _switch("Promote without an admin's approval")
    holdback_percent = _number("Held back on the old champion, %", 50)
    holdback_hours = _number("For this many hours", 8760)
    release_webhook = forms.CharField(label="Announce releases to this URL", required=False)

    _SECTIONS = {
        "training_sources": "Training",
        "offline_gain": "Before the live test",
        "live_metric": "The live test",
        "error_points": "Guardrails, which stop it",
        "auto_promote": "Promotion",
    }

    @classmethod
    def showing(cls, preferences: PreferencesWithRule) -> "PreferencesForm":
        shown = preferences.model_dump() | preferences.release_rule.model_dump()
        shown |= {name: shown[it] and 100 * shown[it] for name, it in _IN_POINTS.items()}
        shown["ramp_percent"] = ", ".join(f"{it:g}" for it in shown["ramp_percent"])
        return cls(initial={k: f"{v:g}" if type(v) is float else v for k, v in shown.items()})

    def sections(self) -> list[tuple[str, list[forms.BoundField]]]:
        found: list[tuple[str, list[forms.BoundField]]] = []
        for field in self:
            if title := self._SECTIONS.get(field.name):
                found.append((title, []))
            found[-1][1].append(field)
        return found

    def clean(self) -> None:
        if self.errors:
            return
        rule: dict[str, Any] = dict(self.cleaned_data)
        own = {name: rule.pop(name) for name in ("training_sources", "release_webhook")}
        for typed, name in _IN_POINTS.items():
            rule[name] = (points := rule.pop(typed)) and points / 100
        rule["ramp_percent"] = rule["ramp_percent"].replace(",", " ").replace("%", " ").split()
        try:
            self.preferences = PreferencesWithRule.model_validate(own | {"release_rule": rule})
        except ValidationError as error:
            raise forms.ValidationError(describe(error)) from error
