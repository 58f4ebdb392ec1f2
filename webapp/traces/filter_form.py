"""The form for a `TraceFilter`, on the trace list and on other pages that take a filter."""

from typing import Any

from django import forms
from django.utils.html import format_html_join
from django.utils.safestring import SafeString

from webapp.core.field_errors import validate_in_form
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Source, Split

_LABEL_CHOICES = {
    "": "Labelled or not",
    "none": "Not labelled",
    "any": "Labelled",
    "good": "Flagged good",
    "bad": "Flagged bad",
}
_MAIN_FIELDS = ("q", "label")
_DATE_ADVICE = "Write it as 2026-01-31, or as 2026-01-31 09:00."
_NUMBER_ADVICE = "Enter a number, such as 0.5."
_ADVICE_BY_FIELD = {
    "since": _DATE_ADVICE,
    "until": _DATE_ADVICE,
    "score_min": _NUMBER_ADVICE,
    "score_max": _NUMBER_ADVICE,
}


class _RepeatedInput(forms.TextInput):
    """A widget with one input for each value, and an empty one to add another."""

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[str]:
        return [value.strip() for value in data.getlist(name) if value.strip()]

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        values: list[str] = value or []
        first, *others = [*values, ""]
        inputs = [super().render(name, first, attrs, renderer)]

        # The field's own label belongs to the first input only.
        other_attrs = {
            "aria-label": f"And {name}",
            "placeholder": f"And {name}",
        }
        for other in others:
            inputs.append(super().render(name, other, other_attrs, renderer))
        return format_html_join("", "{}", ([html] for html in inputs))


def _text_field(label: str, **attributes: str) -> forms.Field:
    widget = forms.TextInput(attributes)
    return forms.CharField(label=label, required=False, widget=widget)


def _repeated_field(label: str, **attributes: str) -> forms.Field:
    widget = _RepeatedInput(attributes)
    return forms.Field(label=label, required=False, widget=widget)


class FilterForm(forms.Form):
    """A form whose fields are named as the URL's parameters are, so a list's query fills it in."""

    q = forms.CharField(
        label="Search",
        required=False,
        widget=forms.SearchInput({"placeholder": "Search messages, tool calls and results"}),
    )
    label = forms.ChoiceField(label="Label", choices=_LABEL_CHOICES.items(), required=False)
    since = _text_field("From, UTC", placeholder="2026-01-31 09:00")
    until = _text_field("To, UTC", placeholder="2026-01-31")
    model = _text_field("Model")
    adapter = _text_field("Adapter", placeholder="run-2")
    release = _text_field("In the test of release")
    user = _text_field("User")
    session = _text_field("Session")
    tag = _repeated_field("Tag")
    metadata = _repeated_field("Metadata", placeholder="plan=pro")
    source = forms.ChoiceField(
        label="Labels by",
        choices=[("", "Anyone"), *Source.choices],
        required=False,
    )
    split = forms.ChoiceField(
        label="Split",
        choices=[("", "Any"), *Split.choices],
        required=False,
    )
    score = _text_field("Score's name")
    score_min = _text_field("Score at least", inputmode="decimal")
    score_max = _text_field("Score at most", inputmode="decimal")
    saved_list = _text_field("In the saved list")

    wanted: TraceFilter | None = None
    """The filter, once the form has been found valid."""

    def __init__(self, data: Any = None, *, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        # People reach a saved list by a link, and would not know a name to type.
        if not self["saved_list"].value():
            del self.fields["saved_list"]

    def more_fields(self) -> list[forms.BoundField]:
        """Return the fields that go under "More filters"."""
        return [field for field in self if field.name not in _MAIN_FIELDS]

    def is_filled(self) -> bool:
        """Say whether any field has a value."""
        return any(field.value() for field in self)

    def clean(self) -> None:
        filled = {name: value for name, value in self.cleaned_data.items() if value}
        self.wanted = validate_in_form(self, TraceFilter, filled)
        for name, advice in _ADVICE_BY_FIELD.items():
            if self.errors.pop(name, None):
                self.add_error(name, advice)
