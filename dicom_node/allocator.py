"""glibc's allocator, set for a process that handles one large picture after another."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # malloc.h
KEPT_BYTES = 2**28


def keep_freed_memory() -> None:
    """Otherwise each photograph's buffers go back to the kernel, and are faulted in again.

    Call it before any thread starts.
    """
    for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, KEPT_BYTES), (M_ARENA_MAX, 1)):
        ctypes.CDLL(None).mallopt(option, value)
