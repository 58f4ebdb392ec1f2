"""The errors that the API answers with a status of their own."""

from learning.errors import UserError


class Conflict(UserError):
    """The request is sound, but the current state does not allow it."""


class Forbidden(UserError):
    """The caller is known, but may not do this."""


class Unavailable(UserError):
    """The same request may work in a moment."""
