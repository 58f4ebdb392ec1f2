import json
from typing import Any

from django import forms
from pydantic import ValidationError

from learning.errors import RecordError
from learning.formats.native import describe
from learning.rewards import terms
from learning.rewards.terms import CHECK_SETTINGS
from learning.types.json_values import parse_json

KINDS = {
    "judge": "An LLM judges it",
    "rank": "An LLM ranks the group",
    "check": "Code checks it",
    "webhook": "Your own service scores it",
    "reference": "It agrees with the reference",
    "learned": "It is like the replies flagged good",
}
_TERMS: dict[str, Any] = {
    "judge": terms.JudgeTerm,
    "rank": terms.RankTerm,
    "check": terms.CheckTerm,
    "webhook": terms.WebhookTerm,
    "reference": terms.ReferenceTerm,
    "learned": terms.LearnedTerm,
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
_LISTS = ("choices", "options")
_JSON = ("json_schema", "examples", "drafted_from")


def _lines(label: str, help_text: str = "") -> forms.CharField:
    widget = forms.Textarea({"rows": 3})
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)


class TermForm(forms.Form):
    """Has every kind's fields. A term uses only its own."""

    kind = forms.ChoiceField(choices=KINDS.items(), widget=forms.HiddenInput)
    name = forms.CharField(max_length=60)
    role = forms.ChoiceField(choices=_ROLES.items())
    weight = forms.FloatField(widget=forms.NumberInput({"step": "any"}))

    criterion = _lines("Criterion", "In plain language: what does a good reply do?")
    choices = _lines("Choices", "One a line, from worst to best.")
    examples = forms.CharField(required=False, widget=forms.HiddenInput)
    drafted_from = forms.CharField(required=False, widget=forms.HiddenInput)
    url = forms.CharField(
        label="Address", required=False, help_text="Only an admin can set a new one."
    )
    match = forms.ChoiceField(label="Replies agree", choices=_MATCHES.items(), required=False)
    only_without_reference = forms.BooleanField(
        label="Only for tasks that have no reference", label_suffix="", required=False
    )
    check = forms.ChoiceField(label="The reply", choices=_CHECKS.items(), required=False)
    limit = forms.IntegerField(label="Most words or turns", required=False)
    options = _lines("The list", "One a line.")
    pattern = forms.CharField(label="Regular expression", required=False)
    json_schema = _lines("JSON schema")

    def own_fields(self) -> list[forms.BoundField]:
        model = _TERMS.get(self["kind"].value())
        names = set(model.model_fields if model else ()) - {"name", "role", "weight"}
        return [field for field in self.visible_fields() if field.name in names]

    def title(self) -> str:
        return KINDS.get(self["kind"].value(), "")

    def clean(self) -> dict[str, Any]:
        typed = self.cleaned_data
        if self.errors:
            return typed
        model = _TERMS[typed["kind"]]
        unused = set(CHECK_SETTINGS.values()) - {CHECK_SETTINGS.get(typed["check"])}
        values = {name: typed[name] for name in model.model_fields if name not in unused}
        for name in values.keys() & _LISTS:
            values[name] = [line for line in values[name].splitlines() if line.strip()]
        try:
            values |= {name: parse_json(values[name]) for name in _JSON if values.get(name)}
            typed["term"] = model(**{name: value for name, value in values.items() if value != ""})
        except RecordError as error:
            raise forms.ValidationError(f"The JSON schema cannot be read. {error}") from error
        except ValidationError as error:
            raise forms.ValidationError(describe(error)) from error
        return typed


TermFormSet = forms.formset_factory(TermForm, extra=0, max_num=50, validate_max=True)


def as_initial(term: dict[str, Any]) -> dict[str, Any]:
    shown = {name: "\n".join(term[name]) for name in term.keys() & _LISTS}
    shown |= {name: json.dumps(term[name], indent=2) for name in term.keys() & _JSON}
    return term | shown


def blank_term(kind: str) -> dict[str, Any]:
    defaults = {"role": "reward", "weight": 1, "choices": "bad\ngood"}
    return defaults | {"kind": kind, "only_without_reference": True, "match": "meaning"}
