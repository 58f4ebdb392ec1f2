from django import forms
from django.contrib.auth.password_validation import validate_password
from django.contrib.auth.validators import UnicodeUsernameValidator

from webapp.projects.models import Role, Scope
from webapp.projects.preferences import Preferences, ReleaseRule

_SOURCES = [
    ("reviewer", "Reviewers"),
    ("user", "End users"),
    ("judge", "Judges"),
    ("simulated", "Simulated"),
]


def _password(*, required: bool, help_text: str) -> forms.CharField:
    return forms.CharField(
        required=required,
        strip=False,
        help_text=help_text,
        validators=[validate_password],
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
    )


class AccountForm(forms.Form):
    username = forms.CharField(max_length=150, validators=[UnicodeUsernameValidator()])
    password = _password(required=True, help_text="At least 8 characters.")


class MemberForm(AccountForm):
    password = _password(required=False, help_text="Only for a person with no account yet.")
    role = forms.ChoiceField(choices=Role.choices, initial=Role.REVIEWER)


class ProjectForm(forms.Form):
    name = forms.CharField(max_length=60, help_text="Letters, digits and hyphens.")


class KeyForm(forms.Form):
    name = forms.CharField(max_length=60)
    scopes = forms.MultipleChoiceField(choices=Scope.choices, widget=forms.CheckboxSelectMultiple)


class PreferencesForm(forms.Form):
    training_sources = forms.MultipleChoiceField(
        label="Train on labels from", choices=_SOURCES, widget=forms.CheckboxSelectMultiple
    )
    live_source = forms.ChoiceField(label="Decide live tests by feedback from", choices=_SOURCES)
    margin_points = forms.FloatField(
        label="Live margin, in points",
        min_value=0,
        max_value=50,
        help_text="0 asks for a challenger that is better live. 3 asks for no worse than 3 points.",
    )
    live_max_units = forms.IntegerField(
        label="Give up after this many rated users", min_value=10, max_value=1_000_000
    )
    auto_promote = forms.BooleanField(
        label="Promote without an admin's approval", label_suffix="", required=False
    )

    @classmethod
    def showing(cls, preferences: Preferences) -> "PreferencesForm":
        rule = preferences.release_rule
        shown = {
            "training_sources": preferences.training_sources,
            "margin_points": round(100 * rule.live_margin, 6),
        }
        return cls(initial=rule.model_dump() | shown)

    def preferences(self) -> Preferences:
        rule = dict(self.cleaned_data)
        sources, margin = rule.pop("training_sources"), rule.pop("margin_points") / 100
        return Preferences(
            training_sources=sources, release_rule=ReleaseRule(live_margin=margin, **rule)
        )
