"""Where and in which precision models run."""

import ctypes
import os
import platform

import numpy as np
import torch
from numpy.typing import ArrayLike

from learning.errors import UserError

# The numbers of two parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MMAP_THRESHOLD_BYTES = 32 << 20
# A step frees all that it kept for the gradient, which is up to 2 GB by default.
_TRIM_THRESHOLD_BYTES = 2047 << 20


def best_device() -> torch.device:
    """Return the current GPU if there is one, and otherwise the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def best_dtype() -> torch.dtype:
    """Return the dtype that TRACEWHEEL_PRECISION names, or else the fastest one."""
    precision = os.environ.get("TRACEWHEEL_PRECISION", "auto")
    if precision == "float32":
        return torch.float32
    if precision == "bfloat16":
        return torch.bfloat16
    if precision != "auto":
        raise UserError("TRACEWHEEL_PRECISION must be auto, float32 or bfloat16.")
    # Emulated bfloat16 is slower than float32.
    return torch.bfloat16 if _has_native_bfloat16() else torch.float32


def _has_native_bfloat16() -> bool:
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def to_device(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """Copy values to a device, without waiting for the work that is queued on it."""
    return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=True)


def free_gpu_bytes() -> float:
    """Count what this process could still allocate, torch's cached blocks included."""
    free, total = torch.cuda.mem_get_info()
    allowed = total * torch.cuda.get_per_process_memory_fraction()
    available = min(free + torch.cuda.memory_reserved(), allowed)
    return float(available - torch.cuda.memory_allocated())


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that memory ran out, on a CPU or on a GPU."""
    # On a CPU, torch raises a plain RuntimeError.
    if "can't allocate memory" in str(error):
        return True
    return isinstance(error, MemoryError | torch.OutOfMemoryError)


def return_freed_memory() -> None:
    """Hand the memory that the allocators have cached back to the system."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Stop glibc from returning each activation to the kernel, only to fault it in again."""
    # On a GPU, passes of ever new sizes would otherwise split the cached blocks.
    if "PYTORCH_CUDA_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_ALLOC_CONF", "expandable_segments:True")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
