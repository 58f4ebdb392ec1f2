"""Shows what a pydantic model refuses beside the form's fields of the same names."""

from typing import Any, TypeVar

from django import forms
from django.utils.text import capfirst
from pydantic import BaseModel, ValidationError

_Model = TypeVar("_Model", bound=BaseModel)


def validate_in_form(
    form: forms.Form, model: type[_Model], values: dict[str, Any]
) -> _Model | None:
    """Return the validated model, or add its errors to the form and return None."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        for cause in error.errors(include_input=False):
            name = str(cause["loc"][0]) if cause["loc"] else None
            message = capfirst(cause["msg"].removeprefix("Value error, "))
            field = name if name in form.fields else None
            form.add_error(field, f"{message}.")
        return None
