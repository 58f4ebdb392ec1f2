"""A form that is checked by the same pydantic model as the API's request."""

from collections.abc import Callable
from typing import Any, TypeVar

from django import forms
from django.utils.text import capfirst
from pydantic import BaseModel, ValidationError

from learning.errors import RecordError, UserError
from learning.formats.validation import read_as
from webapp.core.field_errors import add_errors

_T = TypeVar("_T")


class RequestForm(forms.Form):
    """A form whose values `request_type` checks, so that the page and the API refuse the same."""

    request_type: type[BaseModel]

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        """Return the request's fields, given the values that were typed into the form."""
        return typed

    def attempt(self, act: Callable[[Any], _T]) -> _T | None:
        """Return what `act` makes of the request, or show a refusal and return None."""
        try:
            if not self.is_valid():
                return None
            return act(self.cleaned_data["request"])
        except UserError as error:
            self.add_error(None, str(error))
            return None

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        try:
            values = self.values(self.cleaned_data)
            return {"request": read_as(self.request_type, values)}
        except RecordError as error:
            if not isinstance(error.__cause__, ValidationError):
                raise forms.ValidationError(capfirst(str(error))) from error
            add_errors(self, error.__cause__)
            return self.cleaned_data
