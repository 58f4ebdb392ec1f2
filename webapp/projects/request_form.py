from typing import Any

from django import forms
from django.utils.text import capfirst
from pydantic import BaseModel

from learning.formats.errors import RecordError
from learning.formats.native import read_as


class RequestForm(forms.Form):
    """Its request checks the values, so that the page and the API refuse the same."""

    request_type: type[BaseModel]

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        return typed

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        try:
            return {"request": read_as(self.request_type, self.values(self.cleaned_data))}
        except RecordError as error:
            raise forms.ValidationError(capfirst(str(error))) from error
