"""The mathematics that cell formulas use, on NumPy's arrays."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np

from matfuse.ir.facts import FLOAT64, Dtype


class ArrayMath:
    """What a formula may ask of its first argument, `m`. Kernels offer the same names.

    Cells support `+ - * /` and comparisons; comparisons give masks, which support `& | ^ ~`, as ints do.
    """

    abs, sqrt, exp, log, tanh = np.abs, np.sqrt, np.exp, np.log, np.tanh
    floor, ceil, trunc, rint = np.floor, np.ceil, np.trunc, np.rint
    minimum, maximum, copysign = np.minimum, np.maximum, np.copysign  # NaN wins in the first two
    exact_quotient = np.floor_divide  # of ints, with no remainder; 0 for a divisor of 0
    shift_right = np.right_shift  # of ints, keeping the sign
    where = staticmethod(np.where)

    def __init__(self, dtype: Dtype) -> None:
        self.dtype, self.is_whole = dtype, dtype.kind in "biu"

    def convert(self, cells: Any) -> Any:
        """Cells of any dtype, in the formula's own."""
        if cells.dtype.kind == "c" and self.dtype.kind != "c":
            cells = cells.real
        return cells.astype(self.dtype, copy=False)

    def number(self, mask: Any) -> Any:
        return np.asarray(mask, self.dtype)

    @staticmethod
    def word(cells: Any) -> Any:
        """Truncated to the nearest 32-bit int. NaN gives 0."""
        return np.clip(np.where(cells == cells, cells, 0), -(2**31), 2**31 - 1).astype(np.int32)

    @staticmethod
    def quotient(a: Any, b: Any) -> Any:
        """Rounded toward zero."""
        return np.trunc(a / b) + 0.0

    def product(self, a: Any, b: Any) -> Any:
        """`a * b`, but for floats never a negative zero, which sparse storage could not hold."""
        result = a * b
        if self.dtype.kind == "f":
            result += 0.0
        return result

    def negative(self, a: Any) -> Any:
        """Likewise. The zeros of a complex number keep their signs, which choose a branch of `sqrt`."""
        return 0.0 - a if self.dtype.kind == "f" else -a

    @staticmethod
    def libm(name: str, *cells: Any) -> Any:
        """A function of C's mathematics library, by its name there."""
        return getattr(np, name)(*cells)


def _from_libm(name: str, *numbers: Any) -> Any:
    try:
        return np.float64(getattr(math, name)(*numbers))
    except (ValueError, OverflowError):  # NumPy gives the NaN or the infinity
        return ArrayMath.libm(name, *numbers)


class DoubleMath(ArrayMath):
    """Scalars become sizes and loop counts, so they go through the C library, as in compiled loops.

    NumPy's vector code would give them other last digits on other processors.
    """

    libm = staticmethod(_from_libm)
    exp, log, tanh = (staticmethod(partial(_from_libm, name)) for name in ("exp", "log", "tanh"))  # type: ignore[assignment]


array_math = cache(ArrayMath)
DOUBLE_MATH = DoubleMath(FLOAT64)


def typed(number: Any, dtype: Dtype) -> Any:
    """A Python number as a NumPy scalar. One that an int cannot hold wraps around."""
    if dtype.kind in "iu":
        return np.uint64(int(number) % 2**64).astype(dtype)
    return dtype.type(number)


def as_scalar(cell: Any) -> Any:
    """A NumPy scalar, or an array of one cell, as the runtime holds scalars."""
    return cell.item() if cell.dtype == FLOAT64 else cell.flat[0]
