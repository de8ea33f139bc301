"""Where sessions put their tensors. An arena spares each run its page faults, but never shrinks."""

import enum
import threading
import weakref

import onnxruntime as ort

_lock = threading.RLock()  # the garbage collector may release a user while its thread holds this
_users = 0


class Allocator(enum.Enum):
    OWN_ARENA = enum.auto()
    SHARED_ARENA = enum.auto()  # for the pieces of a model, of which few run at once
    HEAP = enum.auto()  # for a few results that are kept, which would pin a whole arena


def share_arena(options: ort.SessionOptions, user: object) -> None:
    """ONNX Runtime offers one shared arena at a time. It is replaced, and so freed, when its last user goes."""
    _count_user(+1)
    weakref.finalize(user, _count_user, -1).atexit = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    options.enable_mem_pattern = False  # which would be faulted in anew on the second run


def _count_user(change: int) -> None:
    global _users
    with _lock:
        _users += change
        if _users == max(change, 0):  # the first user, or none
            place = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
            ort.create_and_register_allocator(place, None)
