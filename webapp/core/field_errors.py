"""Shows what a pydantic model refuses beside the form's fields of the same names."""

from typing import Any, TypeVar

from django import forms
from django.utils.text import capfirst
from pydantic import BaseModel, ValidationError

from learning.formats.validation import describe_cause, in_plain_words

_Model = TypeVar("_Model", bound=BaseModel)


def validate_in_form(
    form: forms.Form, model: type[_Model], values: dict[str, Any]
) -> _Model | None:
    """Return the validated model, or add its errors to the form and return None."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        add_errors(form, error)
        return None


def add_errors(form: forms.Form, error: ValidationError) -> None:
    """Show each cause beside the innermost field that it names, or else above the form."""
    for cause in error.errors(include_input=False):
        names = [str(step) for step in cause["loc"] if step in form.fields]
        message = capfirst(in_plain_words(cause))
        if names:
            form.add_error(names[-1], f"{message}.")
        elif cause["loc"]:
            form.add_error(None, describe_cause(cause))
        else:
            form.add_error(None, f"{message}.")
