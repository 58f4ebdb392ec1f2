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
from learning.formats.entries import Entry, Refused
from learning.formats.reader import ReadOptions, read_bytes
from learning.types.json_values import parse_json, storable_text
from webapp.core import spool
from webapp.projects.bare_routes import Refusal, authenticate, in_database, read_body
from webapp.projects.models import ApiKey, Scope
from webapp.traces import database
from webapp.traces.group_commit import GroupCommit
from webapp.traces.ingest import batches, from_untrusted
from webapp.traces.receipts import NO_CONTENT, Receipt
from webapp.traces.refusals import log_refused_request

_MAX_REFUSED = 10_000
_READ_AT_ONCE = 32 << 10
_Read = Callable[[bytes, bool], Iterable[Entry]]


class Intake:
    def __init__(self) -> None:
        self._commits = GroupCommit()
        handlers: dict[str, Callable[[Request], Awaitable[Response]]] = {
            "/api/v1/traces": self._webhook,
            "/v1/traces": partial(self._otlp, "traces"),
            "/v1/logs": partial(self._otlp, "logs"),
        }
        # Also with a slash, because exporters drop a batch that is redirected.
        self.routes = [
            Route(path + ending, handler, methods=["POST"])
            for path, handler in handlers.items()
            for ending in ("", "/")
        ]

    async def _webhook(self, request: Request) -> Response:
        try:
            receipt = await self._receive(request, _read_any)
        except Refusal as error:
            body = {"error": storable_text(str(error))}
            return JSONResponse(body, error.status, error.headers)
        counts = receipt.counts
        answer = {
            "accepted": counts["accepted"],
            "duplicates": counts["duplicate"],
            "rejected": receipt.rejected,
            "ids": receipt.ids,
        }
        answer |= {name: counts[name] for name in ("ignored", "waiting") if counts[name]}
        kept = counts.total() > counts["refused"] + counts["ignored"]
        return JSONResponse(answer, 200 if kept else 400)

    async def _otlp(self, signal: otlp.Signal, request: Request) -> Response:
        in_json = "json" in request.headers.get("content-type", "").lower()
        if spool.waiting():
            # A span with no messages is kept only as the twin of a known call.
            await run_in_threadpool(spool.wait_for_earlier_calls)
        try:
            receipt = await self._receive(request, partial(_read_otlp, signal, in_json))
        except Refusal as error:
            status = Status(message=storable_text(str(error)))
            return _encoded(status, in_json, error.status, error.headers)
        answer = ExportLogsServiceResponse() if signal == "logs" else ExportTraceServiceResponse()
        notes = list(dict.fromkeys(refused["error"] for refused in receipt.rejected))[:3]
        notes += [NO_CONTENT] if receipt.counts["waiting"] and signal == "traces" else []
        if notes:
            answer.partial_success.error_message = " ".join(notes)
            count = "rejected_log_records" if signal == "logs" else "rejected_spans"
            setattr(answer.partial_success, count, len(receipt.rejected))
        return _encoded(answer, in_json)

    async def _receive(self, request: Request, read: _Read) -> Receipt:
        key = await authenticate(request, Scope.INGEST, Scope.ADMIN)
        via = request.url.path
        try:
            return await self._store(key, via, await read_body(request), read)
        except (UserError, RecordError) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(400, str(error))
            if refusal.status != 503:
                await in_database(_note_refusal, key, via, str(error))
            raise refusal from None

    async def _store(self, key: ApiKey, via: str, body: bytes, read: _Read) -> Receipt:
        trusted = Scope.ADMIN in key.scopes
        receipt = Receipt()

        def entries() -> Iterator[Entry]:
            found = _until_too_many_refused(read(body, trusted))
            yield from found if trusted else from_untrusted(found)

        # A large body is read on the database's thread, since a third would fight it for the GIL.
        waiting = batches(entries())
        small = len(body) < _READ_AT_ONCE
        while batch := next(waiting, None) if small else await in_database(next, waiting, None):
            outcomes = await self._commits.store(key.project, via, batch)
            for entry, outcome in zip(batch, outcomes, strict=True):
                receipt.add(entry, outcome)
        return receipt


def _read_any(body: bytes, trusted: bool) -> Iterator[Entry]:
    options = ReadOptions(label_source="reviewer" if trusted else "user", only_utf_8=True)
    entries = iter(read_bytes(body, options))
    if (first := next(entries, None)) is None:
        raise UserError("The request holds no trace.")
    yield first
    yield from entries


def _read_otlp(signal: otlp.Signal, in_json: bool, body: bytes, trusted: bool) -> Iterator[Entry]:
    if in_json or body.startswith(b"{"):
        if not isinstance(request := parse_json(body), dict):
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
        if (refused := refused + isinstance(entry, Refused)) > _MAX_REFUSED:
            cause = (
                f"{_MAX_REFUSED:,} records were refused, so this one and the rest were not read."
            )
            yield Refused(cause, index=entry.index)
            return
        yield entry


def _note_refusal(key: ApiKey, via: str, error: str) -> None:
    with database.waiting_at_most(1):
        log_refused_request(project=key.project, via=via, error=error)


def _encoded(
    message: Message, in_json: bool, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    if in_json:
        return JSONResponse(json_format.MessageToDict(message), status, headers)
    return Response(message.SerializeToString(), status, headers, "application/x-protobuf")
