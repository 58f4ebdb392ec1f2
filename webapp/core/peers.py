"""Lets a process reach, through Redis, the web processes that have another data folder.

Each folder's web processes report its state every second, and listen on its channel. The one who
needs something of them asks, and waits for their answers, so a gateway call never uses Redis.
Without Redis, or while it is away, there are simply no peers.
"""

import socket
import ssl
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal

import redis
from django.conf import settings
from django.utils.crypto import salted_hmac
from filelock import FileLock
from kombu.utils.url import parse_url
from pydantic import BaseModel
from redis.backoff import NoBackoff
from redis.retry import Retry

REPORT_SECONDS = 1
_SILENT_AFTER_SECONDS = 5
# This leaves a killed process the time to start again, before its calls are called stranded.
_GONE_AFTER_SECONDS = 30
_SOCKET_SECONDS = 1
_PAUSE_AFTER_TIMEOUT_SECONDS = 5
_ANSWER_POLL_SECONDS = 0.25
_ANSWER_KEPT_SECONDS = 60
_paused_until = 0.0

Topic = Literal["routing", "calls", "dismiss"]
"""A peer is asked to read its routing again, to store its calls, or to forget its lost calls."""


class Question(BaseModel):
    topic: Topic
    answer_to: str
    """The key of the list to which each folder adds its id, once it has done what was asked."""


class FolderReport(BaseModel):
    """What a web process last said about its data folder."""

    folder: str
    host: str
    is_full: bool = False
    held_calls: int = 0
    lost_calls: int = 0
    overdue_calls: int = 0
    backlog_seconds: float = 0
    reported_at: float = 0
    """By Redis's clock, which all machines share."""
    age_seconds: float = 0
    """This is worked out when the report is read."""

    @property
    def is_gone(self) -> bool:
        return self.age_seconds > _GONE_AFTER_SECONDS

    @property
    def has_calls(self) -> bool:
        return bool(self.held_calls or self.lost_calls or self.overdue_calls)


def are_possible() -> bool:
    """Say whether the broker is a Redis, without which no peer can be reached."""
    return bool(settings.CELERY_BROKER_URL.startswith(("redis://", "rediss://")))


def client() -> redis.Redis:
    return _client_for(settings.CELERY_BROKER_URL)


@cache
def _client_for(url: str) -> redis.Redis:
    # The URL is Celery's, so it is read as Celery reads it.
    parts = parse_url(url)
    tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True} | parts.get("ssl", {})
    return redis.Redis(
        host=parts["hostname"] or "localhost",
        port=parts["port"] or 6379,
        db=int(parts["virtual_host"] or 0),
        username=parts["userid"],
        password=parts["password"],
        ssl=parts["transport"] == "rediss",
        socket_timeout=_SOCKET_SECONDS,
        socket_connect_timeout=_SOCKET_SECONDS,
        health_check_interval=_SILENT_AFTER_SECONDS,
        retry=Retry(NoBackoff(), retries=0),
        **tls,
    )


def key(name: str) -> str:
    """Return a key or a channel that no other installation on the same Redis uses."""
    installation = salted_hmac("peers", "").hexdigest()[:12]
    return f"tracewheel:{installation}:{name}"


def own_folder() -> str:
    """Return the id of this process's data folder."""
    return _folder_id(settings.HOME)


@cache
def _folder_id(home: Path) -> str:
    # The id is the name of an empty file, which even a full disk takes.
    spool = home / "spool"
    try:
        spool.mkdir(exist_ok=True)
        with FileLock(spool / "id.lock"):
            file = next(spool.glob("folder-*"), spool / f"folder-{uuid.uuid4().hex}")
            file.touch()
    except OSError:
        return f"{socket.gethostname()}:{home}"
    return file.name


@contextmanager
def _tolerating_absence() -> Iterator[None]:
    """End the block quietly if Redis fails. One that hangs is then left alone for a while."""
    global _paused_until
    try:
        yield
    except redis.TimeoutError:
        _paused_until = time.monotonic() + _PAUSE_AFTER_TIMEOUT_SECONDS
    except redis.RedisError:
        pass


def publish_report(report: FolderReport) -> None:
    """Replace this folder's report. This raises `RedisError` while Redis is away."""
    seconds, microseconds = client().time()
    dated = report.model_copy(update={"reported_at": seconds + microseconds / 1e6})
    client().hset(key("folders"), report.folder, dated.model_dump_json())


def reports() -> list[FolderReport]:
    """Return the latest report of every folder but this process's own."""
    if not are_possible() or time.monotonic() < _paused_until:
        return []

    others = []
    with _tolerating_absence():
        pipeline = client().pipeline(transaction=False)
        pipeline.time()
        pipeline.hvals(key("folders"))
        (seconds, microseconds), stored_reports = pipeline.execute()
        for stored in stored_reports:
            report = FolderReport.model_validate_json(stored)
            report.age_seconds = seconds + microseconds / 1e6 - report.reported_at
            if report.folder != own_folder():
                others.append(report)
    return others


def forget(gone: list[FolderReport]) -> None:
    """Delete the reports of folders that have no web process any more."""
    if gone:
        with _tolerating_absence():
            client().hdel(key("folders"), *(report.folder for report in gone))


@contextmanager
def asking(topic: Topic, *, seconds: float) -> Iterator[None]:
    """Ask the peers before the block, and wait for their answers after it, for so long in all."""
    deadline = time.monotonic() + seconds
    living = [report.folder for report in reports() if report.age_seconds < _SILENT_AFTER_SECONDS]
    if not living:
        yield
        return

    question = Question(topic=topic, answer_to=key(f"answers:{uuid.uuid4().hex}"))
    awaited: set[str] = set()
    with _tolerating_absence():
        awaited = _send(question, living)
    yield
    with _tolerating_absence():
        _wait_for_answers(question, awaited, deadline)


def ask(topic: Topic, *, seconds: float) -> None:
    """Ask the peers, and wait for their answers."""
    with asking(topic, seconds=seconds):
        pass


def _send(question: Question, folders: list[str]) -> set[str]:
    """Return the folders that have heard the question. One whose process was killed has not."""
    pipeline = client().pipeline(transaction=False)
    for folder in folders:
        pipeline.publish(key(folder), question.model_dump_json())
    listener_counts = pipeline.execute()
    return {folder for folder, count in zip(folders, listener_counts, strict=True) if count}


def _wait_for_answers(question: Question, awaited: set[str], deadline: float) -> None:
    while awaited and time.monotonic() < deadline:
        if popped := client().blpop([question.answer_to], _ANSWER_POLL_SECONDS):
            _, folder = popped
            awaited.discard(folder.decode() if isinstance(folder, bytes) else folder)


def answer(questions: list[Question]) -> None:
    """Tell each asker that this folder has done what was asked."""
    with suppress(redis.RedisError):
        pipeline = client().pipeline(transaction=False)
        for question in questions:
            pipeline.rpush(question.answer_to, own_folder())
            pipeline.expire(question.answer_to, _ANSWER_KEPT_SECONDS)
        pipeline.execute()
