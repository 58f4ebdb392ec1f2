"""The training subprocess: python -m webapp.training Run|Forecast|LearningCurve ID ATTEMPT."""

import logging
import os
import sys
from typing import Any

from django.db import InterfaceError, OperationalError

from learning.errors import UserError
from learning.start_up import long_lived_objects
from webapp.core.bootstrap import set_up_django

_DATABASE_AWAY = (OperationalError, InterfaceError)


def main() -> None:
    """Carry out the job that a worker has claimed, or exit with EX_TEMPFAIL to be sent again."""
    set_up_django()
    try:
        _carry_out(*sys.argv[1:])
    except _DATABASE_AWAY:
        logging.exception("The database is busy or away, so the sweep will send this again")
        sys.exit(os.EX_TEMPFAIL)


def _carry_out(kind: str, pk: str, attempt: str) -> None:
    """Do the job, and record a failure in its row."""
    from django.apps import apps

    from webapp.core.jobs import JobLost, State
    from webapp.core.storage.errors import StoreUnavailable

    job: Any = apps.get_model("training", kind).objects.get(pk=pk)
    job.attempt = int(attempt)

    outage = None
    # The heartbeat lives here, so that a run outlives a worker that is killed.
    with job.heartbeat(on_lost=lambda: os._exit(0)):
        try:
            # Loading torch is slow and can fail, so it happens under the heartbeat and the `try`.
            with long_lived_objects():
                from learning.hardware import keep_freed_memory
                from webapp.training.learning_curves.measuring import run_learning_curve
                from webapp.training.trainer import run_forecast, run_training

            keep_freed_memory()
            if kind == "Run":
                run_training(job)
            elif kind == "Forecast":
                run_forecast(job)
            else:
                run_learning_curve(job)
        except JobLost:
            return
        except StoreUnavailable as error:
            outage = error
        except UserError as error:
            job.end(State.FAILED, str(error))
        except _DATABASE_AWAY:
            raise
        except Exception as error:
            logging.exception("%s %s failed", kind, pk)
            job.end(State.FAILED, f"{type(error).__name__}: {error}")
    # This comes after the last heartbeat, since the next attempt gets this one's number.
    if outage:
        job.wait_for_store(outage)
        sys.exit(os.EX_TEMPFAIL)


if __name__ == "__main__":
    main()
