"""Shows that the workers and the scheduler are alive."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from celery.signals import beat_init, worker_ready
from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from django.utils import timezone

from webapp.core.periodic import periodic
from webapp.operations.models import Process
from webapp.operations.status import PULSE_SECONDS, SCHEDULER, note_alive

logger = logging.getLogger(__name__)


@periodic
def note_scheduler_alive() -> None:
    """Note that the scheduler and the broker work, which this task's running shows."""
    note_alive(SCHEDULER, [])
    Process.objects.filter(seen_at__lt=timezone.now() - timedelta(days=1)).delete()


@worker_ready.connect
def start_pulse(sender: Any, **_: object) -> None:
    name = f"{socket.gethostname()}, process {os.getpid()}"
    queues = [queue.name for queue in sender.task_consumer.queues]

    def pulse() -> None:
        while True:
            with suppress(DatabaseError, InterfaceError):
                note_alive(name, queues)
            connection.close()
            time.sleep(PULSE_SECONDS)

    threading.Thread(target=pulse, daemon=True).start()


@worker_ready.connect
@beat_init.connect
def keep_touching_alive_file(**_: object) -> None:
    """Give a supervisor's probe a sign of life that an outage of the database does not stop."""
    file = settings.ALIVE_FILE
    if file is None:
        return

    def touch() -> None:
        while True:
            try:
                file.touch()
            except OSError as error:
                logger.warning("Cannot touch TRACEWHEEL_ALIVE_FILE: %s", error)
            time.sleep(PULSE_SECONDS)

    threading.Thread(target=touch, daemon=True).start()
