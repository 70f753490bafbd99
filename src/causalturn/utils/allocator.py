"""Tuning of glibc's allocator. With another C library, these functions do nothing."""

import ctypes
import platform

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GIBIBYTE = 1 << 30
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_resident_bytes_after_trim = 0


def retain_freed_memory() -> None:
    """Keep freed memory in the process. By default, glibc unmaps each large tensor, and its successor page-faults."""
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _GIBIBYTE)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, _GIBIBYTE)


def trim_heap(max_growth_bytes: int = 3 * _GIBIBYTE // 2) -> None:
    """Release the heap's free pages if the resident size has grown by `max_growth_bytes` since the last release.

    Call this between batches. oneDNN caches a small primitive for each new tensor shape, in the space between freed
    tensors. The heap therefore fragments and grows with every batch, and glibc by itself releases only its top.
    """
    global _resident_bytes_after_trim
    if _LIBC and _get_resident_bytes() > _resident_bytes_after_trim + max_growth_bytes:
        _LIBC.malloc_trim(0)
        _resident_bytes_after_trim = _get_resident_bytes()


def _get_resident_bytes() -> int:
    return psutil.Process().memory_info().rss
