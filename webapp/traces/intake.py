"""The routes that take traces: the webhook and OTLP. They answer after the commit."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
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
from learning.formats.entries import Entry, RefusedEntry
from learning.formats.reader import ReadOptions, read_bytes
from learning.types.json_size import MAX_OTLP_VALUES
from learning.types.json_values import parse_request, storable_text
from webapp.core import spool
from webapp.projects.models import ApiKey, Scope
from webapp.projects.starlette_routes import Refusal, authenticate, in_database, read_body
from webapp.traces import database
from webapp.traces.group_commit import GroupCommit
from webapp.traces.ingest import batches, without_admin_fields
from webapp.traces.label_limits import refusing_large_labels
from webapp.traces.receipts import NO_CONTENT_ADVICE, Receipt
from webapp.traces.refusals import log_refused_request
from webapp.traces.refused_requests import drop_frames, status_of
from webapp.traces.responses import WebhookError

_MAX_REFUSED = 10_000
_MAX_OTLP_ERRORS = 3
_LARGE_BODY_BYTES = 32 << 10

_BodyReader = Callable[[bytes, bool], Iterable[Entry]]
"""Takes a request's body, and whether its key has the admin scope."""


class Intake:
    """The Starlette routes for ingest, which share one queue of commits."""

    def __init__(self) -> None:
        self._commits = GroupCommit()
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
            receipt = await self._receive(request, _read_any_format)
        except Refusal as error:
            body = WebhookError(error=storable_text(str(error)))
            return JSONResponse(body.as_json(), error.status, error.headers)
        status = 200 if receipt.kept_any else 400
        return JSONResponse(receipt.as_response().as_json(), status)

    async def _otlp(self, signal: otlp.Signal, request: Request) -> Response:
        is_json = "json" in request.headers.get("content-type", "").lower()
        if spool.waiting():
            # A span with no messages is kept only as a duplicate of a known call, and that call
            # may still be in the gateway's spool.
            await run_in_threadpool(spool.wait_for_earlier_calls)
        try:
            receipt = await self._receive(request, partial(_read_otlp, signal, is_json))
        except Refusal as error:
            status = Status(message=storable_text(str(error)))
            return _otlp_response(status, is_json, error.status, error.headers)
        return _otlp_response(_otlp_receipt(signal, receipt), is_json)

    async def _receive(self, request: Request, read: _BodyReader) -> Receipt:
        """Store a request's records. Raise `Refusal` if the whole request is refused."""
        key = await authenticate(request, Scope.INGEST, Scope.ADMIN)
        via = request.url.path
        try:
            return await self._store(key, via, await read_body(request), read)
        except (UserError, RecordError) as error:
            status = status_of(error)
            cause = str(error)
            drop_frames(error)

        # With a 503, the database could not take the log entry either.
        if status != 503:
            await in_database(_log_refusal, key, via, cause)
        raise Refusal(status, cause)

    async def _store(self, key: ApiKey, via: str, body: bytes, read: _BodyReader) -> Receipt:
        trusted = Scope.ADMIN in key.scopes
        entries = _until_too_many_refused(read(body, trusted))
        if not trusted:
            entries = without_admin_fields(entries)
        unread_batches = batches(refusing_large_labels(entries))

        async def next_batch() -> list[Entry] | None:
            if len(body) < _LARGE_BODY_BYTES:
                return next(unread_batches, None)
            # Reading would block the event loop, and a third thread would fight for the GIL.
            return await in_database(next, unread_batches, None)

        receipt = Receipt()
        while batch := await next_batch():
            results = await self._commits.store(key.project, via, batch)
            for entry, result in zip(batch, results, strict=True):
                receipt.add(entry, result)
        return receipt


def _read_any_format(body: bytes, trusted: bool) -> Iterator[Entry]:
    label_source = "reviewer" if trusted else "user"
    options = ReadOptions(label_source=label_source, only_utf_8=True)
    entries = iter(read_bytes(body, options))
    first = next(entries, None)
    if first is None:
        raise UserError("The request holds no trace.")
    yield first
    yield from entries


def _read_otlp(signal: otlp.Signal, is_json: bool, body: bytes, trusted: bool) -> Iterator[Entry]:
    if is_json or body.startswith(b"{"):
        request = parse_request(body, MAX_OTLP_VALUES)
        if not isinstance(request, dict):
            raise UserError("An OTLP request must be a JSON object.")
        entries = otlp.read_json_request(request)
    else:
        entries = otlp.read_protobuf(body, signal)

    for index, entry in enumerate(entries):
        entry.index = index
        yield entry


def _until_too_many_refused(entries: Iterable[Entry]) -> Iterator[Entry]:
    refused = 0
    for entry in entries:
        if isinstance(entry, RefusedEntry):
            refused += 1
        if refused > _MAX_REFUSED:
            cause = (
                f"{_MAX_REFUSED:,} records were refused, so this one and the rest were not read."
            )
            yield RefusedEntry(cause, index=entry.index)
            return
        yield entry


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
