"""Memory allocator settings for the command line and the worker process. Never applied to Slicer's."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def tune_allocator() -> None:
    """Make glibc reuse freed pages: page faults for an activation cost as much as computing it."""
    gc.set_threshold(200_000)  # With the default threshold, gc takes a sixth of torch's import time.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # Idle OpenMP threads would slow the JIT kernels.
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """Return free heap pages to the operating system. An idle worker calls this."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
