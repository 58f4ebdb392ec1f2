"""The forms of the Deployments page."""

from typing import Any

from django import forms

from webapp.core.field_errors import validate_in_form
from webapp.core.request_form import RequestForm
from webapp.deployments.requests import (
    FallbackRequest,
    ModelCorrection,
    Prices,
    ProviderRequest,
    ReplicaRequest,
)


def _api_key_field(help_text: str = "") -> forms.Field:
    widget = forms.PasswordInput({"autocomplete": "off"})
    return forms.CharField(label="API key", required=False, widget=widget, help_text=help_text)


class ReplicaForm(RequestForm):
    request_type = ReplicaRequest

    url = forms.CharField(label="Address", help_text="It ends in /v1. A known one is changed.")
    api_key = _api_key_field()
    adapter_folder = forms.CharField(
        label="Where it sees adapters/", required=False, help_text="Empty for the default."
    )


class PricesForm(RequestForm):
    request_type: Any = Prices

    input_price = forms.FloatField(label="Price of a million tokens in", required=False)
    output_price = forms.FloatField(label="Price of a million tokens out", required=False)


class ProviderForm(PricesForm):
    request_type = ProviderRequest
    field_order = ["name", "model", "url", "api_key"]

    name = forms.CharField(max_length=60, help_text="Letters, digits, dots, hyphens, underscores.")
    model = forms.CharField(help_text="The provider's name for it.")
    url = forms.CharField(label="Address", help_text="An OpenAI-compatible base, ending in /v1.")
    api_key = _api_key_field()
    system_prompt = forms.CharField(
        required=False, widget=forms.Textarea({"rows": 2}), help_text="Empty keeps the request's."
    )


class BaseModelCorrectionForm(RequestForm):
    request_type = ModelCorrection

    model = forms.CharField(help_text="As its server names it.")


class ProviderCorrectionForm(BaseModelCorrectionForm):
    url = forms.CharField(label="Address", help_text="An OpenAI-compatible base, ending in /v1.")
    api_key = _api_key_field("Empty keeps it, unless the address changes.")


class FallbackForm(RequestForm):
    request_type = FallbackRequest

    candidate = forms.ChoiceField(
        label="When the champion fails, ask",
        required=False,
        help_text="Saving sends it one short test request.",
    )
    seconds = forms.FloatField(
        label="Or when it takes this many seconds",
        required=False,
        help_text="For a whole reply, or for a stream's first chunk.",
    )

    def __init__(self, names: list[str], *data: Any, **options: Any) -> None:
        super().__init__(*data, **options)
        field: Any = self.fields["candidate"]
        field.choices = [("", "nobody"), *((name, name) for name in names)]

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        # `read_as` would take a null candidate for a missing one.
        values = self.cleaned_data | {"candidate": self.cleaned_data["candidate"] or None}
        return {"request": validate_in_form(self, FallbackRequest, values)}
