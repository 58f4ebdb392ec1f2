"""The form that starts an episode in the playground."""

from typing import Any

from django import forms

from webapp.core.request_form import RequestForm
from webapp.playground.requests import PlayRequest


class PlayForm(RequestForm):
    request_type = PlayRequest

    trace_id = forms.CharField(label="Trace id", required=False, help_text="Empty: the latest.")
    turn = forms.IntegerField(
        label="From message", required=False, help_text="Empty: the first flagged, or the first."
    )
    candidate = forms.ChoiceField(label="Played by", required=False)

    def __init__(self, *data: Any, candidates: list[str], **options: Any) -> None:
        super().__init__(*data, **options)
        choices = [(name, name) for name in candidates]
        choices.append(("", "The recorded actions"))
        field: Any = self.fields["candidate"]
        field.choices = choices
