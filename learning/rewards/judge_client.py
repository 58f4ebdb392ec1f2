"""Asks the judging model: concurrently, from a cache where it can, and within a budget."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import Any, Protocol, TypeVar

from learning.clients.inference import DEFAULT_TIMEOUT_SECONDS, InferenceClient, InferenceError
from learning.rewards.judge_requests import (
    FIRST_LIMIT,
    LIMIT,
    ModelNeeds,
    PendingRequest,
    Response,
    needs_of,
    send_all,
)
from learning.rewards.judge_usage import Usage
from learning.rewards.score import Score
from learning.rewards.similar_tasks import SimilarTasks
from learning.types import digest

OUT_OF_BUDGET = "The judge's budget for today is spent: raise it, or wait until midnight UTC."
_ROUNDS_PER_BATCH = 4
_TOKENS_WITHIN_TIMEOUT = 2000
_LONGEST_QUOTE = 200

_T = TypeVar("_T")
_Request = dict[str, Any]


class JudgeCache(Protocol):
    """Keeps a judge's replies, and counts what they cost."""

    def lookup(self, keys: list[str]) -> dict[str, str]:
        """Return the replies that are stored under any of the keys."""

    def is_budget_spent(self) -> bool:
        """Say whether no more requests may be sent."""

    def record(self, replies: dict[str, str], usage: Usage) -> None:
        """Store replies by their keys, and count the usage of the calls that were answered."""


@dataclass(frozen=True)
class Judge:
    """A model behind an OpenAI-compatible address, with the limits of its use."""

    url: str
    model: str
    api_key: str = field(default="", repr=False)
    cache: JudgeCache | None = None
    concurrency: int = 8
    max_characters: int = 60_000
    timeout_seconds: float = 120
    fixed_choices: bool = False
    """Whether the server follows only schemas of a few fixed choices, as the built-in one does."""
    guard_addresses: bool = False
    separate_calls: bool = False
    """Whether training must ask about each term and reply alone, as a small model may need."""
    compares_groups: bool = False
    """Whether a group's replies are compared with their reference in one call, as in training."""
    similar_tasks: SimilarTasks | None = None
    """Finds the labelled tasks that are shown with a group in training."""
    usage: Usage = field(default_factory=Usage, compare=False)
    """What this judge and its copies have been sent so far. A cached reply counts for nothing."""

    @property
    def needs_separate_calls(self) -> bool:
        return self.separate_calls or self.fixed_choices

    def ask(
        self,
        requests: Sequence[_Request],
        parse: Callable[[int, str], _T],
        is_whole: Callable[[_T], bool] = lambda _: True,
    ) -> list[_T | InferenceError]:
        """Return the parsed reply to each request, or its error. Equal requests are sent once.

        `parse` takes a request's position and its reply, without any reasoning, and raises
        ValueError if the reply is not a valid answer. It never gets a reply that was cut off. Only
        valid answers that pass `is_whole` are cached.
        """
        defaults = {"model": self.model, "temperature": 0, LIMIT: FIRST_LIMIT}
        bodies = [defaults | request for request in requests]
        keys = [digest([self.url, body]) for body in bodies]

        replies: dict[str, str | InferenceError] = {}
        if self.cache:
            replies.update(self.cache.lookup(keys))
        position_of = {key: position for position, key in enumerate(keys)}
        missing_keys = [key for key in position_of if key not in replies]

        def is_valid(key: str, text: str) -> bool:
            result = self._parse(parse, position_of[key], text)
            return not isinstance(result, InferenceError) and is_whole(result)

        missing = {key: bodies[position_of[key]] for key in missing_keys}
        replies.update(self._fetch(missing, is_valid))

        results = []
        for position, key in enumerate(keys):
            results.append(self._parse(parse, position, replies[key]))
        return results

    def _fetch(
        self, bodies: dict[str, _Request], is_valid: Callable[[str, str], bool]
    ) -> dict[str, str | InferenceError]:
        """Send requests in batches, between which the budget is checked. Return replies by key."""
        keys = list(bodies)
        batch_size = _ROUNDS_PER_BATCH * self.concurrency
        replies: dict[str, str | InferenceError] = {}
        outage = None
        for start in range(0, len(keys), batch_size):
            batch = {key: bodies[key] for key in keys[start : start + batch_size]}
            if outage:
                replies.update(dict.fromkeys(batch, outage))
                continue

            batch_replies = self._fetch_whole_replies(batch, is_valid)
            replies.update(batch_replies)
            # After an outage, each further request would only wait for its own retries.
            outage = _outage_in(list(batch_replies.values()))
        return replies

    def _fetch_whole_replies(
        self, bodies: dict[str, _Request], is_valid: Callable[[str, str], bool]
    ) -> dict[str, str | InferenceError]:
        """Send one batch, and ask again with more room for each reply that is cut off."""
        needs = needs_of(self.url, self.model, self.api_key)
        pending = {
            key: PendingRequest(body, needs, may_ramble=self.fixed_choices)
            for key, body in bodies.items()
        }
        replies: dict[str, str | InferenceError] = {}
        while pending:
            if self.cache and self.cache.is_budget_spent():
                return replies | dict.fromkeys(pending, InferenceError(OUT_OF_BUDGET, 429))

            sent = {key: request.body | {LIMIT: request.limit} for key, request in pending.items()}
            responses = asyncio.run(self._send(list(sent.values()), needs))
            valid_replies = {}
            for key, response in zip(sent, responses, strict=True):
                result = pending[key].result_of(response, sent[key][LIMIT])
                if result is None:
                    continue
                del pending[key]
                replies[key] = result
                if self.cache and isinstance(result, str) and is_valid(key, result):
                    valid_replies[key] = result
            self._record(valid_replies, responses)
        return replies

    async def _send(self, requests: list[_Request], needs: ModelNeeds) -> list[Response]:
        seconds = self._seconds_for(max(request[LIMIT] for request in requests))
        async with InferenceClient(
            self.url, self.api_key, seconds, guard_addresses=self.guard_addresses
        ) as client:
            return await send_all(client, needs, requests, self.concurrency)

    def _seconds_for(self, limit: int) -> float:
        """Return the timeout of a call, which is longer for one that may write many tokens."""
        scaled = self.timeout_seconds * limit / _TOKENS_WITHIN_TIMEOUT
        return max(self.timeout_seconds, min(scaled, DEFAULT_TIMEOUT_SECONDS))

    def _record(self, valid_replies: dict[str, str], responses: list[Response]) -> None:
        """Cache the valid replies, and count every response, since a cut-off one is paid for."""
        usage = Usage()
        for response in responses:
            if not isinstance(response, InferenceError):
                usage.add(Usage.of_response(response))
        self.usage.add(usage)
        if self.cache and usage.calls:
            self.cache.record(valid_replies, usage)

    def _parse(
        self, parse: Callable[[int, str], _T], position: int, reply: str | InferenceError
    ) -> _T | InferenceError:
        if isinstance(reply, InferenceError):
            message = str(reply)
            if self.api_key:
                # Providers quote the key that they refuse.
                message = message.replace(self.api_key, "…")
            return InferenceError(message, reply.status)

        try:
            return parse(position, reply)
        except (ValueError, LookupError, TypeError, RecursionError):
            quote = reply[:_LONGEST_QUOTE]
            return InferenceError(f"The judge's reply is not a valid answer: {quote!r}", 422)


def _outage_in(responses: list[str | InferenceError]) -> InferenceError | None:
    """Return the first error, if every request failed in a way that may pass."""
    errors = [
        response
        for response in responses
        if isinstance(response, InferenceError) and response.transient
    ]
    if len(errors) == len(responses):
        return errors[0]
    return None


def build_request(
    prompt: str,
    blanks: dict[str, str],
    data: dict[str, Any],
    schema: dict[str, Any] | None,
    package: str = __package__,
) -> dict[str, Any]:
    """Build a chat request from the file named `prompt` in `package`, with its blanks filled in.

    That text is the system message, and all that is judged is one JSON object after it.
    """
    template = files(package).joinpath(prompt).read_text("utf-8")
    instructions = Template(template).substitute(blanks)
    # With "<" escaped, judged text cannot spell a control token of the judge's chat template.
    escaped_data = json.dumps(data, ensure_ascii=False).replace("<", "\\u003c")

    request: _Request = {
        "messages": [
            {"role": "system", "content": instructions},
            {"role": "user", "content": escaped_data},
        ],
        LIMIT: FIRST_LIMIT,
    }
    if schema:
        request["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema},
        }
    return request


def choice_schema(choices: list[str]) -> dict[str, Any]:
    """Return the JSON schema of a verdict that gives a reason, and one of the choices."""
    return {
        "type": "object",
        "properties": {
            "reason": {"type": "string"},
            "choice": {"type": "string", "enum": choices},
        },
        "required": ["choice"],
    }


def choice_in(verdict: dict[str, Any]) -> str:
    """Return a verdict's choice, in lower case."""
    return str(verdict["choice"]).strip().casefold()


def score_or_error(result: Score | InferenceError) -> Score:
    """Return the score, or a score that has no value and carries the error."""
    if isinstance(result, Score):
        return result
    return Score(error=str(result), retryable=result.transient)
