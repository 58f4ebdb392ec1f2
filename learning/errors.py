"""The errors whose messages are shown to people."""


class UserError(Exception):
    """A failure whose message tells a person what happened and what to do."""


class Paused(UserError):
    """Work has stopped for a cause that may pass, and can go on from its checkpoint."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class RecordError(ValueError):
    """One record is refused, for the reason in the message. The other records are still read."""
