"""The refusals that several readers share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from learning.errors import RecordError

# A refusal quotes no more characters than these from a record.
MAX_QUOTED_CAUSE = 300
_MAX_QUOTED_EXCEPTION = 200
_MAX_QUOTED_NAME = 40
_MAX_FIELDS_NAMED = 8


class UnknownShape(RecordError):
    """A value that should hold messages has no shape that the reader knows."""

    def __init__(self, what: str, value: object) -> None:
        super().__init__(
            f"{what} is {describe_shape(value)}, which is not a known form of messages. "
            "Send text, or messages with a `role` and `content`."
        )


@contextmanager
def reading(format_name: str) -> Iterator[None]:
    """Turn the exceptions that a record of the wrong shape causes into a RecordError.

    So a reader can assume its format's shape, and need not check each field.
    """
    try:
        yield
    except RecordError:
        raise
    except KeyError as error:
        raise RecordError(f"It looks like {format_name}, but lacks the field {error}.") from error
    except (TypeError, AttributeError, ValueError, LookupError, ArithmeticError) as error:
        cause = str(error)[:_MAX_QUOTED_EXCEPTION]
        raise RecordError(
            f"It looks like {format_name}, but a field has the wrong type or value ({cause})."
        ) from error
    except RecursionError as error:
        raise RecordError("It is nested too deeply.") from error


def quote_names(names: Iterable[str], limit: int) -> str:
    """List the first few names of fields or columns, for a message."""
    return ", ".join(name[:_MAX_QUOTED_NAME] for name in islice(names, limit))


def describe_shape(value: object) -> str:
    """Say what kind of JSON a value is, without quoting its text."""
    if isinstance(value, dict):
        return f"an object with the fields {quote_names(value, _MAX_FIELDS_NAMED) or 'none'}"
    if isinstance(value, list):
        return "a list of other values"
    if isinstance(value, str):
        return "text that is cut off or is not JSON"
    return "a single value"


def failed_call(cause: object) -> RecordError:
    """Make the refusal of a call that the provider answered with an error."""
    return RecordError(f"The call failed, so there is no reply: {str(cause)[:MAX_QUOTED_CAUSE]}")
