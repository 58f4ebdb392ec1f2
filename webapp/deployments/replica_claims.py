"""Lets one worker at a time check a replica."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from django.utils import timezone

from webapp.deployments.models import Replica

logger = logging.getLogger(__name__)


@contextmanager
def claiming(replica: Replica) -> Iterator[bool]:
    """Say whether the claim was free, and if so hold it for the block.

    A claim is short, and a thread renews it. So a slow probe keeps it, while one that could not be
    given back, because its worker or the database was killed, ends as soon as a job's would.
    """
    row = Replica.objects.filter(pk=replica.pk)
    if not row.filter(claimed_until__lte=timezone.now()).update(claimed_until=_end_of_claim()):
        yield False
        return

    stop = threading.Event()

    def renew() -> None:
        while not stop.wait(settings.HEARTBEAT_SECONDS):
            try:
                row.update(claimed_until=_end_of_claim())
            except (DatabaseError, InterfaceError):
                logger.warning("The claim on a replica could not be renewed")
            finally:
                connection.close()

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield True
    finally:
        stop.set()
        thread.join()
        row.update(claimed_until=timezone.now())


def _end_of_claim() -> datetime:
    return timezone.now() + timedelta(seconds=settings.STRANDED_SECONDS)
