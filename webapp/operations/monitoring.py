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
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from webapp.core import bootstrap, disk_full, spool
from webapp.deployments.models import Replica
from webapp.gateway.recorder import Recorder
from webapp.operations import status
from webapp.projects.starlette_routes import bearer_of

logger = logging.getLogger(__name__)

_BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_ROUTES = {
    "/v1/chat/completions": "gateway",
    "/v1/responses": "gateway",
    "/v1/messages": "gateway",
    "/v1/traces": "otlp",
    "/v1/logs": "otlp",
    "/api/v1/feedback": "feedback",
    "/mcp": "mcp",
}


def _route_of(scope: Scope) -> str:
    """Return one of a few names, so that no id or secret becomes a metric's label."""
    path: str = scope["path"].rstrip("/")
    if scope["method"] == "POST" and path == "/api/v1/traces":
        return "webhook"
    if path in _ROUTES:
        return _ROUTES[path]
    return "api" if path.startswith(("/api/", "/v1/")) else "other"


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tracewheel_{name}", description, value)


def _counter(name: str, description: str, value: float) -> Metric:
    return CounterMetricFamily(f"tracewheel_{name}", description, value)


def _about_disk(recorder: Recorder) -> Iterator[Metric]:
    disk = disk_full.disk_state()
    yield _gauge("disk_full", "Whether the data folder takes no more.", not disk_full.has_room())
    yield _gauge("overdue_calls", "Calls that wait long in this spool.", spool.overdue_calls())
    yield _gauge("stranded_calls", "Calls in the spools of gone processes.", disk.stranded_calls)
    yield _gauge("calls_in_memory", "Calls that a restart would lose.", len(recorder.held))
    yield _gauge("undismissed_lost_calls", "Calls that any process has lost.", disk.lost_calls)
    yield _counter("unspooled_calls", "Calls that the spool refused.", recorder.unspooled_calls)
    yield _counter("lost_calls", "Calls answered and never stored.", recorder.held.lost)
    yield _counter("refused_calls", "Calls refused for a full disk.", recorder.refused_calls)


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
    failing_replicas = Replica.objects.exclude(error="").count()
    yield _gauge("replicas_down", "Model servers that fail.", failing_replicas)


class _StateCollector(Collector):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def collect(self) -> Iterator[Metric]:
        metrics: list[Metric] = []
        with suppress(DatabaseError, InterfaceError):
            metrics = list(_from_database())
        connection.close()
        yield from metrics
        yield _gauge("database_up", "Whether the database answers.", bool(metrics))
        yield _gauge("spool_seconds", "Age of the oldest unstored call.", spool.backlog_seconds())
        yield from _about_disk(self._recorder)


def _may_read_metrics(request: Request) -> bool:
    """Require the token, or else a local caller with no proxy in front that could hide another."""
    if token := settings.METRICS_TOKEN:
        return hmac.compare_digest(bearer_of(request).encode(), token.encode())
    is_local = request.client is not None and request.client.host in ("127.0.0.1", "::1")
    return is_local and not settings.HOSTS


class Monitor:
    """Serves /metrics, /readyz and /livez."""

    def __init__(self, recorder: Recorder | None = None) -> None:
        self._recorder = recorder or Recorder()
        self._registry = CollectorRegistry()
        self._migrated = False
        ProcessCollector(registry=self._registry)
        self._registry.register(_StateCollector(self._recorder))
        self._requests = Histogram(
            "tracewheel_request_seconds",
            "Time to the reply's first byte.",
            ["route", "status"],
            buckets=_BUCKET_SECONDS,
            registry=self._registry,
        )
        self.routes = [
            Route("/metrics", self._metrics),
            Route("/readyz", self._ready),
            Route("/livez", JSONResponse({"status": "ok"}), methods=["GET"]),
        ]

    def timing(self, app: ASGIApp, /) -> ASGIApp:
        """Return middleware that records each request's time to its first byte."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_and_record(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._record_request(route, message["status"], time.monotonic() - began)
                await send(message)

            if scope["type"] != "http":
                return await app(scope, receive, send)
            route = _route_of(scope)
            began = time.monotonic()
            return await app(scope, receive, send_and_record)

        return timed

    def _record_request(self, route: str, code: int, seconds: float) -> None:
        self._requests.labels(route, code).observe(seconds)
        if logger.isEnabledFor(logging.INFO):
            details = {"route": route, "status": code, "milliseconds": round(1000 * seconds)}
            logger.info("%(route)s: %(status)s in %(milliseconds)s ms", details, extra=details)

    def _metrics(self, request: Request) -> Response:
        if not _may_read_metrics(request):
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
        if self._cannot_store_calls():
            problem = "the disk is full, so calls cannot be stored"
        return JSONResponse({"status": problem or "ok"}, 503 if problem else 200)

    def _cannot_store_calls(self) -> bool:
        if self._recorder.cannot_store or self._recorder.held:
            return True
        return disk_full.database_shares_disk() and not disk_full.has_room()
