"""The C library's functions of whole vectors: glibc's `libmvec`, on x86-64. They are within 4 ulp."""

from __future__ import annotations

import ctypes
import platform
from functools import cache
from typing import NamedTuple

from matfuse.loops.ir import BYTES, F32, Target


class VectorFunction(NamedTuple):
    symbol: str
    lanes: int


@cache
def _library() -> ctypes.CDLL | None:
    """Its symbols become the process's, where the linker finds them."""
    try:
        return ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL) if platform.machine() == "x86_64" else None
    except OSError:
        return None


@cache
def vector_function(name: str, operands: int, element: str, target: Target) -> VectorFunction | None:
    """None if the library lacks it. Before glibc 2.35 it has only `sin`, `cos` and `pow` of ours."""
    instructions, size = ("e", 64) if target.has_masks else ("d", 32) if target.lanes == 4 else ("b", 16)
    lanes = size // BYTES[element]
    symbol = f"_ZGV{instructions}N{lanes}{'v' * operands}_{name}{'f' * (element == F32)}"
    return VectorFunction(symbol, lanes) if hasattr(_library(), symbol) else None
