"""Background work whose state lives in the database. Celery messages carry only an id."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, ClassVar, Self

from django.apps import apps
from django.conf import settings
from django.db import (
    DatabaseError,
    InterfaceError,
    OperationalError,
    connection,
    models,
    transaction,
)
from django.utils import timezone

from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.celery import app
from webapp.core.logs import without_secrets
from webapp.core.queues import JobQueue
from webapp.core.storage.errors import StoreUnavailable

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
_PERFORM_TASK = "webapp.core.tasks.perform_job"


class State(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = [State.QUEUED, State.RUNNING]


class JobLost(Exception):
    """The job has ended, or another worker has taken it."""


class Job(models.Model):
    """A kind of job is one subclass, which names its `queue` and defines `run`.

    Sending, claiming, the heartbeat, retries and the operations page then cover it.
    """

    queue: ClassVar[JobQueue]
    claimable: ClassVar[dict[str, Any]] = {}
    """Further conditions that a queued job must meet before a worker may claim it."""

    state = models.CharField(max_length=20, choices=State, default=State.QUEUED, db_index=True)
    attempt = models.PositiveIntegerField(default=0)
    heartbeat_at = models.DateTimeField(default=timezone.now)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    @property
    def tries(self) -> int:
        """Return the number of attempts that count towards giving up."""
        return self.attempt

    def run(self) -> None:
        """Do the work, and call `end` with the result. An exception fails the job.

        A subclass imports its work inside this method, since that module imports the model.
        """
        raise NotImplementedError

    def send(self) -> None:
        """Ask a worker to perform the job, once the current transaction has committed."""

        def publish() -> None:
            app.send_task(_PERFORM_TASK, [self._meta.label, self.pk], queue=self.queue.value)

        # Robust: if the broker is away, the job is stored all the same, and the sweep sends it.
        transaction.on_commit(publish, robust=True)

    @classmethod
    def claim(cls, pk: int) -> Self | None:
        """Return the job to the one caller that gets it. A repeated message gets None."""
        with transaction.atomic():
            queued = cls._default_manager.filter(pk=pk, state=State.QUEUED, **cls.claimable)
            claimed = queued.update(
                state=State.RUNNING,
                attempt=models.F("attempt") + 1,
                heartbeat_at=timezone.now(),
                error="",
            )
            return cls._default_manager.get(pk=pk) if claimed else None

    @classmethod
    def perform(cls, pk: int) -> None:
        """Claim the job and run it under a heartbeat. Do nothing if it cannot be claimed."""
        job = cls.claim(pk)
        if job is None:
            return
        try:
            with job.heartbeat():
                job.run()
        except StoreUnavailable as error:
            job.wait_for_store(error)
        except UserError as error:
            job.end(State.FAILED, str(error))
        except (OperationalError, InterfaceError):
            logger.warning("The database is busy or away, so the sweep will send a job again")
        except Exception as error:
            logger.exception("%s %s failed", cls.__name__, pk)
            job.end(State.FAILED, f"{type(error).__name__}: {error}")

    def update_if_held(self, **fields: Any) -> bool:
        """Save the fields. Return False if the job has ended, or another worker has taken it."""
        held = self._row().filter(state=State.RUNNING, attempt=self.attempt)
        return bool(held.update(heartbeat_at=timezone.now(), **fields))

    def end(self, state: State, error: str = "", **fields: Any) -> bool:
        """End the job with these fields, and say whether this worker still held it."""
        error = without_secrets(storable_text(error))
        ended = self.update_if_held(state=state, error=error, ended_at=timezone.now(), **fields)
        if ended:
            details = {"job": type(self).__name__, "job_id": self.pk, "state": state}
            logger.info("%(job)s %(job_id)s: %(state)s", details, extra=details)
        return ended

    def wait_for_store(self, cause: StoreUnavailable) -> None:
        """Queue the job with the cause, for the sweep to send again. This uses up no attempt."""
        self.update_if_held(
            state=State.QUEUED,
            attempt=self.attempt - 1,
            error=storable_text(f"{cause} This goes on when it is back."),
        )

    def cancel(self) -> bool:
        """Cancel the job, and say whether it was still active."""
        active = self._row().filter(state__in=ACTIVE)
        return bool(active.update(state=State.CANCELLED, ended_at=timezone.now()))

    def retry(self) -> None:
        """Queue a job whose process was killed, unless that has happened too often."""
        if self.tries >= MAX_ATTEMPTS:
            self.end(State.FAILED, f"It was killed {self.tries} times: is memory running out?")
        elif self.update_if_held(state=State.QUEUED):
            self.send()

    def start_again(self) -> bool:
        """Queue a failed job again, and say whether it was still failed."""
        failed = self._row().filter(state=State.FAILED)
        queued = failed.update(
            state=State.QUEUED, error="", ended_at=None, heartbeat_at=timezone.now()
        )
        if queued:
            self.send()
        return bool(queued)

    @classmethod
    def resend_stranded(cls) -> None:
        """Send again the active jobs of this kind whose heartbeat has stopped."""
        cutoff = timezone.now() - timedelta(seconds=settings.STRANDED_SECONDS)
        for job in cls._default_manager.filter(state__in=ACTIVE, heartbeat_at__lt=cutoff):
            if job.state == State.RUNNING:
                job.retry()
            elif job._row().filter(state=State.QUEUED).update(heartbeat_at=timezone.now()):
                job.send()

    @contextmanager
    def heartbeat(self, on_lost: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Show from a thread that the job is alive, and call `on_lost` once it is not held."""
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(settings.HEARTBEAT_SECONDS):
                try:
                    if not self.update_if_held():
                        on_lost()
                except (DatabaseError, InterfaceError):
                    logger.warning("A heartbeat could not reach the database")
                finally:
                    connection.close()

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _row(self) -> "models.QuerySet[Self]":
        return type(self)._default_manager.filter(pk=self.pk)


def job_kinds() -> dict[str, type[Job]]:
    """Return every kind of job, by its class's name."""
    return {kind.__name__: kind for kind in apps.get_models() if issubclass(kind, Job)}
