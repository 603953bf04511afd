"""Finding the cheapest factorisation of a dense matrix, by tests that stop at the first sign of failure."""

from __future__ import annotations

import numpy as np

from matfuse.ops.library.linalg.methods import (
    Banded,
    Cholesky,
    Diagonal,
    GivenTriangular,
    Lu,
    Method,
    Multiple,
    Tridiagonal,
)
from matfuse.ops.library.linalg.solvers import EPSILON
from matfuse.values import Dense
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells
from matfuse.values.structure import bands, is_zero_above

# The asymmetry that rounding explains: as a share of sqrt(A[i, i] * A[j, j]), and of the cells on average.
MOST_ASYMMETRY, MEAN_ASYMMETRY = 8 * EPSILON, 16 * EPSILON
SMALLEST_FOR_CHOLESKY = 16  # below that LU is as fast, and takes no square roots of whole numbers
SMALLEST_BANDED = 128
WIDEST_BAND = 1 / 16  # of the rows, on each side of the diagonal


def dense_method(A: Dense) -> Method | None:
    """None if the matrix is singular, ill-conditioned or not finite."""
    diagonal = A.diagonal()
    is_lower, is_upper = is_zero_above(A), is_zero_above(A.T)
    if is_lower and is_upper:
        return diagonal_method(diagonal)
    if is_lower or is_upper:
        return GivenTriangular(A, is_lower) if diagonal.all() else None
    width = int(len(A) * WIDEST_BAND)
    if len(A) >= SMALLEST_BANDED and is_zero_above(A, width) and is_zero_above(A.T, width):
        return banded_method(len(A), *_cells_in_band(A, width))
    require_dense(*A.shape)
    is_negative = diagonal.max() < 0  # as a Hessian is at a maximum
    if len(A) >= SMALLEST_FOR_CHOLESKY and (is_negative or diagonal.min() > 0):
        roots = np.sqrt(abs(diagonal))
        half = _half_if_symmetric(A, roots, -1.0 if is_negative else 1.0)
        if half is not None and (cholesky := Cholesky.overwriting(half)):
            if not cholesky.is_sound(roots, roots):
                return None
            return Multiple(cholesky, -1.0) if is_negative else cholesky
    lu, squares = Lu(A), np.einsum("ij,ij->i", A, A)
    lu.largest_line = float(np.sqrt(len(A) * squares.sum()))
    return lu if lu.is_sound(np.sqrt(squares)) else None


def diagonal_method(diagonal: Cells) -> Method | None:
    method = Diagonal(diagonal)
    return method if np.isfinite(method.column).all() and np.isfinite(1 / method.column).all() else None


def banded_method(n: int, rows: Cells, cols: Cells, values: Cells) -> Method | None:
    """In LAPACK's storage each diagonal is a row, under `below` rows for what pivoting fills in."""
    offsets = rows - cols
    below, above = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
    is_tridiagonal = below == above == 1
    require_dense(2 * below + above + 1, n)
    band = np.zeros((2 * below + above + 1, n), order="C" if is_tridiagonal else "F")
    band[offsets + below + above, cols] = values
    banded = Tridiagonal(band) if is_tridiagonal else Banded(band, below, above)
    return banded if banded.is_sound(np.bincount(rows, abs(values), n)) else None


def _cells_in_band(A: Dense, width: int) -> tuple[Cells, Cells, Cells]:
    found = []
    for start, stop in bands(len(A)):
        left = max(start - width, 0)
        rows, cols = np.nonzero(A[start:stop, left : stop + width] != 0)
        found.append((rows + start, cols + left))
    rows, cols = np.concatenate(found, axis=1)
    return rows, cols, A[rows, cols]


def _half_if_symmetric(A: Dense, roots: Cells, sign: float) -> Dense | None:
    """`sign` times the lower triangle, in Fortran's order, which is the upper triangle in C's."""
    A = A.T if A.flags.f_contiguous else A
    half = np.empty(A.shape)
    for start, stop in bands(len(A)):
        upper, lower = A[start:stop, start:], A[start:, start:stop]
        np.multiply(upper, sign, out=half[start:stop, start:])
        if not ((lower == upper.T).all() or _differ_by_rounding(lower, upper.T, 1 / roots[start:])):
            return None
    return half.T


def _differ_by_rounding(A: Dense, B: Dense, scales: Cells) -> bool:
    """For runs of columns that start on the diagonal. `scales` bring the diagonal to 1."""
    gaps, across = np.subtract(A, B, order="C"), scales[: A.shape[1]]
    np.abs(gaps, out=gaps)
    gaps *= across
    is_slight = (scales @ gaps).sum() <= MEAN_ASYMMETRY * (scales @ abs(A) @ across)
    return bool(is_slight and (gaps.max(axis=1) * scales).max() <= MOST_ASYMMETRY)
