"""Which dtypes there are, and which NumPy gives to a result."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from matfuse.frontends.numpy.errors import UnsupportedError
from matfuse.ir.facts import BOOL, FLOAT64, INT64, Dtype
from matfuse.support.errors import KindError

UINT64, FLOAT16, FLOAT32, COMPLEX128 = map(np.dtype, ("uint64", "float16", "float32", "complex128"))
INT64_RANGE = range(-(2**63), 2**63)
WIDEST = {"b": BOOL, "i": INT64, "u": INT64, "f": FLOAT64, "c": COMPLEX128}


def widest(given: Any) -> Dtype:
    """Of bool, int64, float64 and complex128, the one that stands for a dtype."""
    dtype = WIDEST.get(np.dtype(given).kind)
    if dtype is None:
        raise UnsupportedError(f"arrays hold numbers or booleans, not {np.dtype(given)}")
    return dtype


def native(given: Any) -> Dtype:
    """The one instance that stands for a dtype, whatever its byte order or its name in C."""
    dtype = np.dtype(given)
    if dtype.itemsize > widest(dtype).itemsize:
        raise UnsupportedError(f"{dtype} is not supported", hint=f"convert it to {widest(dtype)}")
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def holds_all(dtype: Dtype, other: Dtype) -> bool:
    """Whether every value of `other` is one of `dtype` too. NumPy's "safe" lets an int64 be rounded."""
    return np.can_cast(other, dtype) and not (other in (INT64, UINT64) and dtype.kind in "fc")


def for_arithmetic(dtype: Dtype) -> Dtype:
    """Like NumPy, we compute half precision in single, and round each result."""
    return FLOAT32 if dtype == FLOAT16 else dtype


@lru_cache(maxsize=4096)
def loop_of(ufunc: np.ufunc, operands: tuple[str | type, ...], widens: bool) -> tuple[Dtype, ...]:
    """The dtypes in which a ufunc takes its operands and gives its results.

    An operand is a dtype's character, or `int`, `float` or `complex` for one of Python's weak numbers.
    """
    given = [np.dtype(operand) if isinstance(operand, str) else operand for operand in operands]
    results = (None,) * ufunc.nout
    try:
        loop = ufunc.resolve_dtypes((*given, *results))
        if widens:  # sqrt takes a bool as a float16
            return tuple(map(widest, ufunc.resolve_dtypes((*map(widest, loop[: ufunc.nin]), *results))))
    except TypeError:
        raise _refusal(ufunc.__name__, [np.dtype(operand) for operand in given]) from None
    return tuple(map(native, loop))


def result_dtypes(
    function: Callable[..., Any], operands: tuple[tuple[Dtype, int], ...], **options: Any
) -> list[Dtype]:
    """Those that a function gives for operands of these dtypes and ranks, by calling it on single cells."""
    with np.errstate(all="ignore"):
        try:
            results = function(*[np.ones((1,) * rank, dtype) for dtype, rank in operands], **options)
        except TypeError:
            raise _refusal(function.__name__, [dtype for dtype, _ in operands]) from None
    return [native(np.result_type(part)) for part in (results if isinstance(results, tuple) else [results])]


@lru_cache(maxsize=1024)
def reduced_dtype(function: Callable[..., Any], dtype: Dtype) -> Dtype:
    """That of `np.sum`, `np.mean` or the like."""
    return result_dtypes(function, ((dtype, 1),))[0]


def _refusal(name: str, dtypes: list[Dtype]) -> KindError:
    hint = None
    if all(dtype == BOOL for dtype in dtypes):
        hint = "use `^` or `~`, or astype(float)"
    elif name.startswith("bitwise"):
        hint = "`&` and `|` bind more tightly than comparisons: write (a > 0) & (b > 0)"
    return KindError(f"`{name}` is not defined for {' and '.join(map(str, dtypes))}", hint=hint)
