"""Where sessions put their tensors. An arena spares each run its page faults, but never shrinks.

ONNX Runtime's shared arena is not used. A process has one, which may be the user's, and which cannot be put back.
"""

import ctypes
import enum
import platform


class Allocator(enum.Enum):
    OWN_ARENA = enum.auto()
    HEAP = enum.auto()  # for the many pieces of a model, and for a few results that would pin a whole arena


def trim_heap() -> None:
    """Give the heap's free pages back to the system, which glibc by itself does only at the heap's end."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
