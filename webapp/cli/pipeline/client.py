"""Calls an installation's API, and waits for it while it restarts."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx

from learning.errors import UserError

Json = dict[str, Any]

POLL_SECONDS = 1.0
_TIMEOUT = httpx.Timeout(120, connect=10)
_AWAY_STATUSES = (502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)


class NotFound(UserError):
    """The project has nothing at that address."""


class _Away(UserError):
    """The request got no answer, and it is safe to send it again."""


class Client:
    """A connection to one project. Every failure is a `UserError`."""

    def __init__(
        self, url: str, key: str, *, patience: float, report: Callable[[str], None]
    ) -> None:
        """`patience` is how many seconds to wait for a server that has answered, and is away."""
        self.url = _checked_url(url)
        self._patience = patience
        self._report = report
        self._has_answered = False
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            # A connection that is kept may be closed just as a POST, which is not repeated, begins.
            headers={"Authorization": f"Bearer {_checked_key(key)}", "Connection": "close"},
            timeout=_TIMEOUT,
        )

    def close(self) -> None:
        self._http.close()

    def get(self, route: str) -> Json:
        return self._request("GET", route)

    def post(self, route: str, **content: Any) -> Json:
        """Post `json`, or `data` and `files`."""
        return self._request("POST", route, **content)

    def poll(self, route: str, *, what: str, timeout: float | None) -> Iterator[Json]:
        """Yield the route's reply again and again. `what` names it if the time runs out."""
        started = time.monotonic()
        while True:
            yield self.get(route)
            if timeout is not None and time.monotonic() - started > timeout:
                raise UserError(f"{what} has not ended after {timeout:g} seconds, and goes on.")
            time.sleep(POLL_SECONDS)

    def _request(self, method: str, route: str, **content: Any) -> Json:
        away_since = None
        while True:
            try:
                return self._attempt(method, route, **content)
            except _Away as error:
                # An address that has never answered is more likely wrong than restarting.
                if not self._has_answered:
                    raise UserError(f"Cannot reach {self.url} ({error}): check --url.") from error
                if away_since is None:
                    away_since = time.monotonic()
                    self._report(f"Waiting for {self.url}, which is away ({error}).")
                if time.monotonic() - away_since >= self._patience:
                    raise UserError(
                        f"{self.url} has been away for {self._patience:g} seconds ({error}), and "
                        "what it was asked to do may still go on."
                    ) from error
            time.sleep(POLL_SECONDS)

    def _attempt(self, method: str, route: str, **content: Any) -> Json:
        try:
            response = self._http.request(method, route, **content)
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            if method == "GET" or isinstance(error, _NEVER_SENT):
                raise _Away(cause) from error
            raise _unknown_outcome(cause) from error

        body = _json_of(response)
        refusal = body.get("error") if body and response.is_error else None
        if response.status_code in _AWAY_STATUSES:
            cause = str(refusal or f"status {response.status_code}").rstrip(".")
            # Tracewheel's own 503 means that nothing was done. A proxy's leaves that open.
            if refusal:
                self._has_answered = True
            elif method != "GET":
                raise _unknown_outcome(cause)
            raise _Away(cause)

        self._has_answered = True
        if body is not None and response.is_success:
            return body
        if refusal:
            kind = NotFound if response.status_code == 404 else UserError
            raise kind(str(refusal))
        raise UserError(self._explain(response))

    def _explain(self, response: httpx.Response) -> str:
        """Say what is wrong with a reply that is not in the API's form."""
        status = response.status_code
        if response.has_redirect_location:
            return f"{self.url} redirects to {response.headers['location']}: correct --url."
        if status == 413:
            return f"A proxy before {self.url} refuses a request of this size: raise its limit."
        if response.is_server_error:
            return f"{self.url} failed with status {status}: see its log."
        return (
            f"{self.url} answered with status {status}, and not as Tracewheel's API does: check "
            "--url, and that TRACEWHEEL_HOSTS lists its host."
        )


def _unknown_outcome(cause: str) -> UserError:
    return UserError(
        f"The request got no answer ({cause}): see whether it took effect before you repeat it."
    )


def _json_of(response: httpx.Response) -> Json | None:
    with suppress(ValueError):
        body = response.json()
        if isinstance(body, dict):
            return body
    return None


def _checked_url(url: str) -> str:
    """Return the installation's address, given that or the address of its API or gateway."""
    url = url.strip().rstrip("/").removesuffix("/v1").removesuffix("/api")
    if not url:
        raise UserError("Give the installation's address with --url or TRACEWHEEL_URL.")
    with suppress(ValueError, httpx.InvalidURL):
        parts = urlsplit(str(httpx.URL(url)))
        is_plain = not (parts.username or parts.password or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_plain:
            return url
    raise UserError("Write the installation's address like https://tracewheel.example.com.")


def _checked_key(key: str) -> str:
    key = key.strip()
    if not key:
        raise UserError("Give a project's key with --key or TRACEWHEEL_API_KEY.")
    if not (key.isascii() and key.isprintable()):
        raise UserError("An API key is printable ASCII: copy it again.")
    return key
