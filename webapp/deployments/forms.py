"""The forms of the Deployments page."""

from typing import Any

from django import forms

from webapp.core.request_form import RequestForm
from webapp.deployments.requests import Prices, ProviderRequest, ReplicaRequest


def _api_key_field() -> forms.Field:
    widget = forms.PasswordInput({"autocomplete": "off"})
    return forms.CharField(label="API key", required=False, widget=widget)


class ReplicaForm(RequestForm):
    request_type = ReplicaRequest

    url = forms.CharField(label="Address", help_text="It ends in /v1. A known one is changed.")
    api_key = _api_key_field()
    adapter_folder = forms.CharField(
        label="Where it sees adapters/", required=False, help_text="Empty for the same path."
    )


class PricesForm(RequestForm):
    request_type: Any = Prices

    input_price = forms.FloatField(label="Price of a million tokens in", required=False)
    output_price = forms.FloatField(label="Price of a million tokens out", required=False)


class ProviderForm(PricesForm):
    request_type = ProviderRequest
    field_order = ["name", "model", "url", "api_key"]

    name = forms.SlugField(max_length=60, help_text="What to call it here.")
    model = forms.CharField(help_text="The provider's name for it.")
    url = forms.CharField(label="Address", help_text="An OpenAI-compatible base, ending in /v1.")
    api_key = _api_key_field()
    system_prompt = forms.CharField(
        required=False, widget=forms.Textarea({"rows": 2}), help_text="Empty keeps the request's."
    )
