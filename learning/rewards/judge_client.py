"""Asks the judging model: concurrently, from a cache where it can, and within a budget."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import Any, Protocol, TypeVar

from learning.clients.inference import InferenceClient, InferenceError, reply_text
from learning.types import Reply, digest

OUT_OF_BUDGET = "The judge's budget for today is spent: raise it, or wait until midnight UTC."
_OPTIONAL = ("temperature", "max_tokens", "response_format")
_T = TypeVar("_T")


class JudgeCache(Protocol):
    def recall(self, keys: list[str]) -> dict[str, str]: ...
    def is_spent(self) -> bool: ...
    def record(self, replies: dict[str, str], usages: list[dict[str, Any]]) -> None: ...


@dataclass(frozen=True)
class Judge:
    url: str
    model: str
    api_key: str = field(default="", repr=False)
    ledger: JudgeCache | None = None
    concurrency: int = 8
    max_characters: int = 60_000
    seconds: float = 120
    fixed_choices: bool = False
    """Whether the server follows only schemas of a few fixed choices, as the built-in one does."""
    guard_addresses: bool = False

    def ask(
        self, requests: Sequence[dict[str, Any]], read: Callable[[int, str], _T]
    ) -> list[_T | InferenceError]:
        """`read` takes a request's position and reply, and raises ValueError if it is no answer."""
        whole = [{"model": self.model, "temperature": 0} | request for request in requests]
        keys = [digest([self.url, request]) for request in whole]
        known: dict[str, str | InferenceError] = {
            **(self.ledger.recall(keys) if self.ledger else {})
        }
        missing = [
            n for key, n in {key: n for n, key in enumerate(keys)}.items() if key not in known
        ]
        at_once = 4 * self.concurrency
        down = None
        for start in range(0, len(missing), at_once):
            some = missing[start : start + at_once]
            if self.ledger and self.ledger.is_spent():
                down = InferenceError(OUT_OF_BUDGET, 429)
            replies = (
                [down] * len(some) if down else asyncio.run(self._send([whole[n] for n in some]))
            )
            if all(isinstance(reply, InferenceError) and reply.transient for reply in replies):
                # The rest would each wait for their retries too.
                down = next(reply for reply in replies if isinstance(reply, InferenceError))
            texts = {
                n: it if isinstance(it, InferenceError) else reply_text(it)
                for n, it in zip(some, replies, strict=True)
            }
            known |= {keys[n]: text for n, text in texts.items()}
            if self.ledger and (
                answered := [reply for reply in replies if isinstance(reply, dict)]
            ):
                sound = {
                    keys[n]: it
                    for n, it in texts.items()
                    if isinstance(it, str)
                    and not isinstance(self._read(read, n, it), InferenceError)
                }
                self.ledger.record(sound, [it.get("usage") or {} for it in answered])
        return [self._read(read, n, known[key]) for n, key in enumerate(keys)]

    async def _send(self, requests: list[dict[str, Any]]) -> list[dict[str, Any] | InferenceError]:
        async with InferenceClient(
            self.url, self.api_key, self.seconds, guard_addresses=self.guard_addresses
        ) as client:
            replies = await client.chat_all(requests, self.concurrency)
            for _ in _OPTIONAL:
                again = {
                    n: it for n, reply in enumerate(replies) if (it := _plainer(requests[n], reply))
                }
                for n, reply in zip(
                    again, await client.chat_all([*again.values()], self.concurrency), strict=True
                ):
                    requests[n] = again[n]
                    replies[n] = reply
            return replies

    def _read(
        self, read: Callable[[int, str], _T], position: int, reply: str | InferenceError
    ) -> _T | InferenceError:
        if isinstance(reply, InferenceError):
            # Providers quote the key that they refuse.
            said = str(reply).replace(self.api_key, "…") if self.api_key else str(reply)
            return InferenceError(said, reply.status)
        try:
            return read(position, reply)
        except (ValueError, LookupError, TypeError, RecursionError):
            return InferenceError(f"The judge's reply is not a valid answer: {reply[:200]!r}", 422)


def _plainer(request: dict[str, Any], reply: object) -> dict[str, Any] | None:
    """The request without a setting that the server has refused by name."""
    if isinstance(reply, InferenceError) and reply.status in (400, 422):
        refused = {name for name in _OPTIONAL if name in request and name in str(reply)}
        if refused:
            return {name: value for name, value in request.items() if name not in refused}
    return None


def request_for(
    prompt: str,
    blanks: dict[str, str],
    data: dict[str, Any],
    schema: dict[str, Any] | None,
    package: str = __package__,
) -> dict[str, Any]:
    """The rules are the system message, and all that is judged is one JSON object after it."""
    rules = Template(files(package).joinpath(prompt).read_text("utf-8")).substitute(blanks)
    # Escaped, judged text cannot spell a control token of the judge's chat template.
    fenced = json.dumps(data, ensure_ascii=False).replace("<", "\\u003c")
    messages = [{"role": "system", "content": rules}, {"role": "user", "content": fenced}]
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return {"messages": messages, "max_tokens": 1000} | (
        {"response_format": shape} if schema else {}
    )


def object_in(reply: str) -> Any:
    answer = Reply.of_content(reply).content
    return json.loads(answer[answer.index("{") : answer.rindex("}") + 1])
