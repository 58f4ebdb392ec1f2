"""What the gateway, the webhook and OTLP do with an error that refuses a whole request."""

from learning.types.json_values import TooManyValues
from webapp.projects.starlette_routes import Refusal


def status_of(error: Exception) -> int:
    """Return the HTTP status with which the error is answered."""
    if isinstance(error, Refusal):
        return error.status
    return 413 if isinstance(error, TooManyValues) else 400


def drop_frames(error: Exception) -> None:
    """Free the request's body, which the error's frames and causes hold.

    An error that has come from another thread is in a reference cycle, and may live long.
    """
    error.__traceback__ = None
    error.__cause__ = None
    error.__context__ = None
