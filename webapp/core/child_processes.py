"""Pools of processes that work for a web process, and end with it."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor

from webapp.core.bootstrap import set_up_django, tune_garbage_collector


def django_processes(count: int) -> ProcessPoolExecutor:
    """Return a pool whose processes start when they are first needed, with Django set up."""
    return ProcessPoolExecutor(
        max_workers=count,
        mp_context=multiprocessing.get_context("spawn"),
        initializer=_start,
    )


def _start() -> None:
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    set_up_django()
    tune_garbage_collector()


def _exit_with_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
