"""Parses the JSON body of an API request that carries no traces, within limits on its size."""

from typing import Any

from django.http import HttpRequest

from learning.errors import UserError
from learning.types.json_values import parse_request

# Validating, storing and answering with a text takes about eight times its size in memory.
_MAX_MEGABYTES = 8


class BodyTooLarge(UserError):
    """A request's body is past its route's limit."""


def check_body_size(request: HttpRequest) -> None:
    """Raise BodyTooLarge if the body is past the limit."""
    if len(request.body) > _MAX_MEGABYTES << 20:
        raise BodyTooLarge(f"The request is larger than {_MAX_MEGABYTES} MB: shorten its texts.")


def parse_body(request: HttpRequest) -> Any:
    """Parse the body, unless it is too large or has too many values."""
    check_body_size(request)
    return parse_request(request.body)
