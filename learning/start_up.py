"""Shortens the start and the exit of a process."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived_objects() -> Iterator[None]:
    """Keep the garbage collector away from all that exists when this block ends.

    Importing torch makes a million objects that live as long as the process, and searching them for
    garbage takes seconds. Cycles that are made in the block are not freed, so it must not hold work
    on tensors.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _let_triton_be_collected() -> None:
    """Prevent the pages of warnings that Triton prints if its objects are never freed."""
    if "triton" in sys.modules:
        gc.unfreeze()
