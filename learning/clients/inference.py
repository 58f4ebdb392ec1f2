"""The one client for vLLM, the built-in server and other OpenAI-compatible providers."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Self

import aiohttp

from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE, was_blocked
from learning.clients.openai_errors import failure_in, parse_error
from learning.clients.proxies import Route, proxy_failure
from learning.clients.server_sent_events import BrokenStream, read_chunks
from learning.clients.vllm.load_errors import loading_remedy
from learning.errors import UserError
from learning.types.json_values import dump_json

DEFAULT_TIMEOUT_SECONDS = 600
BLOCKED_ADDRESS_STATUS = 421
"""The status of an `InferenceError` for an address that the guard has refused."""

_CONNECT_SECONDS = 5
_RETRY_DELAYS_SECONDS = (0.5, 2.0)
_MAX_RETRY_AFTER_SECONDS = 60
# A shorter key is a placeholder, and may be a plain word that an error message needs.
_MIN_SECRET_KEY_LENGTH = 8


class InferenceError(UserError):
    """A model server did not answer, refused a request, or gave a reply that cannot be read."""

    def __init__(
        self,
        message: str,
        status: int = 502,
        retry_after: float = 0,
        details: dict[str, Any] | None = None,
    ) -> None:
        """`retry_after` is in seconds, and `details` is the server's own error object."""
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.details = details or {}

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status == 429 or self.status >= 500

    @property
    def blames_the_request(self) -> bool:
        """Whether the request itself is at fault, so that another replica would refuse it too."""
        return self.status in (400, 413, 422)


class AdapterRefused(InferenceError):
    """The server did not load an adapter."""

    def __init__(self, name: str, remedy: str, cause: InferenceError) -> None:
        self.answer = str(cause).rstrip(".") + "."
        self.remedy = remedy
        # vLLM answers 500 to an adapter that it can never load.
        self.is_permanent = cause.status == 500 or not cause.transient
        # A 404 that does not name the adapter is about the route.
        self.lacks_files = cause.status == 404 and name in str(cause)

        message = f"Could not load the adapter {name}. {self.answer} {remedy}"
        super().__init__(message.strip())


@dataclass(frozen=True)
class ServedModel:
    """One entry of a server's list of models."""

    name: str
    root: str
    """The path or model behind the name."""
    is_adapter: bool
    on_vllm: bool
    context_length: int | None

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Self:
        return cls(
            name=entry["id"],
            root=entry.get("root") or "",
            is_adapter=bool(entry.get("parent")),
            on_vllm=entry.get("owned_by") == "vllm",
            context_length=int(entry.get("max_model_len") or 0) or None,
        )


def find_base_model(models: Sequence[ServedModel], name: str) -> ServedModel | None:
    """Return the entry for a base model, which the server may list under another name."""
    for model in models:
        if name in (model.name, model.root):
            return model
    return None


class InferenceClient:
    """A pool of connections to one server. A call that fails raises `InferenceError`."""

    def __init__(
        self,
        url: str,
        api_key: str = "",
        seconds: float = DEFAULT_TIMEOUT_SECONDS,
        *,
        guard_addresses: bool = False,
    ) -> None:
        """Call this inside the event loop that will use the client.

        `url` ends in /v1, and `seconds` is the timeout of each request.
        """
        self._url = url.rstrip("/")
        self._api_key = api_key
        self._timeout_seconds = seconds
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._route = Route(url, guard_addresses=guard_addresses)
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS),
            connector=self._route.connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def chat(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return a chat completion. It has at least one choice, and each message has a role."""
        body = await self._call("POST", "chat/completions", request)
        try:
            reply: dict[str, Any] = json.loads(body)
            if not reply["choices"]:
                raise ValueError("It has no choices.")
            for choice in reply["choices"]:
                choice["message"].setdefault("role", "assistant")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InferenceError("The model server's reply is not a chat completion.") from error

        if failure := failure_in(reply):
            raise InferenceError(f"The model server broke off its reply. {failure}")
        return reply

    async def chat_stream(
        self, request: dict[str, Any]
    ) -> AsyncGenerator[list[dict[str, Any]], None]:
        """Yield the chunks, as many at a time as have arrived. Closing this cancels the request."""
        async with self._response("POST", "chat/completions", request) as response:
            async for chunks in read_chunks(response.content.iter_any()):
                yield chunks

    async def chat_all(
        self, requests: Sequence[dict[str, Any]], concurrency: int
    ) -> list[dict[str, Any] | InferenceError]:
        """Return each request's reply or its error, after retrying transient errors."""
        slots = asyncio.Semaphore(concurrency)

        async def chat_in_turn(request: dict[str, Any]) -> dict[str, Any] | InferenceError:
            async with slots:
                try:
                    return await self.chat_with_retries(request)
                except InferenceError as error:
                    return error

        return await asyncio.gather(*(chat_in_turn(request) for request in requests))

    async def chat_with_retries(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return a chat completion, and ask again after an error that may pass."""
        for delay in _RETRY_DELAYS_SECONDS:
            try:
                return await self.chat(request)
            except InferenceError as error:
                if not error.transient or error.retry_after > _MAX_RETRY_AFTER_SECONDS:
                    raise
                await asyncio.sleep(max(delay, error.retry_after))
        return await self.chat(request)

    async def complete(self, request: dict[str, Any]) -> str:
        """Ask for a text completion, and return the response's body unparsed."""
        return await self._call("POST", "completions", request)

    async def models(self) -> dict[str, str]:
        """Return the served names, each with the path or model behind it."""
        return {model.name: model.root for model in await self.served_models()}

    async def served_models(self) -> list[ServedModel]:
        """Return the base models and the loaded adapters."""
        body = await self._call("GET", "models")
        try:
            entries = json.loads(body)["data"]
            return [ServedModel.from_json(entry) for entry in entries]
        except (ValueError, LookupError, TypeError) as error:
            raise InferenceError("The model server's reply is not a list of models.") from error

    async def metrics(self) -> str:
        """Return the server's metrics, in Prometheus's text format."""
        return await self._call("GET", "../metrics")

    async def ensure_adapter(self, name: str, path: str) -> None:
        """Load an adapter unless it is loaded already. `path` is where the server sees it."""
        if name not in await self.models():
            await self._load_adapter(name, path)

        # vLLM does not compare paths, so the name alone does not prove which weights answer.
        paths = await self.models()
        if paths.get(name) != path:
            raise InferenceError(f"The model server has other weights under the name {name}.")

    async def _load_adapter(self, name: str, path: str) -> None:
        request = {"lora_name": name, "lora_path": path}
        try:
            await self._call("POST", "load_lora_adapter", request)
        except InferenceError as error:
            # A 400 may only mean that another caller loaded it first.
            if error.status == 400 and name in await self.models():
                return
            remedy = loading_remedy(error.status, str(error), name, path)
            raise AdapterRefused(name, remedy, error) from error

    async def unload_adapter(self, name: str) -> None:
        await self._call("POST", "unload_lora_adapter", {"lora_name": name})

    async def _call(self, method: str, route: str, body: dict[str, Any] | None = None) -> str:
        async with self._response(method, route, body) as response:
            content = await response.read()
        return content.decode(errors="replace")

    @asynccontextmanager
    async def _response(
        self, method: str, route: str, body: dict[str, Any] | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Open a successful response. A failure, even while it is read, is an `InferenceError`."""
        data = None if body is None else dump_json(body)
        try:
            async with self._session.request(
                method,
                f"{self._url}/{route}",
                data=data,
                headers=self._headers,
                proxy=await self._route.proxy(),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise await self._read_error(response)
                yield response
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            if was_blocked(error):
                raise InferenceError(PRIVATE_ADDRESS_MESSAGE, BLOCKED_ADDRESS_STATUS) from error
            raise InferenceError(self._explain_no_answer(error)) from error
        except BrokenStream as error:
            raise InferenceError(str(error)) from error

    def _explain_no_answer(self, error: Exception) -> str:
        """Tell a server that is slow from one that cannot be reached."""
        if cause := proxy_failure(error):
            return f"The model server was not reached. {cause}"
        never_connected = isinstance(error, aiohttp.ConnectionTimeoutError)
        if isinstance(error, TimeoutError) and not never_connected:
            return (
                f"The model server did not answer within the timeout of {self._timeout_seconds:g} "
                "seconds. It is slow or overloaded: give it less work, or faster hardware."
            )
        return f"The model server did not answer ({type(error).__name__}): check that it runs."

    async def _read_error(self, response: aiohttp.ClientResponse) -> InferenceError:
        content = await response.read()
        body = content.decode(errors="replace")
        # Providers quote the key that they refuse.
        if len(self._api_key) >= _MIN_SECRET_KEY_LENGTH:
            body = body.replace(self._api_key, "…")

        details = parse_error(body)
        return InferenceError(
            f"The model server answered {response.status}: {details['message']}",
            status=response.status if response.status >= 400 else 502,
            retry_after=_parse_retry_after(response.headers.get("Retry-After", "")),
            details=details,
        )


def reply_text(reply: dict[str, Any]) -> str:
    """Return the content of a chat completion's first choice."""
    message = reply["choices"][0]["message"]
    return str(message.get("content") or "")


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait. The header holds either a number of seconds or a date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
