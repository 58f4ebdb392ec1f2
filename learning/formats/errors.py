from collections.abc import Iterator
from contextlib import contextmanager

from learning.errors import RecordError


@contextmanager
def reading(format_name: str) -> Iterator[None]:
    """Readers assume their format's shape. A record of another shape is refused here."""
    try:
        yield
    except RecordError:
        raise
    except KeyError as error:
        raise RecordError(f"It looks like {format_name}, but lacks the field {error}.") from error
    except (TypeError, AttributeError, ValueError, LookupError, ArithmeticError) as error:
        cause = str(error)[:200]
        raise RecordError(
            f"It looks like {format_name}, but a field has the wrong type or value ({cause})."
        ) from error
    except RecursionError as error:
        raise RecordError("It is nested too deeply.") from error
