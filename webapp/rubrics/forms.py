"""The forms for a rubric's terms, and for the judge's setting."""

import json
from typing import Any

from django import forms
from django.utils.text import capfirst, normalize_newlines
from pydantic import BaseModel, ValidationError

from learning.errors import RecordError
from learning.rewards import terms
from learning.rewards.terms import CHECK_SETTINGS, LONGEST_NAME, MOST_TERMS
from learning.types.json_values import parse_json
from webapp.rubrics.line_endings import LIST_FIELDS, lines_of
from webapp.rubrics.models import JudgeSetting

KIND_TITLES = {
    "judge": "An LLM judges it",
    "rank": "An LLM ranks the group",
    "check": "Code checks it",
    "webhook": "Your own service scores it",
    "reference": "It agrees with the reference",
    "learned": "It is like the replies flagged good",
    "grounded": "Its input supports it",
    "consensus": "It agrees with its group",
}
_TERM_CLASSES: dict[str, type[BaseModel]] = {
    "judge": terms.JudgeTerm,
    "rank": terms.RankTerm,
    "check": terms.CheckTerm,
    "webhook": terms.WebhookTerm,
    "reference": terms.ReferenceTerm,
    "learned": terms.LearnedTerm,
    "grounded": terms.GroundedTerm,
    "consensus": terms.ConsensusTerm,
}
_ROLES = {
    "reward": "Reward: passing earns the weight",
    "penalty": "Penalty: failing costs the weight",
    "veto": "Veto: failing ranks last",
    "audit": "Audit: measured, never trained on",
}
_CHECKS = {
    "max_words": "is no longer than a limit",
    "no_repetition": "does not repeat itself",
    "not_stock": "is not also given to other questions",
    "one_of": "is one of a list",
    "one_answer": "names at most one of a list",
    "matches": "matches a pattern",
    "avoids": "does not match a pattern",
    "json_schema": "fits a JSON schema",
    "few_turns": "takes few turns",
    "valid_calls": "makes no malformed tool call",
    "right_or_unsure": "is right, or else matches a pattern",
}
_MATCHES = {
    "meaning": "in meaning",
    "overlap": "by the words they share",
    "exact": "only when they are the same",
    "contains": "when the reply contains the reference",
}
_COMMON_FIELDS = ("name", "role", "weight")
_JSON_FIELDS = ("json_schema", "examples", "drafted_from")
_REQUIRED = "This field is required."
_ADVICE_BY_FIELD = {
    "weight": "Give a weight above 0, and up to 100.",
    "choices": "Give at least two choices, one a line.",
    "limit": "Give a whole number, from 1.",
    "url": "Give an address of up to 500 characters.",
    "json_schema": "A JSON schema is an object, in curly brackets.",
}


def refusal_of(error: ValidationError) -> str:
    """Say in a sentence why terms that are each valid do not make a rubric."""
    return _sentence(error.errors()[0]["msg"])


def _sentence(message: str) -> str:
    return f"{capfirst(message.removeprefix('Value error, '))}."


def _textarea(label: str, help_text: str = "", rows: int = 3) -> forms.CharField:
    widget = forms.Textarea({"rows": rows})
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)


class TermForm(forms.Form):
    """One term of a draft. It has the fields of every kind, and a term uses only its own.

    A valid form has the term as `cleaned_data["term"]`.
    """

    kind = forms.ChoiceField(choices=KIND_TITLES.items(), widget=forms.HiddenInput)
    name = forms.CharField(max_length=LONGEST_NAME)
    role = forms.ChoiceField(choices=_ROLES.items())
    weight = forms.FloatField(widget=forms.NumberInput({"step": "any"}))

    criterion = _textarea("Criterion", "In plain language: what does a good reply do?")
    choices = _textarea("Choices", "One a line, from worst to best.")
    examples = forms.CharField(required=False, widget=forms.HiddenInput)
    drafted_from = forms.CharField(required=False, widget=forms.HiddenInput)
    url = forms.CharField(
        label="Address", required=False, help_text="Only an admin can set a new one."
    )
    match = forms.ChoiceField(label="Replies agree", choices=_MATCHES.items(), required=False)
    only_without_reference = forms.BooleanField(
        label="Only for tasks that have no reference", label_suffix="", required=False
    )
    with_tools = forms.BooleanField(
        label="Also for conversations with tools", label_suffix="", required=False
    )
    check = forms.ChoiceField(label="The reply", choices=_CHECKS.items(), required=False)
    limit = forms.IntegerField(label="Most words or turns", required=False)
    options = _textarea("The list", "One a line.")
    pattern = _textarea("Regular expression", rows=1)
    json_schema = _textarea("JSON schema")

    def title(self) -> str:
        """Return the heading that names the term's kind."""
        return KIND_TITLES.get(self["kind"].value(), "")

    def fields_of_kind(self) -> list[forms.BoundField]:
        """Return the visible fields that only this kind of term has."""
        term_class = _TERM_CLASSES.get(self["kind"].value())
        if term_class is None:
            return []

        names = term_class.model_fields.keys() - _COMMON_FIELDS
        return [field for field in self.visible_fields() if field.name in names]

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data

        term_class = _TERM_CLASSES[self.cleaned_data["kind"]]
        own_setting = CHECK_SETTINGS.get(self.cleaned_data["check"])
        if own_setting and self.cleaned_data[own_setting] in (None, ""):
            raise forms.ValidationError({own_setting: _REQUIRED})

        try:
            settings = self._settings_for(term_class)
            self.cleaned_data["term"] = term_class.model_validate(settings)
        except RecordError as error:
            raise forms.ValidationError(f"The JSON schema cannot be read. {error}") from error
        except ValidationError as error:
            self._add_errors(error)
        return self.cleaned_data

    def _add_errors(self, error: ValidationError) -> None:
        """Put each cause beside its field, in the form's own words."""
        for cause in error.errors(include_input=False):
            name = str(cause["loc"][0]) if cause["loc"] else None
            if name is None:
                self.add_error(None, _sentence(cause["msg"]))
            elif self[name].is_hidden:
                self.add_error(
                    None, "Its examples cannot be read: remove the term, and add it again."
                )
            elif cause["type"] == "missing":
                self.add_error(name, _REQUIRED)
            else:
                self.add_error(name, _ADVICE_BY_FIELD.get(name, "Enter a valid value."))

    def _settings_for(self, term_class: type[BaseModel]) -> dict[str, Any]:
        """Parse the fields that the term uses. Other checks' fields may hold leftover text."""
        own_setting = CHECK_SETTINGS.get(self.cleaned_data["check"])
        other_settings = set(CHECK_SETTINGS.values()) - {own_setting}

        settings = {}
        for name in term_class.model_fields:
            if name in other_settings:
                continue

            value = self.cleaned_data[name]
            if name in LIST_FIELDS:
                value = lines_of(value)
            elif name in _JSON_FIELDS and value:
                value = parse_json(value)
            elif isinstance(value, str):
                # A browser sends each line break as CRLF.
                value = normalize_newlines(value)
            if value != "":
                settings[name] = value
        return settings


TermFormSet = forms.formset_factory(TermForm, extra=0, max_num=MOST_TERMS, validate_max=True)


def form_values_of(term: dict[str, Any]) -> dict[str, Any]:
    """Return a stored term as the initial values of a `TermForm`."""
    values = {}
    for name, value in term.items():
        if name in LIST_FIELDS:
            values[name] = "\n".join(value)
        elif name in _JSON_FIELDS:
            values[name] = json.dumps(value, indent=2)
        else:
            values[name] = value
    return values


def blank_form_values(kind: str) -> dict[str, Any]:
    """Return the initial values of the `TermForm` for a new term."""
    return {
        "kind": kind,
        "role": "reward",
        "weight": 1,
        "choices": "bad\ngood",
        "only_without_reference": True,
        "with_tools": True,
        "match": "meaning",
    }


class JudgeForm(forms.ModelForm):  # type: ignore[type-arg]
    """The judge's address, model, key and limits."""

    key = forms.RegexField(
        r"^[!-~]*$",
        label="API key",
        required=False,
        strip=True,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. Leave it empty to keep it.",
    )
    concurrency = forms.IntegerField(label="Calls at once", min_value=1, max_value=64)
    max_characters = forms.IntegerField(
        label="Most characters", min_value=2000, max_value=10**7, help_text="More is shortened."
    )
    field_order = ["url", "model", "key"]

    class Meta:
        model = JudgeSetting
        fields = [
            "url",
            "model",
            "daily_tokens",
            "price",
            "concurrency",
            "max_characters",
            "separate_calls",
        ]
        labels = {
            "url": "OpenAI-compatible address",
            "daily_tokens": "Tokens a day",
            "price": "Price of a million tokens",
            "separate_calls": "Ask about each reply alone",
        }
        help_texts = {
            "url": "Such as https://api.openai.com/v1. Empty for the local model.",
            "daily_tokens": "Empty for no limit.",
            "price": "Optional, for a run's estimate.",
            "separate_calls": "For a judge too small to score a group in one call.",
        }

    def clean_url(self) -> str:
        url = str(self.cleaned_data["url"]).rstrip("/")
        if not url:
            return url

        scheme, separator, rest = url.partition("://")
        host, _, _ = rest.partition("/")
        if not separator or scheme not in ("http", "https") or "@" in host:
            raise forms.ValidationError("Begin with http:// or https://, and put the key below.")
        return url

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data

        has_url = bool(self.cleaned_data["url"])
        has_model = bool(self.cleaned_data["model"])
        if has_url != has_model:
            raise forms.ValidationError("Give both an address and a model, or neither.")
        return self.cleaned_data
