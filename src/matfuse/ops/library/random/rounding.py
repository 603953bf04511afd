"""Correctly rounded functions, for the places where a last digit decides something discrete.

NumPy's and the C library's are within a unit of the last place, but which way they round depends on the
processor's vector code. The nearest double is the same everywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from matfuse.values import Dense

if TYPE_CHECKING:
    from decimal import Decimal

DIGITS = 60
WIDE_ERROR = 4 * np.finfo(np.longdouble).eps


def nearest_log(x: Any) -> Dense:
    return _nearest(np.log, lambda exact: exact.ln(), x)


def nearest_exp(x: Any) -> Dense:
    return _nearest(np.exp, lambda exact: exact.exp(), x)


def nearest_cos(x: Any) -> Dense:
    """For angles within a turn of zero."""
    return _nearest(np.cos, _cosine, x)


def _nearest(quick: np.ufunc, exact: Callable[[Decimal], Decimal], x: Any) -> Dense:
    """Ziv's method: long doubles settle all but the one result in a hundred that lies near a tie."""
    x = np.asarray(x, np.float64)
    with np.errstate(all="ignore"):
        wide = quick(x.astype(np.longdouble))
    nearest, other = (np.array(wide * (1 + error), np.float64) for error in (WIDE_ERROR, -WIDE_ERROR))
    for at in np.flatnonzero(nearest != other):
        from decimal import Context, Decimal, localcontext

        with localcontext(Context(DIGITS)):
            nearest.flat[at] = float(exact(Decimal(x.flat[at])))
    return nearest


def _cosine(x: Decimal) -> Decimal:
    total = term = type(x)(1)
    for power in range(2, DIGITS + 20, 2):
        term *= -x * x / (power * (power - 1))
        total += term
    return total
