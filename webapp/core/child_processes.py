"""Pools of processes that work for a web process, and end with it."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor

from webapp.core.bootstrap import set_up_django, tune_garbage_collector
from webapp.core.shared_buffer import SharedBuffer

_parents_buffer: SharedBuffer | None = None


def django_processes(count: int, buffer: SharedBuffer | None = None) -> ProcessPoolExecutor:
    """Return a pool whose processes start when they are first needed, with Django set up.

    They read `buffer` with `take_shared_bytes`.
    """
    return ProcessPoolExecutor(
        max_workers=count,
        mp_context=multiprocessing.get_context("spawn"),
        initializer=_start,
        initargs=(buffer,),
    )


def take_shared_bytes() -> bytes:
    """In a pool's process, return what the parent has put into the pool's buffer."""
    assert _parents_buffer is not None
    return _parents_buffer.take()


def _start(buffer: SharedBuffer | None) -> None:
    global _parents_buffer
    _parents_buffer = buffer
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    set_up_django()
    tune_garbage_collector()


def _exit_with_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
