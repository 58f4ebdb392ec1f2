"""The routes that take traces: the webhook and OTLP. They answer after the commit."""

from collections.abc import Awaitable, Callable
from functools import partial

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from learning.errors import RecordError, UserError
from learning.formats import otlp
from learning.formats.entries import Entry
from learning.types.json_values import storable_text
from webapp.core import spool
from webapp.projects.models import ApiKey, Scope
from webapp.projects.starlette_routes import Refusal, authenticate, in_database, read_body
from webapp.traces import database
from webapp.traces.group_commit import GroupCommit
from webapp.traces.receipts import NO_CONTENT_ADVICE, Receipt
from webapp.traces.refusals import log_refused_request
from webapp.traces.refused_requests import drop_frames, status_of
from webapp.traces.request_bodies import BodyReader, IntakeRequest, read_any_format, read_otlp
from webapp.traces.responses import WebhookError
from webapp.traces.storing_processes import StoringProcesses

_MAX_OTLP_ERRORS = 3
_LARGE_BODY_BYTES = 32 << 10
# Smaller requests gain more by sharing a commit.
_OWN_PROCESS_BYTES = 192 << 10


class Intake:
    """The Starlette routes for ingest, which share one queue of commits."""

    def __init__(self, processes: StoringProcesses | None = None) -> None:
        self._commits = GroupCommit()
        self._processes = processes
        handlers: dict[str, Callable[[Request], Awaitable[Response]]] = {
            "/api/v1/traces": self._webhook,
            "/v1/traces": partial(self._otlp, "traces"),
            "/v1/logs": partial(self._otlp, "logs"),
        }
        self.routes: list[Route] = []
        for path, handler in handlers.items():
            self.routes.append(Route(path, handler, methods=["POST"]))
            # Exporters drop a batch that is redirected, so a final slash is served too.
            self.routes.append(Route(f"{path}/", handler, methods=["POST"]))

    async def _webhook(self, request: Request) -> Response:
        try:
            receipt = await self._receive(request, read_any_format)
        except Refusal as error:
            body = WebhookError(error=storable_text(str(error)))
            return JSONResponse(body.as_json(), error.status, error.headers)
        status = 200 if receipt.kept_any else 400
        return JSONResponse(receipt.as_response().as_json(), status)

    async def _otlp(self, signal: otlp.Signal, request: Request) -> Response:
        is_json = "json" in request.headers.get("content-type", "").lower()
        if spool.may_have_calls():
            # A span with no messages is kept only as a duplicate of a known call, and that call
            # may still be in the gateway's spool.
            await run_in_threadpool(spool.wait_for_earlier_calls)
        try:
            receipt = await self._receive(request, partial(read_otlp, signal, is_json))
        except Refusal as error:
            status = Status(message=storable_text(str(error)))
            return _otlp_response(status, is_json, error.status, error.headers)
        return _otlp_response(_otlp_receipt(signal, receipt), is_json)

    async def _receive(self, request: Request, read: BodyReader) -> Receipt:
        """Store a request's records. Raise `Refusal` if the whole request is refused."""
        key = await authenticate(request, Scope.INGEST, Scope.ADMIN)
        try:
            return await self._store(request, key, read)
        except (UserError, RecordError) as error:
            status = status_of(error)
            cause = str(error)
            drop_frames(error)

        # With a 503, the database could not take the log entry either.
        if status != 503:
            await in_database(_log_refusal, key, request.url.path, cause)
        raise Refusal(status, cause)

    async def _store(self, request: Request, key: ApiKey, read: BodyReader) -> Receipt:
        received = IntakeRequest(
            project=key.project,
            via=request.url.path,
            body=await read_body(request),
            read=read,
            trusted=Scope.ADMIN in key.scopes,
        )
        receipt = None
        if self._processes and len(received.body) >= _OWN_PROCESS_BYTES:
            receipt = await self._processes.store(received, sender=request.client)
        return receipt or await self._store_here(received)

    async def _store_here(self, request: IntakeRequest) -> Receipt:
        unread_batches = request.batches()

        async def next_batch() -> list[Entry] | None:
            if len(request.body) < _LARGE_BODY_BYTES:
                return next(unread_batches, None)
            # Reading would block the event loop, and a third thread would fight for the GIL.
            return await in_database(next, unread_batches, None)

        receipt = Receipt()
        while batch := await next_batch():
            results = await self._commits.store(request.project, request.via, batch)
            receipt.add_all(batch, results)
        return receipt


def _log_refusal(key: ApiKey, via: str, error: str) -> None:
    with database.lock_timeout(seconds=1):
        log_refused_request(project=key.project, via=via, error=error)


def _otlp_receipt(signal: otlp.Signal, receipt: Receipt) -> Message:
    """Return OTLP's answer, which is empty unless there is something to warn of."""
    distinct_errors = dict.fromkeys(rejection.error for rejection in receipt.rejected)
    warnings = list(distinct_errors)[:_MAX_OTLP_ERRORS]

    if signal == "logs":
        logs_answer = ExportLogsServiceResponse()
        if warnings:
            logs_answer.partial_success.error_message = " ".join(warnings)
            logs_answer.partial_success.rejected_log_records = len(receipt.rejected)
        return logs_answer

    if receipt.counts["waiting"]:
        warnings.append(NO_CONTENT_ADVICE)
    traces_answer = ExportTraceServiceResponse()
    if warnings:
        traces_answer.partial_success.error_message = " ".join(warnings)
        traces_answer.partial_success.rejected_spans = len(receipt.rejected)
    return traces_answer


def _otlp_response(
    message: Message,
    is_json: bool,
    status: int = 200,
    headers: dict[str, str] | None = None,
) -> Response:
    if is_json:
        return JSONResponse(json_format.MessageToDict(message), status, headers)
    return Response(message.SerializeToString(), status, headers, "application/x-protobuf")
