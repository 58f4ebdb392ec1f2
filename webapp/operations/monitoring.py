"""Metrics and probes. They are served ahead of Django, which would refuse a pod's address."""

import hmac
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from webapp.core import bootstrap, spool
from webapp.deployments.models import Replica
from webapp.operations import status
from webapp.projects.bare_routes import bearer_of

logger = logging.getLogger(__name__)

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_ROUTES = {
    "/v1/chat/completions": "gateway",
    "/v1/traces": "otlp",
    "/v1/logs": "otlp",
    "/api/v1/feedback": "feedback",
}


def _route_of(scope: Scope) -> str:
    """One of a few names, so that no id or secret becomes a label."""
    path: str = scope["path"].rstrip("/")
    if (scope["method"], path) == ("POST", "/api/v1/traces"):
        return "webhook"
    return _ROUTES.get(path) or ("api" if path.startswith(("/api/", "/v1/")) else "other")


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tracewheel_{name}", about, value)


def _from_database() -> Iterator[Metric]:
    queues = status.queues()
    jobs = GaugeMetricFamily("tracewheel_jobs", "Jobs.", labels=["queue", "state"])
    workers = GaugeMetricFamily("tracewheel_workers", "Living workers.", labels=["queue"])
    oldest = GaugeMetricFamily(
        "tracewheel_oldest_job_seconds", "Age of a waiting job.", labels=["queue"]
    )
    for queue in queues:
        for state in ("queued", "running", "failed"):
            jobs.add_metric([queue.name, state], getattr(queue, state))
        workers.add_metric([queue.name], len(queue.workers))
        oldest.add_metric([queue.name], queue.oldest_seconds)
    yield from (jobs, workers, oldest)
    yield _gauge("scheduler_up", "Whether sweeps run.", status.scheduler_runs())
    yield _gauge(
        "replicas_down", "Model servers that fail.", Replica.objects.exclude(error="").count()
    )


class _State(Collector):
    def collect(self) -> Iterator[Metric]:
        stored: list[Metric] = []
        with suppress(DatabaseError, InterfaceError):
            stored = list(_from_database())
        connection.close()
        yield from stored
        yield _gauge("database_up", "Whether the database answers.", bool(stored))
        yield _gauge("spool_seconds", "Age of the oldest unstored call.", spool.backlog_seconds())


class Monitor:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._migrated = False
        ProcessCollector(registry=self._registry)
        self._registry.register(_State())
        self._requests = Histogram(
            "tracewheel_request_seconds",
            "Time to the reply's first byte.",
            ["route", "status"],
            buckets=_SECONDS,
            registry=self._registry,
        )
        self.routes = [
            Route("/metrics", self._metrics),
            Route("/readyz", self._ready),
            Route("/livez", JSONResponse({"status": "ok"}), methods=["GET"]),
        ]

    def timing(self, app: ASGIApp, /) -> ASGIApp:
        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._note(route, message["status"], time.monotonic() - began)
                await send(message)

            if scope["type"] != "http":
                return await app(scope, receive, send)
            route = _route_of(scope)
            began = time.monotonic()
            return await app(scope, receive, noting)

        return timed

    def _note(self, route: str, code: int, seconds: float) -> None:
        self._requests.labels(route, code).observe(seconds)
        if logger.isEnabledFor(logging.INFO):
            about = {"route": route, "status": code, "milliseconds": round(1000 * seconds)}
            logger.info("%(route)s: %(status)s in %(milliseconds)s ms", about, extra=about)

    def _metrics(self, request: Request) -> Response:
        if token := settings.METRICS_TOKEN:
            allowed = hmac.compare_digest(bearer_of(request).encode(), token.encode())
        else:
            local = request.client and request.client.host in ("127.0.0.1", "::1")
            allowed = bool(local) and not settings.HOSTS
        if not allowed:
            return JSONResponse({"error": "Send TRACEWHEEL_METRICS_TOKEN as the bearer."}, 401)
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    def _ready(self, request: Request) -> Response:
        try:
            self._migrated = self._migrated or bootstrap.is_migrated()
            Replica.objects.exists()
            problem = "" if self._migrated else "the database is not migrated"
        except (DatabaseError, InterfaceError):
            problem = "the database is away"
        finally:
            connection.close()
        return JSONResponse({"status": problem or "ok"}, 503 if problem else 200)
