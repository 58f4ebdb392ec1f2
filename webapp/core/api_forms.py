"""Checks an API request with a page's own form, so that both refuse the same values."""

from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from ninja.errors import HttpError


def cleaned_data_of(form: forms.BaseForm) -> dict[str, Any]:
    """Return the form's cleaned values, or refuse the request with each field's errors."""
    if form.is_valid():
        return form.cleaned_data

    sentences = []
    for field, errors in form.errors.items():
        prefix = "" if field == NON_FIELD_ERRORS else f"{field}: "
        sentences += [f"{prefix}{error}" for error in errors]
    raise HttpError(422, " ".join(sentences))
