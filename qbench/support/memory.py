"""Giving memory back to the system."""

import ctypes
import platform


def trim_heap() -> None:
    """Give the heap's free pages back to the system, which glibc by itself does only at the heap's end."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
