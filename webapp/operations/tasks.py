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

from webapp.core.periodic import periodic, periodic_in_store
from webapp.core.storage.files import bucket
from webapp.core.storage.names import FOLDERS
from webapp.core.storage.scratch import remove_abandoned_scratch
from webapp.operations.installation import note_in_use
from webapp.operations.models import Process
from webapp.operations.status import PULSE_SECONDS, SCHEDULER, note_alive

_LONGEST_UPLOAD = timedelta(hours=6)


@periodic
def note_scheduler_alive() -> None:
    """Note that the scheduler and the broker work, which this task's running shows."""
    note_alive(SCHEDULER, [])
    Process.objects.filter(seen_at__lt=timezone.now() - timedelta(days=1)).delete()


@periodic_in_store
def note_store_in_use() -> None:
    note_in_use()


@periodic_in_store
def abort_unfinished_uploads() -> None:
    """Delete the parts of the large files that killed processes were sending to a bucket."""
    if remote := bucket():
        for folder in FOLDERS:
            remote.abort_unfinished_uploads(folder, before=timezone.now() - _LONGEST_UPLOAD)


@worker_ready.connect
def start_pulse(sender: Any, **_: object) -> None:
    name = f"{socket.gethostname()}, process {os.getpid()}"
    queues = [queue.name for queue in sender.task_consumer.queues]

    def pulse() -> None:
        while True:
            with suppress(DatabaseError, InterfaceError):
                note_alive(name, queues)
            connection.close()
            # A periodic task would reach only one worker's disk.
            remove_abandoned_scratch()
            time.sleep(PULSE_SECONDS)

    threading.Thread(target=pulse, daemon=True).start()
