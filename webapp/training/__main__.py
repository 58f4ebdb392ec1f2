"""The training subprocess: python -m webapp.training RUN_ID ATTEMPT."""

import logging
import os
import sys

from learning.errors import UserError
from webapp.bootstrap import set_up_django


def main() -> None:
    set_up_django()
    from webapp.projects.jobs import State
    from webapp.training.models import Run

    run = Run.objects.get(pk=sys.argv[1])
    run.attempt = int(sys.argv[2])
    # The heartbeat lives here, so that a run outlives a worker that is killed.
    with run.heartbeat(on_lost=lambda: os._exit(0)):
        try:
            from learning.hardware import keep_freed_memory
            from webapp.training.trainer import carry_out

            keep_freed_memory()
            carry_out(run)
        except UserError as error:
            run.end(State.FAILED, str(error))
        except Exception as error:
            logging.exception("Run %s failed", run.number)
            run.end(State.FAILED, f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
