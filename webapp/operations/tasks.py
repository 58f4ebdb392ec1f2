"""Shows that the workers and the scheduler are alive."""

import os
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from celery.signals import worker_ready
from django.db import DatabaseError, InterfaceError, connection
from django.utils import timezone

from webapp.core.periodic import periodic
from webapp.operations.models import Process
from webapp.operations.status import PULSE_SECONDS, SCHEDULER, note_alive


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
