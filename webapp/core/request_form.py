from collections.abc import Callable
from typing import Any, TypeVar

from django import forms
from django.utils.text import capfirst
from pydantic import BaseModel

from learning.errors import RecordError, UserError
from learning.formats.native import read_as

_T = TypeVar("_T")


class RequestForm(forms.Form):
    """Its request checks the values, so that the page and the API refuse the same."""

    request_type: type[BaseModel]

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        return typed

    def attempt(self, act: Callable[[Any], _T]) -> _T | None:
        """What `act` makes of the request. A refusal is shown in the form, and gives None."""
        try:
            return act(self.cleaned_data["request"]) if self.is_valid() else None
        except UserError as error:
            self.add_error(None, str(error))
            return None

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        try:
            return {"request": read_as(self.request_type, self.values(self.cleaned_data))}
        except RecordError as error:
            raise forms.ValidationError(capfirst(str(error))) from error
