"""The refusals that several readers share."""

from collections.abc import Iterator
from contextlib import contextmanager

from learning.errors import RecordError

_MAX_QUOTED_EXCEPTION = 200
MAX_QUOTED_CAUSE = 300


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


def failed_call(cause: object) -> RecordError:
    """Make the refusal of a call that the provider answered with an error."""
    return RecordError(f"The call failed, so there is no reply: {str(cause)[:MAX_QUOTED_CAUSE]}")
