"""What the routes that skip Django's middleware share: the gateway, the webhook and OTLP."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import InterfaceError, OperationalError, connection
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from learning.errors import UserError
from learning.formats.text import GZIP
from webapp.core.errors import Forbidden
from webapp.projects.access import find_key
from webapp.projects.models import ApiKey, Scope

NO_KEY = "Send a valid API key, as the header Authorization: Bearer <key>."
_PIECE_BYTES = 1 << 20
_P = ParamSpec("_P")
_T = TypeVar("_T")
_key_queries: dict[object, asyncio.Future[ApiKey | None]] = {}


class Refusal(UserError):
    """A request is refused with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def headers(self) -> dict[str, str]:
        return {"Retry-After": "2"} if self.status == 503 else {}


@contextmanager
def refusing_while_busy() -> Iterator[None]:
    """Refuse the request with a 503 if the database is busy or away, and connect anew next time."""
    try:
        yield
    except (OperationalError, InterfaceError) as error:
        connection.close()
        raise Refusal(503, "The database is busy or away: try again.") from error


async def in_database(function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Call a function that uses the database, from async code.

    Outside a Django request, asgiref runs all such calls on one thread, which keeps its connection.
    """

    def call() -> _T:
        with refusing_while_busy():
            return function(*args, **kwargs)

    return await sync_to_async(call)()


async def _find_key(secret: str, any_of: tuple[Scope, ...]) -> ApiKey | None:
    """Look a key up, sharing one query among the requests that wait at the same moment.

    Nothing is cached, so a revocation takes effect at once.
    """
    query_id = (asyncio.get_running_loop(), secret, any_of)
    if query_id not in _key_queries:
        _key_queries[query_id] = asyncio.ensure_future(in_database(find_key, secret, *any_of))
        _key_queries[query_id].add_done_callback(lambda _: _key_queries.pop(query_id))
    return await asyncio.shield(_key_queries[query_id])


def bearer_of(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


async def authenticate(request: Request, *any_of: Scope) -> ApiKey:
    try:
        key = await _find_key(bearer_of(request), any_of)
    except Forbidden as error:
        raise Refusal(403, str(error)) from error
    if key is None:
        raise Refusal(401, NO_KEY)
    return key


async def read_body(request: Request) -> bytes:
    """Return the decompressed body, or refuse it as soon as it passes the size limit."""
    limit: int = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    _check_size(int(request.headers.get("content-length") or 0), limit)

    received = io.BytesIO()
    try:
        async for chunk in request.stream():
            received.write(chunk)
            _check_size(received.tell(), limit)
    except ClientDisconnect as error:
        raise Refusal(400, "The sender hung up before the end of the request.") from error
    body = received.getvalue()

    coding = request.headers.get("content-encoding", "").lower()
    if coding not in ("", "identity") or body.startswith(GZIP):
        body = await run_in_threadpool(_unpack, body, coding, limit)
    if body.startswith(GZIP):
        raise Refusal(400, "The request is compressed twice.")
    return body


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, f"The request is larger than {limit >> 20} MB: send it in parts.")


def _unpack(body: bytes, coding: str, limit: int) -> bytes:
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise Refusal(415, "The Content-Encoding must be gzip or deflate.")
    try:
        # It is measured first, so that a body that expands too far is never in memory.
        size = 0
        for piece in _unpacked_pieces(body, coding):
            size += len(piece)
            _check_size(size, limit)
        return b"".join(_unpacked_pieces(body, coding))
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(400, f"The request cannot be decompressed ({error}).") from error


def _unpacked_pieces(body: bytes, coding: str) -> Iterator[bytes]:
    if coding != "deflate":
        file = gzip.GzipFile(fileobj=io.BytesIO(body))
        while piece := file.read(_PIECE_BYTES):
            yield piece
        return

    unpacker = zlib.decompressobj()
    while not unpacker.eof:
        piece = unpacker.decompress(body, _PIECE_BYTES)
        if not piece and not unpacker.eof:
            raise EOFError("it is cut off")
        body = unpacker.unconsumed_tail
        yield piece
