"""Where sessions put their tensors. An arena spares each run its page faults, but never shrinks."""

import enum
import os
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
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _replace_arena()
    weakref.finalize(user, _release).atexit = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    options.enable_mem_pattern = False  # which would be faulted in anew on the second run


def _release() -> None:
    global _users
    with _lock:
        _users -= 1
        if not _users:
            _replace_arena()


def _replace_arena() -> None:
    place = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(place, None)


def _after_fork() -> None:
    """Our lock, or the arena's own, may be held by a thread that the child does not have."""
    global _lock
    _lock = threading.RLock()
    if _users:
        _replace_arena()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
