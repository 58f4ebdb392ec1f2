"""Learns from a provider's errors which fields of a chat request it refuses, and avoids them."""

import logging
import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar

from learning.clients.inference import InferenceError

logger = logging.getLogger(__name__)

LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
"""The two names of the limit on a reply's tokens. Many providers take only one of them."""

_ABOUT_THE_LIMIT = re.compile(
    r"max_?(completion|output|new)?_?tokens|maximum context length", re.IGNORECASE
)
# Such an error is about this request's value, and says nothing of the next request's.
_ABOUT_THE_VALUE = re.compile(
    r"too (large|high|big|long)|at (most|least)|(less|greater) than|above max|below min|[<>]=? ?\d"
    r"|\b(range|between|exceeds?|maximum|context|schema|invalid type)\b",
    re.IGNORECASE,
)

_T = TypeVar("_T")
_Request = dict[str, Any]


class RefusedFields:
    """The fields that one model of one provider has refused."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    async def send(
        self,
        request: _Request,
        send: Callable[[_Request], Awaitable[_T]],
        droppable: Collection[str],
    ) -> _T:
        """Send a request, and again without each of the `droppable` fields that an error names.

        A field is remembered only once a request has worked without it.
        """
        refused = self._names.intersection(droppable)
        to_remember: set[str] = set()
        while True:
            sent = _without(request, refused)
            try:
                answer = await send(sent)
            except InferenceError as error:
                named = _fields_named_in(error, sent).intersection(droppable)
                if not named.intersection(sent):
                    raise
                refused |= named
                if not _ABOUT_THE_VALUE.search(str(error)):
                    to_remember |= named
            else:
                self._remember(to_remember, request.get("model"))
                return answer

    def _remember(self, names: set[str], model: object) -> None:
        for name in sorted(names - self._names):
            logger.warning("The model %r refuses %r, which is left out of its calls", model, name)
        self._names |= names


def _without(request: _Request, refused: set[str]) -> _Request:
    """Return the request without those fields. A refused limit takes its other name, if it can."""
    kept = {name: value for name, value in request.items() if name not in refused}
    for name, other_name in (LIMIT_FIELDS, LIMIT_FIELDS[::-1]):
        if name in request and name in refused and other_name not in refused:
            kept.setdefault(other_name, request[name])
    return kept


def _fields_named_in(error: InferenceError, request: _Request) -> set[str]:
    """Return the fields of a request for which an error blames it."""
    if error.status not in (400, 422):
        return set()

    text = f"{error.details.get('message', '')} {error.details.get('param') or ''}"
    words = set(re.findall(r"\w+", text))
    named = words.intersection(request)
    blames_the_limit = request.keys() & LIMIT_FIELDS and _ABOUT_THE_LIMIT.search(text)
    # Neither name would help if the limit is too high, or is refused under a name that was not
    # sent. With no limit, the provider gives all the room that it has.
    if blames_the_limit and (_ABOUT_THE_VALUE.search(text) or named.isdisjoint(LIMIT_FIELDS)):
        named.update(LIMIT_FIELDS)
    return named
