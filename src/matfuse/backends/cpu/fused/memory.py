"""Arrays that start on a cache line. NumPy's need not, and then each gathered row touches a line more."""

from __future__ import annotations

import math
import threading

import numpy as np

from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.loops.values import LINE
from matfuse.values import Dense

LARGEST_KEPT_SCRATCH = 1 << 20  # cells

_thread = threading.local()


def aligned_empty(*shape: int, dtype: Dtype = FLOAT64) -> Dense:
    memory = np.empty(math.prod(shape) * dtype.itemsize + 8 * LINE, np.uint8)
    start = -memory.ctypes.data % (8 * LINE)
    return memory[start : start - 8 * LINE].view(dtype).reshape(shape)


def aligned_copy(array: Dense) -> Dense:
    copy = aligned_empty(*array.shape, dtype=array.dtype)
    copy[...] = array
    return copy


def scratch(cells: int) -> Dense:
    """A thread keeps its scratch memory, since fresh pages cost more than a small kernel."""
    kept: Dense | None = getattr(_thread, "scratch", None)
    if kept is None or len(kept) < cells:
        kept = aligned_empty(cells)
        if cells <= LARGEST_KEPT_SCRATCH:
            _thread.scratch = kept
    return kept
