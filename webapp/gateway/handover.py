"""Passes a stopping process's unstored calls to another, in case its disk ends with it.

They go through Redis, and stay there only until some web process has them on its own disk.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path

import redis

from webapp.core import peers, spool

logger = logging.getLogger(__name__)

# Redis is also the broker, and must not run out of memory.
_MAX_BYTES = 128 << 20
_OFFER_SECONDS = 5
_ADOPT_SECONDS = 1


def offer(files: list[Path]) -> int:
    """Copy spool files to Redis in order, and return how many of them it took.

    The files stay, since a call that is stored twice does no harm.
    """
    deadline = time.monotonic() + _OFFER_SECONDS
    taken = 0
    size = 0
    with suppress(redis.RedisError, OSError):
        for file in files:
            # A worker may have stored it meanwhile.
            with suppress(FileNotFoundError):
                content = file.read_bytes()
                size += len(content)
                if size > _MAX_BYTES or time.monotonic() > deadline:
                    break
                peers.client().hset(peers.key("handover"), file.name, content)
            taken += 1

    if taken:
        logger.warning("Calls left to another web process: %d", spool.count_calls(files[:taken]))
    return taken


def adopt() -> None:
    """Move files from Redis to this process's spool, the oldest first."""
    deadline = time.monotonic() + _ADOPT_SECONDS
    client = peers.client()
    offered = peers.key("handover")
    for name in sorted(client.hkeys(offered)):
        content = client.hget(offered, name)
        # Another process may have been quicker.
        if isinstance(name, bytes) and isinstance(content, bytes):
            spool.add_file(name.decode(), content)
            client.hdel(offered, name)
        if time.monotonic() > deadline:
            return
