"""The fields of a `TraceFilter`, for the trace list and for other pages that take a filter."""

from typing import Any

from django import forms
from django.utils.html import format_html_join
from django.utils.safestring import SafeString

from webapp.core.field_errors import validate_in_form
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Source, Split

_LABELS = {
    "": "Labelled or not",
    "none": "Not labelled",
    "any": "Labelled",
    "good": "Flagged good",
    "bad": "Flagged bad",
}
_MAIN_FIELDS = ("q", "label")


class _RepeatedInput(forms.TextInput):
    """One input for each value, and an empty one to add another."""

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[str]:
        return [value.strip() for value in data.getlist(name) if value.strip()]

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        values: list[str] = value or []
        first, *others = [*values, ""]
        inputs = [super().render(name, first, attrs, renderer)]
        labelled = {"aria-label": f"And {name}", "placeholder": f"And {name}"}
        for other in others:
            inputs.append(super().render(name, other, labelled, renderer))
        return format_html_join("", "{}", ([html] for html in inputs))


def _text(label: str, **attributes: str) -> forms.Field:
    return forms.CharField(label=label, required=False, widget=forms.TextInput(attributes))


def _repeated(label: str, **attributes: str) -> forms.Field:
    return forms.Field(label=label, required=False, widget=_RepeatedInput(attributes))


class FilterForm(forms.Form):
    """Its fields are named as the URL's parameters are, so a list's query fills it in."""

    q = forms.CharField(
        label="Search",
        required=False,
        widget=forms.SearchInput({"placeholder": "Search messages, tool calls and results"}),
    )
    label = forms.ChoiceField(label="Label", choices=_LABELS.items(), required=False)
    since = _text("From, UTC", placeholder="2026-01-31 09:00")
    until = _text("To, UTC", placeholder="2026-01-31")
    model = _text("Model")
    adapter = _text("Adapter", placeholder="run-2")
    release = _text("In the test of release")
    user = _text("User")
    session = _text("Session")
    tag = _repeated("Tag")
    metadata = _repeated("Metadata", placeholder="plan=pro")
    source = forms.ChoiceField(
        label="Labels by", choices=[("", "Anyone"), *Source.choices], required=False
    )
    split = forms.ChoiceField(label="Split", choices=[("", "Any"), *Split.choices], required=False)
    score = _text("Score's name")
    score_min = _text("Score at least", inputmode="decimal")
    score_max = _text("Score at most", inputmode="decimal")
    saved_list = _text("In the saved list")

    wanted: TraceFilter | None = None
    """The filter, once the form has been found valid."""

    def __init__(self, data: Any = None, *, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        # People reach a saved list by a link, and would not know a name to type.
        if not self["saved_list"].value():
            del self.fields["saved_list"]

    def more_fields(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in _MAIN_FIELDS]

    def is_filled(self) -> bool:
        return any(field.value() for field in self)

    def clean(self) -> None:
        given = {name: value for name, value in self.cleaned_data.items() if value}
        self.wanted = validate_in_form(self, TraceFilter, given)
