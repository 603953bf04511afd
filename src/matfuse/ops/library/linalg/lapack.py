"""Calling BLAS and LAPACK on arrays in place, in the library that NumPy has loaded.

SciPy takes 0.15 s to import, and its wheels bring a second OpenBLAS. Each library's idle threads spin, so
a product in one followed by a solve in the other takes twice the time. SciPy's routines serve only where
NumPy's cannot be found. Matrices are in Fortran's order, in which a C-ordered array is its own transpose.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from matfuse.support import settings
from matfuse.values.sparse import Cells

# How the OpenBLAS in NumPy's wheels names a routine. Its integers have 64 bits.
BUNDLED_NAME = "scipy_{}_64_"
TILE = 256  # the side of a square of cells that is transposed in cache
RECURSIVE_SIDES, FEW_THREADS = range(400, 1600), 4


@cache
def _bundled() -> ctypes.CDLL | None:
    library = ctypes.CDLL(np.linalg._umath_linalg.__file__)
    return library if hasattr(library, BUNDLED_NAME.format("dpotrf")) else None


def integer_type() -> Any:
    return ctypes.c_int64 if _bundled() else ctypes.c_int32


@cache
def _routine(name: str) -> Callable[..., object]:
    if library := _bundled():
        return getattr(library, BUNDLED_NAME.format(name))  # type: ignore[no-any-return]
    return ctypes.CFUNCTYPE(None)(scipy_address(name))


def scipy_address(name: str) -> int:
    """Of a routine of BLAS or LAPACK, as SciPy exports them to compiled code."""
    from scipy.linalg import cython_blas, cython_lapack

    capsule = ctypes.py_object(cython_blas.__pyx_capi__.get(name) or cython_lapack.__pyx_capi__[name])
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    return int(signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule)))


def blas(name: str, *arguments: str | int | float | Cells) -> None:
    """Call a routine, without the GIL. A matrix stands for two arguments: its cells and its column stride."""
    integer, real = integer_type(), ctypes.c_float if name[0] == "s" else ctypes.c_double
    passed: list[object] = []
    lengths = []  # Fortran takes those of strings last
    for argument in arguments:
        if isinstance(argument, str):
            passed.append(argument.encode())
            lengths.append(ctypes.c_size_t(1))
        elif isinstance(argument, np.ndarray):
            passed.append(ctypes.c_void_p(argument.ctypes.data))
            if argument.ndim == 2:
                passed.append(ctypes.byref(integer(_column_stride(argument))))
        else:
            passed.append(ctypes.byref(real(argument) if isinstance(argument, float) else integer(argument)))
    _routine(name)(*passed, *lengths)


def lapack(name: str, *arguments: str | int | float | Cells) -> bool:
    """Likewise a routine whose last argument is its status. Whether it succeeded."""
    status = integers(1)
    blas(name, *arguments, status)
    return not status[0]


def lu_routine(side: int) -> str:
    """LAPACK's recursive LU, which SciPy does not export, takes 10 to 25% less at middling sizes.

    That was measured on two threads. It exchanges rows on one, so with many the usual routine stays.
    """
    is_recursive = _bundled() and side in RECURSIVE_SIDES and 1 < settings.current().threads <= FEW_THREADS
    return "dgetrf2" if is_recursive else "dgetrf"


def integers(count: int) -> Cells:
    return np.zeros(count, integer_type())


def is_by_columns(A: Cells) -> bool:
    """Whether a routine can take the matrix as it is."""
    (rows, cols), (down, across) = A.shape, A.strides
    return A.flags.aligned and (rows < 2 or down == A.itemsize) and (cols < 2 or across >= rows * A.itemsize)


def _column_stride(A: Cells) -> int:
    assert is_by_columns(A)
    return max(A.strides[1] // A.itemsize if A.shape[1] > 1 else len(A), 1)


def either_way(A: Cells) -> tuple[Cells, bool]:
    """The matrix or its transpose, whichever a routine can take, and whether it is the transpose."""
    if is_by_columns(A):
        return A, False
    return (A.T, True) if is_by_columns(A.T) else (copy_by_columns(A), False)


def copy_by_columns(A: Cells) -> Cells:
    if is_by_columns(A) or A.size <= TILE * TILE:
        return np.array(A, order="F")
    copy = np.empty(A.shape, A.dtype, order="F")
    height = TILE * max(TILE // A.shape[1], 1)
    width = TILE * max(TILE // A.shape[0], 1)
    for top in range(0, A.shape[0], height):
        for left in range(0, A.shape[1], width):
            copy[top : top + height, left : left + width] = A[top : top + height, left : left + width]
    return copy


def by_rows(A: Cells) -> Cells:
    """In C order, as every result must be."""
    return A if A.flags.c_contiguous else copy_by_columns(A.T).T


def mirrored(A: Cells) -> Cells:
    """A square matrix, after its lower triangle has been copied over its upper one."""
    for start in range(0, len(A), TILE):
        stop = start + TILE
        corner = A[start:stop, start:stop]
        np.copyto(corner, corner.T, where=~np.tri(len(corner), dtype=bool))
        for left in range(0, start, TILE):
            A[left : left + TILE, start:stop] = A[start:stop, left : left + TILE].T
    return A
