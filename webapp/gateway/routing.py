"""Keeps a copy of the keys and the routing, so that a call needs no database."""

import asyncio
import logging
import os
import threading
import time
import uuid
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from pydantic import BaseModel, ValidationError

from learning.clients.inference import DEFAULT_TIMEOUT_SECONDS
from webapp.core.routing_stamp import last_change
from webapp.deployments.models import DEFAULT_FALLBACK_SECONDS, Candidate, Champion
from webapp.deployments.serving import ServedCandidate
from webapp.projects.models import ApiKey
from webapp.projects.starlette_routes import Refusal
from webapp.releases.models import Experiment, Release
from webapp.releases.status import Status

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_MAX_WAIT_SECONDS = 2
_WAIT_STEP_SECONDS = 0.002
_OWNER_ONLY = 0o600


class LiveTest(BaseModel):
    """A release's split of traffic between two candidates."""

    release: int
    holdback: bool
    salt: str
    percent: float
    evidence_source: str
    seconds: float
    """How long a candidate on trial may take, before the project's champion answers instead."""
    champion: ServedCandidate
    challenger: ServedCandidate


class ShadowTest(NamedTuple):
    """A release whose challenger also answers calls, unseen by the caller."""

    release: int
    challenger: ServedCandidate


class ProjectRoutes(BaseModel):
    """All that the gateway needs to answer one project's calls."""

    pk: int
    name: str
    created: int
    champion: ServedCandidate
    fallback: ServedCandidate | None
    fallback_seconds: float = DEFAULT_FALLBACK_SECONDS
    """How long the champion may take, before the fallback answers instead."""
    tests: list[LiveTest] = []
    """A holdback comes first, and keeps its users out of a later live test."""
    shadow: ShadowTest | None = None
    masked: list[str] = []
    """What to mask in a call before it is written to disk."""


class RoutingTable(BaseModel):
    """The keys and routes of every project."""

    keys: dict[str, tuple[int, list[str]]]
    """For each key's hash, its project's primary key and its scopes."""
    projects: dict[int, ProjectRoutes]

    @cached_property
    def json_text(self) -> str:
        return self.model_dump_json()


def _read_table() -> RoutingTable:
    # Tests are read before champions. A promotion in between then shows no older champion.
    active = Experiment.objects.filter(active=True).select_related("release")
    experiments = list(active.defer("evidence", "history").order_by("pk"))
    shadowing = list(Release.objects.filter(status=Status.SHADOW))
    keys = _read_keys()
    champions = Champion.objects.select_related("project", "candidate__adapter").order_by("pk")
    projects = {champion.project_id: _project_routes(champion) for champion in champions}

    for experiment in experiments:
        routes = projects[experiment.release.project_id]
        routes.tests.append(_live_test(experiment, routes))
    for release in shadowing:
        if not release.shadow.get("done"):
            routes = projects[release.project_id]
            routes.shadow = ShadowTest(release.number, ServedCandidate.of(release.challenger))
    return RoutingTable(keys=keys, projects=projects)


def _read_keys() -> dict[str, tuple[int, list[str]]]:
    valid_keys = ApiKey.objects.filter(revoked_at=None).order_by("pk")
    rows = valid_keys.values_list("sha256", "project", "scopes")
    return {digest: (project_id, scopes) for digest, project_id, scopes in rows}


def _project_routes(champion: Champion) -> ProjectRoutes:
    project = champion.project
    return ProjectRoutes(
        pk=project.pk,
        name=project.name,
        masked=project.masked,
        created=int(project.created_at.timestamp()),
        champion=ServedCandidate.of(champion.candidate),
        fallback=ServedCandidate.of(champion.fallback) if champion.fallback else None,
        fallback_seconds=champion.fallback_seconds,
    )


def _live_test(experiment: Experiment, routes: ProjectRoutes) -> LiveTest:
    release = experiment.release
    rule = release.rule
    seconds = rule.challenger_seconds
    if experiment.holdback:
        # The old champion gets as long as the new one.
        seconds = routes.fallback_seconds if routes.fallback else DEFAULT_TIMEOUT_SECONDS
    return LiveTest(
        release=release.number,
        holdback=experiment.holdback,
        salt=experiment.salt,
        percent=experiment.percent,
        evidence_source=rule.live_source if rule.live_metric == "feedback" else "",
        seconds=seconds,
        champion=ServedCandidate.of(release.champion),
        challenger=ServedCandidate.of(release.challenger),
    )


def read_named_candidate(project: ProjectRoutes, name: str) -> ServedCandidate:
    """Read from the database the candidate that a caller has asked for by name."""
    candidate = Candidate.objects.listed().filter(project=project.pk, name=name).first()
    if candidate is None:
        raise Refusal(404, f"The project {project.name} has no candidate named {name}.")
    return ServedCandidate.of(candidate)


class Router:
    """Holds the routing table. A thread keeps it fresh, and saves it for the next start."""

    def __init__(self) -> None:
        self._file = settings.HOME / "routing.json"
        self._table: RoutingTable | None = None
        self._change_read: int | None = None
        self._database_down = False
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
        self._thread.join(_MAX_WAIT_SECONDS)

    async def table(self) -> RoutingTable:
        """Return the table. This waits for the thread only if the table is known to be stale."""
        if self._is_stale():
            await self._wait_for_refresh()
        if self._table is None:
            raise Refusal(503, "The database is busy or away: try again.")
        return self._table

    def _is_stale(self) -> bool:
        return last_change() != self._change_read

    async def _wait_for_refresh(self) -> None:
        self._wake.set()
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while not self._database_down and time.monotonic() < deadline and self._is_stale():
            await asyncio.sleep(_WAIT_STEP_SECONDS)

    def _poll(self) -> None:
        while not self._stopped:
            self._wake.clear()
            previous = self._table
            self._refresh()
            current = self._table
            if current and (previous is None or previous.json_text != current.json_text):
                self._save(current)
            self._wake.wait(_POLL_SECONDS)
        connection.close()

    def _refresh(self) -> None:
        # The stamp is read first, so that a change during the reading leaves the table stale.
        change = last_change()
        try:
            self._table = _read_table()
        except Exception as error:  # The thread must outlive anything.
            if not self._database_down:
                is_unexpected = not isinstance(error, DatabaseError | InterfaceError)
                logger.warning("The gateway keeps its last routing", exc_info=is_unexpected)
            self._database_down = True
            connection.close()
        else:
            self._change_read = change
            self._database_down = False

    def _save(self, table: RoutingTable) -> None:
        """Replace the file in one step, so that a process that is starting never reads half."""
        draft = self._file.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.touch(_OWNER_ONLY)
            draft.write_text(table.json_text, "utf-8")
            os.replace(draft, self._file)
        except OSError:
            draft.unlink(missing_ok=True)
