"""Validates parsed JSON as a pydantic model, with errors that a sender can act on."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from learning.errors import RecordError
from learning.formats.parts import without_nulls
from learning.types.json_values import storable

_MAX_CAUSES_NAMED = 3
_MAX_LOCATION_LENGTH = 200
_Model = TypeVar("_Model", bound=BaseModel)


def read_as(model: type[_Model], raw: Any, warnings: set[str] | None = None) -> _Model:
    """Validate parsed JSON as a pydantic model, or raise a RecordError that says why not.

    A field that is null takes its default. What a database cannot hold is replaced, and is named
    in `warnings`.
    """
    if not isinstance(raw, dict):
        raise RecordError("A record must be a JSON object.")
    if warnings is None:
        warnings = set()
    fields = storable(without_nulls(raw), warnings)
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RecordError(describe_validation_error(error)) from error


def describe_validation_error(error: ValidationError) -> str:
    """Put the first few causes of a validation error into sentences."""
    sentences = []
    for cause in error.errors(include_input=False)[:_MAX_CAUSES_NAMED]:
        location = ".".join(str(step) for step in cause["loc"])
        message = cause["msg"].removeprefix("Value error, ")
        if location:
            sentences.append(f"{location[:_MAX_LOCATION_LENGTH]}: {message}.")
        else:
            sentences.append(f"{message}.")
    return " ".join(sentences)
