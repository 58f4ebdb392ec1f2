"""Scores a best-of-n candidate's samples for the gateway.

That is done in other processes, since the learned term needs torch and a judge needs the database.
"""

import asyncio
import logging
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from learning.sampling.best_of_n import Sampling, with_one_choice
from webapp.core.bootstrap import set_up_django

logger = logging.getLogger(__name__)
_PROCESSES = 2
_PATIENCE_SECONDS = 60


def _start() -> None:
    def exit_with_the_gateway() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=exit_with_the_gateway, daemon=True).start()
    set_up_django()


def _choose(candidate: int, samplings: list[Sampling]) -> list[dict[str, Any]]:
    from django.db import connection

    from webapp.evals.best_of_n import best_replies

    try:
        return best_replies(candidate, samplings)
    finally:
        connection.close()


class BestOfNScorer:
    """Calls that arrive while the processes are busy are scored together."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._free = asyncio.Semaphore(_PROCESSES)
        self._waiting: dict[int, dict[asyncio.Future[dict[str, Any]], Sampling]] = {}
        self._working: set[asyncio.Task[None]] = set()

    async def best(
        self, candidate: int, asked: dict[str, Any], reply: dict[str, Any]
    ) -> dict[str, Any]:
        """A vote decides where scoring is down or slow, so that the caller still gets a reply."""
        chosen: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
        if candidate not in self._waiting:
            self._working.add(task := asyncio.create_task(self._work(candidate)))
            task.add_done_callback(self._working.discard)
        self._waiting.setdefault(candidate, {})[chosen] = (asked, reply)
        try:
            return await asyncio.wait_for(chosen, _PATIENCE_SECONDS)
        except TimeoutError:
            logger.warning("Scoring samples took too long, so a vote chose the reply")
            return with_one_choice(reply)

    async def _work(self, candidate: int) -> None:
        async with self._free:
            batch = {it: own for it, own in self._waiting.pop(candidate).items() if not it.done()}
            self._pool = pool = self._pool or ProcessPoolExecutor(
                _PROCESSES, multiprocessing.get_context("spawn"), _start
            )
            try:
                replies = await asyncio.wrap_future(
                    pool.submit(_choose, candidate, [*batch.values()])
                )
            except Exception as error:  # Whatever went wrong there, these callers have replies.
                logger.warning("Scoring samples failed (%s), so a vote chose", type(error).__name__)
                replies = [with_one_choice(reply) for _, reply in batch.values()]
                if isinstance(error, BrokenProcessPool) and self._pool is pool:
                    self._pool = None
        for chosen, reply in zip(batch, replies, strict=True):
            if not chosen.done():
                chosen.set_result(reply)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
