"""Passes bytes to a child process through memory that both have mapped.

A pipe takes 64 KB at a time, and both processes must be scheduled for each piece.
"""

import ctypes
import multiprocessing

# This holds an exporter's usual batch. A container has 64 MB of shared memory by default.
CAPACITY = 4 << 20


class SharedBuffer:
    """Holds one value at a time. A child must be given it when that child starts."""

    def __init__(self) -> None:
        self._memory = multiprocessing.RawArray(ctypes.c_char, CAPACITY)
        self._size = multiprocessing.RawValue(ctypes.c_int)

    def put(self, data: bytes) -> None:
        """Store a value of at most `CAPACITY` bytes."""
        self._memory.raw = data
        self._size.value = len(data)

    def take(self) -> bytes:
        """Return the value, and leave no copy of it that an erasure would miss."""
        size = self._size.value
        data = ctypes.string_at(self._memory, size)
        ctypes.memset(self._memory, 0, size)
        self._size.value = 0
        return data
