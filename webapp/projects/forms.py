"""The forms for accounts, projects, members, invitations and keys."""

from django import forms
from django.contrib.auth.password_validation import validate_password
from django.contrib.auth.validators import UnicodeUsernameValidator

from webapp.projects.models import Role, Scope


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
    scopes = forms.MultipleChoiceField(
        choices=Scope.choices,
        widget=forms.CheckboxSelectMultiple,
        help_text="Read is for a coding agent. It opens only the MCP server, at /mcp.",
    )


class InvitationForm(forms.Form):
    invitee = forms.CharField(label="For whom", max_length=150, help_text="You send them the link.")
    role = forms.ChoiceField(choices=Role.choices, initial=Role.REVIEWER)
