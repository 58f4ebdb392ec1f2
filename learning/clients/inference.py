"""The one client for vLLM, the built-in server and other OpenAI-compatible providers."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from types import TracebackType
from typing import Any, Self

import aiohttp

from learning.clients.address_guard import BARRED, connector, was_barred
from learning.clients.openai_errors import error_in
from learning.clients.server_sent_events import BrokenStream, read_chunks
from learning.clients.vllm.load_errors import loading_remedy
from learning.errors import UserError
from learning.types.json_values import dump_json

_JSON = {"Content-Type": "application/json"}
_LONGEST_PAUSE = 60
_RETRY_SECONDS = (0.5, 2.0)


class InferenceError(UserError):
    def __init__(
        self,
        message: str,
        status: int = 502,
        retry_after: float = 0,
        details: dict[str, Any] | None = None,
    ) -> None:
        """`details` is the server's own error object."""
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.details = details or {}

    @property
    def transient(self) -> bool:
        return self.status == 429 or self.status >= 500

    @property
    def blames_the_request(self) -> bool:
        return self.status in (400, 413, 422)


class AdapterRefused(InferenceError):
    """The server did not load an adapter."""

    def __init__(self, name: str, remedy: str, cause: InferenceError) -> None:
        self.answer = str(cause).rstrip(".") + "."
        self.remedy = remedy
        super().__init__(f"Could not load the adapter {name}. {self.answer} {remedy}".strip())
        # vLLM answers 500 to an adapter that it can never load.
        self.is_permanent = cause.status == 500 or not cause.transient


@dataclass(frozen=True)
class ServedModel:
    name: str
    root: str
    """The path or model behind the name."""
    is_adapter: bool
    on_vllm: bool
    context_length: int | None


def base_among(models: Sequence[ServedModel], name: str) -> ServedModel | None:
    """A server may know the model by another name."""
    return next((model for model in models if name in (model.name, model.root)), None)


class InferenceClient:
    def __init__(
        self, url: str, api_key: str = "", seconds: float = 600, *, guard_addresses: bool = False
    ) -> None:
        """`url` ends in /v1. Call this inside the event loop that will use the client."""
        self._url = url.rstrip("/")
        self._key = api_key
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=5),
            connector=connector(guard_addresses=guard_addresses),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def chat(self, request: dict[str, Any]) -> dict[str, Any]:
        text = await self._call("POST", "chat/completions", request)
        try:
            reply: dict[str, Any] = json.loads(text)
            first, *others = reply["choices"]
            for choice in (first, *others):
                choice["message"].setdefault("role", "assistant")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InferenceError("The model server's reply is not a chat completion.") from error
        return reply

    async def chat_stream(
        self, request: dict[str, Any]
    ) -> AsyncGenerator[list[dict[str, Any]], None]:
        """The chunks, as many at a time as have arrived. Closing it cancels the request."""
        async with self._response("POST", "chat/completions", request) as response:
            async for chunks in read_chunks(response.content.iter_any()):
                yield chunks

    async def chat_all(
        self, requests: Sequence[dict[str, Any]], concurrency: int
    ) -> list[dict[str, Any] | InferenceError]:
        """Each request's reply or its error, after retrying errors that may pass."""
        slots = asyncio.Semaphore(concurrency)

        async def ask(request: dict[str, Any]) -> dict[str, Any] | InferenceError:
            pauses = list(_RETRY_SECONDS)
            async with slots:
                while True:
                    try:
                        return await self.chat(request)
                    except InferenceError as error:
                        if not (error.transient and pauses) or error.retry_after > _LONGEST_PAUSE:
                            return error
                        await asyncio.sleep(max(pauses.pop(0), error.retry_after))

        return await asyncio.gather(*map(ask, requests))

    async def complete(self, request: dict[str, Any]) -> str:
        """The reply's body."""
        return await self._call("POST", "completions", request)

    async def models(self) -> dict[str, str]:
        """The served names, each with the path or model behind it."""
        return {model.name: model.root for model in await self.served_models()}

    async def served_models(self) -> list[ServedModel]:
        text = await self._call("GET", "models")
        try:
            return [
                ServedModel(
                    name=model["id"],
                    root=model.get("root") or "",
                    is_adapter=bool(model.get("parent")),
                    on_vllm=model.get("owned_by") == "vllm",
                    context_length=int(model.get("max_model_len") or 0) or None,
                )
                for model in json.loads(text)["data"]
            ]
        except (ValueError, LookupError, TypeError) as error:
            raise InferenceError("The model server's reply is not a list of models.") from error

    async def metrics(self) -> str:
        return await self._call("GET", "../metrics")

    async def ensure_adapter(self, name: str, path: str) -> None:
        if name not in await self.models():
            try:
                await self._call(
                    "POST", "load_lora_adapter", {"lora_name": name, "lora_path": path}
                )
            except InferenceError as error:
                # A 400 may only mean that another caller loaded it first.
                if error.status != 400 or name not in await self.models():
                    remedy = loading_remedy(error.status, str(error), name, path)
                    raise AdapterRefused(name, remedy, error) from error
        # vLLM does not compare paths, so the name alone does not prove which weights answer.
        if (await self.models()).get(name) != path:
            raise InferenceError(f"The model server has other weights under the name {name}.")

    async def unload_adapter(self, name: str) -> None:
        await self._call("POST", "unload_lora_adapter", {"lora_name": name})

    async def _call(self, method: str, route: str, body: dict[str, Any] | None = None) -> str:
        async with self._response(method, route, body) as response:
            return (await response.read()).decode(errors="replace")

    @asynccontextmanager
    async def _response(
        self, method: str, route: str, body: dict[str, Any] | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        data = None if body is None else dump_json(body)
        try:
            async with self._session.request(
                method, f"{self._url}/{route}", data=data, headers=_JSON, allow_redirects=False
            ) as response:
                if response.status != 200:
                    said = (await response.read()).decode(errors="replace")
                    # Providers quote the key that they refuse. A placeholder may be a plain word.
                    details = error_in(said.replace(self._key, "…") if self._key[7:] else said)
                    raise InferenceError(
                        f"The model server answered {response.status}: {details['message']}",
                        response.status if response.status >= 400 else 502,
                        _seconds(response.headers.get("Retry-After", "")),
                        details,
                    )
                yield response
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            if was_barred(error):
                raise InferenceError(BARRED, 421) from error
            raise InferenceError(
                f"The model server did not answer ({type(error).__name__}): check that it runs."
            ) from error
        except BrokenStream as error:
            raise InferenceError(str(error)) from error


def reply_text(reply: dict[str, Any]) -> str:
    return str(reply["choices"][0]["message"].get("content") or "")


def _seconds(retry_after: str) -> float:
    """The header holds seconds, or a date."""
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
