"""Sends a judge's requests in the form that its provider takes, with room for its reasoning."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from learning.clients.inference import InferenceClient, InferenceError
from learning.clients.refused_fields import LIMIT_FIELDS, RefusedFields
from learning.rewards.judge_replies import JudgeReply

LIMIT = "max_completion_tokens"
FIRST_LIMIT = 1000
_HIGHEST_LIMIT = 32_000
_LIMIT_GROWTH = 4
# Some providers refuse these settings, and a request works without them.
_OPTIONAL_SETTINGS = ("temperature", "seed", "response_format", *LIMIT_FIELDS)
_MODELS_REMEMBERED = 256
_LONGEST_QUOTE = 200

_Request = dict[str, Any]
Response = dict[str, Any] | InferenceError


@dataclass
class ModelNeeds:
    """What this process has learnt from its calls to one model."""

    refused_fields: RefusedFields = field(default_factory=RefusedFields)
    limit: int = 0
    """The highest limit on tokens that its reasoning has needed."""


@lru_cache(maxsize=_MODELS_REMEMBERED)
def needs_of(url: str, model: str, api_key: str) -> ModelNeeds:
    """Return a model's record. It outlives a `Judge`, which is made anew for each job."""
    return ModelNeeds()


async def send_all(
    client: InferenceClient, needs: ModelNeeds, requests: Sequence[_Request], concurrency: int
) -> list[Response]:
    """Return each request's response or error, after sending it again without refused settings."""
    slots = asyncio.Semaphore(concurrency)

    async def send_in_turn(request: _Request) -> Response:
        async with slots:
            try:
                return await needs.refused_fields.send(
                    request, client.chat_with_retries, _OPTIONAL_SETTINGS
                )
            except InferenceError as error:
                return error

    return await asyncio.gather(*(send_in_turn(request) for request in requests))


@dataclass
class PendingRequest:
    """A request that is sent again with a higher limit for as long as its reply is cut off."""

    body: _Request
    needs: ModelNeeds
    may_ramble: bool
    """Whether the model is small and slow, so that plain text gets more room only once."""
    _raised_limit: int = 0
    _was_reasoning: bool = False

    @property
    def limit(self) -> int:
        """The limit with which to send it next."""
        return int(max(self.body[LIMIT], self.needs.limit, self._raised_limit))

    def result_of(self, response: Response, limit: int) -> str | InferenceError | None:
        """Return the answer or the error, or None if the request is to be sent again."""
        if isinstance(response, InferenceError):
            return _failed_retry(response, limit) if self._raised_limit else response

        reply = JudgeReply.of(response)
        if reply.refusal:
            quote = reply.refusal[:_LONGEST_QUOTE]
            return InferenceError(f"The model refused to answer: {quote}", 422)
        if not reply.is_cut_off:
            if self._was_reasoning:
                self.needs.limit = max(self.needs.limit, limit)
            return reply.answer

        is_rambling = self.may_ramble and self._raised_limit and not reply.has_reasoning
        if is_rambling or limit >= _HIGHEST_LIMIT:
            return _cut_off_error(reply, limit)
        self._raised_limit = min(limit * _LIMIT_GROWTH, _HIGHEST_LIMIT)
        self._was_reasoning = reply.has_reasoning
        return None


def _failed_retry(error: InferenceError, limit: int) -> InferenceError:
    message = f"The model's reply was cut off, and asking again with {limit:,} tokens failed."
    return InferenceError(f"{message} {error}", error.status)


def _cut_off_error(reply: JudgeReply, limit: int) -> InferenceError:
    cause = "It did not come to an end: use a stronger model."
    if reply.has_reasoning:
        cause = "It spent its tokens on reasoning: use a model that reasons less."
    message = f"The model's reply was cut off, even with a limit of {limit:,} tokens. {cause}"
    return InferenceError(message, 422)
