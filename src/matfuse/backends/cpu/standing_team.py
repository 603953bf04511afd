"""The threads that Python functions under `fuse` share, as the standing team of `loops/team.py`."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
from functools import cache
from typing import Any

import numpy as np

from matfuse.backends.cpu import jit
from matfuse.loops import team
from matfuse.loops.builder import Kernel
from matfuse.loops.values import LINE

LOOKS_BEFORE_SLEEPING = 1 << 17  # about a third of a millisecond


@cache
def _kernel() -> Any:
    """Both sides in one, since each compilation has a fixed cost. A helper passes no parts."""
    k = Kernel(jit.target_named("host"))
    team.standing(k)
    return jit.compile_kernel(k, is_hot=False)


@cache
def standing_team(threads: int) -> Any:
    """Its words, or None where there can be no helpers. Those are unknown to `threading`, as BLAS's are."""
    if threads == 1 or os.name != "posix":
        return None
    memory = np.zeros(team.WORDS + LINE, np.int64)
    words = memory[-memory.ctypes.data // 8 % LINE :]
    if ctypes.CDLL(None).sem_init(ctypes.c_void_p(words[team.SEMAPHORE :].ctypes.data), 0, 0):
        return None
    words[team.SHARE] = _kernel().address
    with contextlib.suppress(RuntimeError):  # with no helper, the caller takes every part
        for _ in range(threads - 1):
            _thread.start_new_thread(_kernel(), ((words, words), LOOKS_BEFORE_SLEEPING, 0, 0, 0))
    return words


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=standing_team.cache_clear)  # threads do not survive a fork
