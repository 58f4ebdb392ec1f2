"""Validates parsed JSON as a pydantic model, with errors that a sender can act on."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from learning.errors import RecordError
from learning.formats.parts import without_nulls
from learning.types.json_values import storable

_MAX_CAUSES_NAMED = 3
_MAX_LOCATION_LENGTH = 200
_Model = TypeVar("_Model", bound=BaseModel)

_PLAIN_WORDS = {
    "missing": "this is required",
    "extra_forbidden": "there is no such field, so check its spelling",
    "empty": "this cannot be empty",
    "string_pattern_mismatch": "this has a character or a form that is not allowed here",
    "string_type": "this must be text",
    "int_type": "this must be a whole number",
    "int_parsing": "this must be a whole number",
    "int_from_float": "this must be a whole number",
    "float_parsing": "this must be a number",
    "bool_type": "this must be true or false",
    "bool_parsing": "this must be true or false",
    "dict_type": "this must be an object",
    "model_type": "this must be an object",
    "model_attributes_type": "this must be an object",
}
"""By pydantic's type of error. Any other type keeps its own message, with these rewordings."""
_REWORDINGS = (
    (r"^\w+ should", "this must"),
    (r"less than or equal to", "at most"),
    (r"greater than or equal to", "at least"),
    (r"a valid ", "a "),
    (r" after validation", ""),
)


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
    causes = error.errors(include_input=False)[:_MAX_CAUSES_NAMED]
    return " ".join(describe_cause(cause) for cause in causes)


def describe_cause(cause: Mapping[str, Any]) -> str:
    """Put one of pydantic's causes into a sentence that begins with its field's name."""
    location = ".".join(str(step) for step in cause["loc"])
    if location:
        return f"{location[:_MAX_LOCATION_LENGTH]}: {in_plain_words(cause)}."
    return f"{in_plain_words(cause)}."


def in_plain_words(cause: Mapping[str, Any]) -> str:
    """Say what is wrong with a field's value. Every page and route words it in this way."""
    kind = cause.get("type", "")
    context = cause.get("ctx") or {}
    if kind in ("string_too_short", "too_short") and context.get("min_length") == 1:
        kind = "empty"
    if kind in _PLAIN_WORDS:
        return _PLAIN_WORDS[kind]

    message: str = cause["msg"].removeprefix("Value error, ").removesuffix(".")
    if kind == "value_error":
        return message
    for pydantics_words, plain_words in _REWORDINGS:
        message = re.sub(pydantics_words, plain_words, message)
    return message
