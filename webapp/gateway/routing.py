"""Whose call it is and who answers it, from a copy of the database that outlives an outage."""

import asyncio
import logging
import os
import threading
import time
import uuid
from contextlib import suppress
from functools import cached_property

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from pydantic import BaseModel, ValidationError

from webapp.core.routing_stamp import last_change
from webapp.deployments.models import Candidate, Champion
from webapp.deployments.serving import ServedCandidate
from webapp.projects.bare_routes import Refusal
from webapp.projects.models import ApiKey
from webapp.releases.models import Experiment, Release
from webapp.releases.status import Status

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 2


class LiveTest(BaseModel):
    release: int
    holdback: bool
    salt: str
    percent: float
    evidence_source: str
    seconds: float
    champion: ServedCandidate
    challenger: ServedCandidate


class ProjectRoutes(BaseModel):
    pk: int
    name: str
    created: int
    champion: ServedCandidate
    fallback: ServedCandidate | None
    tests: list[LiveTest] = []
    """A holdback comes first, and keeps its users out of a later live test."""
    shadow: tuple[int, ServedCandidate] | None = None
    masked: list[str] = []


class RoutingTable(BaseModel):
    keys: dict[str, tuple[int, list[str]]]
    """By a key's hash, its project and scopes."""
    projects: dict[int, ProjectRoutes]

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()


def _read_table() -> RoutingTable:
    """Tests are read first: in between, a promotion then shows no older champion."""
    tests = list(
        Experiment.objects.filter(active=True)
        .select_related("release")
        .defer("evidence", "history")
        .order_by("pk")
    )
    shadowing = list(Release.objects.filter(status=Status.SHADOW))
    keys = ApiKey.objects.filter(revoked_at=None).order_by("pk")
    known = {
        sha: (pk, scopes) for sha, pk, scopes in keys.values_list("sha256", "project", "scopes")
    }
    projects = {
        it.project_id: ProjectRoutes(
            pk=it.project_id,
            name=it.project.name,
            masked=it.project.masked,
            created=int(it.project.created_at.timestamp()),
            champion=ServedCandidate.of(it.candidate),
            fallback=ServedCandidate.of(it.fallback) if it.fallback else None,
        )
        for it in Champion.objects.select_related("project", "candidate__adapter").order_by("pk")
    }
    for test in tests:
        release = test.release
        rule = test.release.rule
        projects[release.project_id].tests.append(
            LiveTest(
                release=release.number,
                holdback=test.holdback,
                salt=test.salt,
                percent=test.percent,
                evidence_source=rule.live_source if rule.live_metric == "feedback" else "",
                seconds=600 if test.holdback else rule.challenger_seconds,
                champion=ServedCandidate.of(release.champion),
                challenger=ServedCandidate.of(release.challenger),
            )
        )
    for release in shadowing:
        if not release.shadow.get("done"):
            projects[release.project_id].shadow = (
                release.number,
                ServedCandidate.of(release.challenger),
            )
    return RoutingTable(keys=known, projects=projects)


def pinned(project: ProjectRoutes, name: str) -> ServedCandidate:
    if named := Candidate.objects.filter(project=project.pk, name=name).first():
        return ServedCandidate.of(named)
    raise Refusal(404, f"The project {project.name} has no candidate named {name}.")


class Router:
    """A thread keeps the table fresh. A request waits for it only after a known change."""

    def __init__(self) -> None:
        self._file = settings.HOME / "routing.json"
        self._table: RoutingTable | None = None
        self._seen: int | None = None
        self._away = False
        self._stopped = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)

    def start(self) -> None:
        with suppress(OSError, ValidationError):
            self._table = RoutingTable.model_validate_json(self._file.read_bytes())
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        self._thread.join(_PATIENCE_SECONDS)

    async def table(self) -> RoutingTable:
        if (change := last_change()) != self._seen:
            self._wake.set()
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while change != self._seen and not self._away and time.monotonic() < deadline:
                await asyncio.sleep(0.002)
                change = last_change()
        if self._table is None:
            raise Refusal(503, "The database is busy or away: try again.")
        return self._table

    def _poll(self) -> None:
        while not self._stopped:
            self._wake.clear()
            change = last_change()
            before = self._table
            try:
                self._table = _read_table()
                self._seen = change
                self._away = False
            except Exception as error:  # The thread must outlive anything.
                if not self._away:
                    unusual = not isinstance(error, DatabaseError | InterfaceError)
                    logger.warning("The gateway keeps its last routing", exc_info=unusual)
                self._away = True
                connection.close()
            if self._table and (before is None or before.text != self._table.text):
                self._keep(self._table)
            self._wake.wait(_POLL_SECONDS)
        connection.close()

    def _keep(self, table: RoutingTable) -> None:
        draft = self._file.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.touch(0o600)
            draft.write_text(table.text, "utf-8")
            os.replace(draft, self._file)
        except OSError:
            draft.unlink(missing_ok=True)
