"""The form of the settings page."""

from typing import Any

from django import forms
from pydantic import ValidationError

from webapp.core.field_errors import add_errors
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
# These form fields are typed in percentage points, and the rule holds them as shares.
_SHARE_BY_POINTS_FIELD = {
    "margin_points": "live_margin",
    "error_points": "max_error_rise",
    "tool_points": "max_tool_rate_change",
}
_EMPTY_IS_OFF = "Empty turns it off."


def _number_field(
    label: str,
    *,
    max_value: float,
    help_text: str = "",
    required: bool = True,
) -> forms.Field:
    return forms.FloatField(
        label=label,
        min_value=0,
        max_value=max_value,
        help_text=help_text,
        required=required,
    )


def _checkbox(label: str) -> forms.Field:
    return forms.BooleanField(label=label, label_suffix="", required=False)


class PreferencesForm(forms.Form):
    """A project's preferences as one flat form. Once it is valid, `preferences` holds them."""

    training_sources = forms.MultipleChoiceField(
        label="Train on labels from",
        choices=_SOURCES,
        widget=forms.CheckboxSelectMultiple,
    )
    offline_gain = _checkbox("A challenger must show a gain offline, not only no loss")
    shadow_requests = forms.IntegerField(
        label="Shadow requests",
        min_value=0,
        help_text="0 skips the shadow stage.",
    )
    live_metric = forms.ChoiceField(
        label="Decide by",
        choices=_METRICS,
        help_text="What a live test compares before a new model ships.",
    )
    live_source = forms.ChoiceField(label="Feedback from", choices=_SOURCES)
    outcome = forms.CharField(
        label="Outcome's name",
        required=False,
        max_length=60,
        help_text="Only for a named outcome.",
    )
    absent_outcome = _number_field(
        "An absent outcome counts as",
        max_value=1,
        help_text="0 for a purchase. Empty leaves it out.",
        required=False,
    )
    window_minutes = _number_field(
        "Window, minutes",
        max_value=129_600,
        help_text="A user adds their mean over it. 0 takes the first rating.",
    )
    margin_points = _number_field(
        "Margin, points",
        max_value=50,
        help_text="0 asks for better; 3 for no worse than 3 points.",
    )
    live_max_units = forms.IntegerField(label="Give up after this many rated users", min_value=10)
    ramp_percent = forms.CharField(
        label="Users enrolled, %",
        help_text="Steps, such as 10, 50, 100.",
    )
    ramp_minutes = _number_field("Minutes at each step", max_value=10_080)
    error_points = _number_field("More errors, points", max_value=90)
    max_latency_ratio = _number_field(
        "Times as slow",
        max_value=1000,
        help_text=_EMPTY_IS_OFF,
        required=False,
    )
    max_length_ratio = _number_field(
        "Times as long",
        max_value=1000,
        help_text=_EMPTY_IS_OFF,
        required=False,
    )
    tool_points = _number_field(
        "Change in a tool's call rate, points",
        max_value=90,
        help_text=_EMPTY_IS_OFF,
        required=False,
    )
    challenger_seconds = _number_field("Seconds until the champion steps in", max_value=600)
    auto_promote = _checkbox("Promote without an admin's approval")
    holdback_percent = _number_field("Held back on the old champion, %", max_value=50)
    holdback_hours = _number_field("For this many hours", max_value=8760)
    release_webhook = forms.CharField(label="Announce releases to this URL", required=False)

    _MAIN_FIELDS = ("training_sources", "live_metric", "outcome", "auto_promote")
    _TITLE_BY_FIRST_FIELD = {
        "offline_gain": "Before the live test",
        "live_metric": "The live test",
        "error_points": "Guardrails, which stop it",
        "auto_promote": "Promotion",
    }

    @classmethod
    def showing(cls, preferences: PreferencesWithRule) -> "PreferencesForm":
        """Return an unbound form that is filled in with these preferences."""
        initial = preferences.model_dump() | preferences.release_rule.model_dump()
        for points_field, share_field in _SHARE_BY_POINTS_FIELD.items():
            share = initial[share_field]
            initial[points_field] = None if share is None else 100 * share
        initial["ramp_percent"] = ", ".join(f"{step:g}" for step in initial["ramp_percent"])

        for name, value in initial.items():
            if isinstance(value, float):
                # This shows 60.0 as 60.
                initial[name] = f"{value:g}"
        return cls(initial=initial)

    def main_fields(self) -> list[forms.BoundField]:
        """Return the fields that are not folded away."""
        return [self[name] for name in self._MAIN_FIELDS]

    def sections(self) -> list[tuple[str, list[forms.BoundField]]]:
        """Return each section of the advanced settings, as its title and its fields."""
        sections = []
        fields: list[forms.BoundField] = []
        for field in self:
            if title := self._TITLE_BY_FIRST_FIELD.get(field.name):
                fields = []
                sections.append((title, fields))
            if field.name not in self._MAIN_FIELDS:
                fields.append(field)
        return sections

    def clean(self) -> None:
        if self.errors:
            return
        rule: dict[str, Any] = dict(self.cleaned_data)
        training_sources = rule.pop("training_sources")
        release_webhook = rule.pop("release_webhook")
        for points_field, share_field in _SHARE_BY_POINTS_FIELD.items():
            points = rule.pop(points_field)
            rule[share_field] = None if points is None else points / 100
        rule["ramp_percent"] = rule["ramp_percent"].replace(",", " ").replace("%", " ").split()

        preferences = {
            "training_sources": training_sources,
            "release_webhook": release_webhook,
            "release_rule": rule,
        }
        try:
            self.preferences = PreferencesWithRule.model_validate(preferences)
        except ValidationError as error:
            add_errors(self, error)
