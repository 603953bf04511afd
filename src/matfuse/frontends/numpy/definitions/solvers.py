"""`scipy.linalg`'s solves. SciPy computes them, so we say only what shapes they give.

SciPy's functions do not dispatch on their operands. `api/redirection.py` brings their calls here.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from matfuse.frontends.numpy.definitions import linalg
from matfuse.frontends.numpy.dispatch import left_to_numpy
from matfuse.frontends.numpy.dtypes import result_dtypes
from matfuse.frontends.numpy.errors import unsupported
from matfuse.frontends.numpy.maps import widened
from matfuse.frontends.numpy.tensor import Tensor, as_tensor


def _square(name: str, matrix: Any) -> Tensor:
    linalg.require_square(name, a := as_tensor(matrix))
    if a.ndim > 2:
        raise unsupported(f"scipy.linalg.{name} of a stack of matrices")
    return a


def _system(name: str, a: Any, b: Any) -> list[Tensor]:
    linalg.require_right_hand_side(a := _square(name, a), b := as_tensor(b))
    if b.ndim > 2:
        raise unsupported(f"scipy.linalg.{name} for a stack of right-hand sides")
    return [a, b]


def solve(a: Any, b: Any, **options: Any) -> Any:
    a, b = _system("solve", a, b)
    return left_to_numpy(scipy.linalg.solve, [a, b], b.shape, **options)


def solve_triangular(a: Any, b: Any, **options: Any) -> Any:
    a, b = _system("solve_triangular", a, b)
    return left_to_numpy(scipy.linalg.solve_triangular, [a, b], b.shape, **options)


def inv(a: Any, **options: Any) -> Any:
    return left_to_numpy(scipy.linalg.inv, [a := _square("inv", a)], a.shape, **options)


def det(a: Any, **options: Any) -> Any:
    return left_to_numpy(scipy.linalg.det, [_square("det", a)], (), **options)


def cholesky(a: Any, **options: Any) -> Any:
    return left_to_numpy(scipy.linalg.cholesky, [a := _square("cholesky", a)], a.shape, **options)


def cho_factor(a: Any, lower: bool = False, **options: Any) -> tuple[Tensor, bool]:
    """SciPy promises nothing of the other triangle, which is zero here."""
    return cholesky(a, lower=lower, **options), lower


def solve_by_cholesky(c: Any, b: Any, lower: bool, **options: Any) -> Any:
    return scipy.linalg.cho_solve((c, lower), b, **options)


def cho_solve(c_and_lower: tuple[Any, bool], b: Any, **options: Any) -> Any:
    c, b = _system("cho_solve", c_and_lower[0], b)
    return left_to_numpy(solve_by_cholesky, [c, b], b.shape, lower=bool(c_and_lower[1]), **options)


def lu_factor(a: Any, **options: Any) -> Any:
    a = _square("lu_factor", a)
    return left_to_numpy(scipy.linalg.lu_factor, [a], a.shape, a.shape[:1], **options)


def solve_by_lu(lu: Any, b: Any, pivots: Any, **options: Any) -> Any:
    return scipy.linalg.lu_solve((lu, pivots.astype(np.int32)), b, **options)


def lu_solve(lu_and_piv: tuple[Any, Any], b: Any, **options: Any) -> Any:
    (lu, b), pivots = _system("lu_solve", lu_and_piv[0], b), as_tensor(lu_and_piv[1])
    # The dtype is asked of `solve`, since LAPACK would follow made-up pivots out of the matrix.
    (dtype,) = result_dtypes(scipy.linalg.solve, ((lu.dtype, 2), (b.dtype, b.ndim)))
    return widened(left_to_numpy(solve_by_lu, [lu, b, pivots], b.shape, dtype=dtype, **options))


def lstsq(a: Any, b: Any, cond: float | None = None, **immaterial: Any) -> tuple[Tensor, ...]:
    a, b = as_tensor(a), as_tensor(b)
    smallest = np.finfo(np.result_type(a.dtype, b.dtype, np.float32)).eps
    x, residues, rank, singular_values = linalg.lstsq(a, b, float(smallest) if cond is None else cond)
    return x, residues[0] if b.ndim == 1 and residues.size else residues, rank, singular_values


DEFINITIONS = {
    getattr(scipy.linalg, each.__name__): each
    for each in (
        solve,
        solve_triangular,
        inv,
        det,
        cholesky,
        cho_factor,
        cho_solve,
        lu_factor,
        lu_solve,
        lstsq,
    )
}
