"""Gives a supervisor's probe a sign of life that an outage of the database does not stop."""

import logging
import threading
import time
from pathlib import Path

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_TOUCHES = 5


def keep_touching(file: Path) -> None:
    """Touch the file from a thread, for as long as the process runs."""

    def touch() -> None:
        while True:
            try:
                file.touch()
            except OSError as error:
                logger.warning("Cannot touch TRACEWHEEL_ALIVE_FILE: %s", error)
            time.sleep(_SECONDS_BETWEEN_TOUCHES)

    threading.Thread(target=touch, daemon=True).start()
