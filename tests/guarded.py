"""Guard pages around the arrays that kernels see, so that a stray access ends the test run."""

import contextlib
import ctypes
import mmap
from functools import partial
from unittest import mock

import numpy as np

from matfuse.backends.cpu.fused import launch, memory

NO_ACCESS = 0


def fenced(array, at_end=True):
    """A copy with the same strides, whose last byte, or first, touches a page that allows no access."""
    low, high = np.lib.array_utils.byte_bounds(array)
    pages = -(-(high - low) // mmap.PAGESIZE)
    region = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        address = ctypes.c_void_p(region.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, NO_ACCESS) == 0
    start = (pages + 1) * mmap.PAGESIZE - (high - low) if at_end else mmap.PAGESIZE
    copy = np.ndarray(array.shape, array.dtype, region, start + array.ctypes.data - low, array.strides)
    copy[...] = array
    return copy


def between_fences(compiled):
    """The same kernel, run twice on fenced copies: against the start of every array, then its end."""

    def run(given, *numbers):
        arrays = {id(each): each for each in given if isinstance(each, np.ndarray)}
        for at_end in (False, True):
            copies = {key: fenced(array, at_end) for key, array in arrays.items()}
            status = compiled(tuple(copies.get(id(each), each) for each in given), *numbers)
        for key, array in arrays.items():
            if array.tobytes() != copies[key].tobytes():
                array[...] = copies[key]
        return status

    return run


@contextlib.contextmanager
def guard_pages():
    """As `between_fences`, for whole launches of fused kernels, whose threads share arrays."""
    run = launch.Launcher._run

    def run_fenced(self, arguments, *rest):
        between_fences(partial(run, self))(arguments, *rest)

    with (
        mock.patch.object(launch.Launcher, "_run", run_fenced),
        mock.patch.object(memory, "scratch", lambda cells: np.full(cells, np.nan)),
    ):
        yield
