"""Refusing, before it is allocated, what cannot fit."""

import ctypes
import math
import os
from contextlib import suppress
from typing import Any

import numpy as np

from matfuse.support.errors import LimitError
from matfuse.support.settings import machine_memory

LEAST_WORTH_ASKING = 32 << 20  # bytes, beside which it costs nothing to ask the system what is in use
LONGEST_DENSE_SIDE = 2**60 - 1  # NumPy counts the bytes of a side even when the other is empty
BEYOND_ADDRESSES = ("array is too big", "Maximum allowed ")  # how NumPy's `ValueError`s for that start


def format_bytes(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB", "TB", "PB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} EB"


def require_memory(count: float, what: str, existing: float = 0) -> None:
    """`existing` of those bytes are held already. Linux would grant the rest, and then kill the process."""
    if count > machine_memory():
        raise _shortage(f"{what} needs {format_bytes(count)} of memory")
    if count > LEAST_WORTH_ASKING and not _has_room_for(count - existing):
        in_use = format_bytes(held())
        raise _shortage(f"{what} needs {format_bytes(count)} of memory beside the {in_use} in use")


def require_dense(*shape: int, dtype: np.dtype[Any] | None = None, existing: float = 0) -> None:
    count = 8 if dtype is None else dtype.itemsize
    for size in shape:
        count *= size
    if count > LEAST_WORTH_ASKING or count > machine_memory():
        what = "matrix" if len(shape) == 2 else "array"
        require_memory(count, f"a dense {' x '.join(map(str, shape))} {what}", existing)
    if not count and max(shape) > LONGEST_DENSE_SIDE:
        raise LimitError(
            f"a dense matrix has fewer than 2^60 rows and columns, not {' x '.join(map(str, shape))}"
        )


def require_sparse(rows: int, nonzeros: float = 0) -> None:
    """Even an empty row takes an offset."""
    if _is_large(count := (4 if rows < 2**31 else 8) * rows + 12 * nonzeros):
        require_memory(count, f"a sparse matrix with {rows} rows and {nonzeros:.0f} non-zeros")


def refused_allocation(problem: BaseException) -> LimitError | None:
    """The error to report, if the problem is that an operator could not get its working memory."""
    if isinstance(problem, ValueError) and str(problem).startswith(BEYOND_ADDRESSES):
        return _shortage(f"this needs more than {format_bytes(2**63)} of memory")
    if not isinstance(problem, MemoryError):
        return None
    if dtype := getattr(problem, "dtype", None):  # NumPy says what it asked for
        count = dtype.itemsize * math.prod(getattr(problem, "shape", ()))
        return _shortage(f"out of memory: this needs {format_bytes(count)} more")
    return _shortage("out of memory: this needs more than is free")


def _is_large(count: float) -> bool:
    return count > LEAST_WORTH_ASKING or count > machine_memory()


def _has_room_for(more: float) -> bool:
    if held() + more <= machine_memory():
        return True
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # freed memory counts until it is given back
    return held() + more <= machine_memory() + _free_swap()


def held() -> int:
    """The bytes that this process has in memory, files aside. Only Linux says."""
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, of_files, *_ = map(int, file.read().split())
        return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _free_swap() -> int:
    with suppress(OSError, IndexError), open("/proc/meminfo", "rb") as file:
        return 1024 * int(file.read().partition(b"SwapFree:")[2].split()[0])
    return 0


def _shortage(need: str) -> LimitError:
    return LimitError(f"{need}, and this machine has {format_bytes(machine_memory())}")
