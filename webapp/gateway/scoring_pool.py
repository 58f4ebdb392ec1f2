"""Scores a best-of-n candidate's samples for the gateway.

That is done in other processes, since the learned term needs torch and a judge needs the database.
"""

import asyncio
import logging
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from learning.sampling.best_of_n import SampledCall, with_one_choice
from webapp.core.child_processes import django_processes

logger = logging.getLogger(__name__)

_PROCESSES = 2
_TIMEOUT_SECONDS = 60

_PendingChoice = asyncio.Future[dict[str, Any]]


def _choose_replies(candidate_id: int, samplings: list[SampledCall]) -> list[dict[str, Any]]:
    """Score the samples. This runs in a scoring process, after Django has been set up there."""
    from django.db import connection

    from webapp.evals.sample_scoring import best_replies

    try:
        return best_replies(candidate_id, samplings)
    finally:
        connection.close()


class BestOfNScorer:
    """Picks the best of a reply's choices, by the candidate's rubric.

    Calls that arrive while the processes are busy are scored together.
    """

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._free_processes = asyncio.Semaphore(_PROCESSES)
        self._next_batches: dict[int, dict[_PendingChoice, SampledCall]] = {}
        # The event loop keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    async def best(
        self, candidate_id: int, request: dict[str, Any], reply: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the reply with only its best choice.

        If scoring is down or slow, a majority vote decides, so that the caller still gets a reply.
        """
        if candidate_id not in self._next_batches:
            self._next_batches[candidate_id] = {}
            task = asyncio.create_task(self._score_next_batch(candidate_id))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        pending: _PendingChoice = asyncio.get_running_loop().create_future()
        self._next_batches[candidate_id][pending] = (request, reply)
        try:
            return await asyncio.wait_for(pending, _TIMEOUT_SECONDS)
        except TimeoutError:
            logger.warning("Scoring samples took too long, so a vote chose the reply")
            return with_one_choice(reply)

    async def _score_next_batch(self, candidate_id: int) -> None:
        async with self._free_processes:
            queued = self._next_batches.pop(candidate_id)
            # A choice is already done if its caller has hung up or has timed out.
            batch = {pending: queued[pending] for pending in queued if not pending.done()}
            replies = await self._score(candidate_id, list(batch.values()))

        for pending, reply in zip(batch, replies, strict=True):
            if not pending.done():
                pending.set_result(reply)

    async def _score(self, candidate_id: int, samplings: list[SampledCall]) -> list[dict[str, Any]]:
        if self._pool is None:
            self._pool = django_processes(_PROCESSES)
        pool = self._pool

        try:
            return await asyncio.wrap_future(pool.submit(_choose_replies, candidate_id, samplings))
        except Exception as error:  # Whatever went wrong there, these callers get replies.
            logger.warning("Scoring samples failed (%s), so a vote chose", type(error).__name__)
            # Another batch may have replaced the broken pool already.
            if isinstance(error, BrokenProcessPool) and self._pool is pool:
                self._pool = None
            return [with_one_choice(reply) for _, reply in samplings]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
