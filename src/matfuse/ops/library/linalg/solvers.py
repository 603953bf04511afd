"""Linear systems, inverses and determinants, on LAPACK."""

import numpy as np

from matfuse.ir import Facts
from matfuse.ir.facts import known_unequal
from matfuse.ops.checks import FactorisationError, require_square
from matfuse.ops.definition import operator
from matfuse.ops.signature import facts_of
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix, Sparse, as_dense
from matfuse.values.sparse import Cells

EPSILON = float(np.finfo(float).eps)
ROUNDING = 16 * EPSILON  # what a factorisation may lose, relative to its terms
# Sparse factors fill in, so only a large matrix with few cells in each row gains by staying sparse.
SMALLEST_SPARSE_SYSTEM = 2000
DENSEST_SPARSE_SYSTEM = 0.002
SPARSE_LU_WORK = 1e4  # for each stored cell, as measured on grids


def cubic_work(result: Facts, A: Facts, *_: Facts) -> float:
    return A.cells * min(A.shape)


def singular(name: str) -> FactorisationError:
    return FactorisationError(
        f"`{name}` was given a singular matrix",
        hint="some of its columns depend on the others; adding a little to the diagonal makes it regular",
    )


def solve_facts(A: Facts, b: Facts) -> Facts:
    n = require_square("solve", A)
    if known_unequal(n, b.rows):
        raise ShapeError(f"cannot solve a {A.size_text} system for a {b.size_text} right-hand side")
    return Facts.matrix(b.rows if n is None else n, b.cols)


def stays_sparse(A: Facts) -> bool:
    return bool(A.sparse) and A.shape[0] >= SMALLEST_SPARSE_SYSTEM and A.density < DENSEST_SPARSE_SYSTEM


def _solve_work(result: Facts, A: Facts, b: Facts) -> float:
    if stays_sparse(A):
        return A.stored * (SPARSE_LU_WORK + 100 * b.shape[1])
    return 2 / 3 * cubic_work(result, A) + 2 * A.cells * b.shape[1]


@operator("solve", facts=solve_facts, work=_solve_work)
def SOLVE(A: Matrix, b: Dense) -> Dense:
    """The `x` with `A %*% x = b`, for a square `A`. `b` may have several columns."""
    if isinstance(A, Sparse) and stays_sparse(facts_of(A)):
        import scipy.sparse.linalg

        try:
            x: Dense = scipy.sparse.linalg.splu(A.scipy().tocsc()).solve(b)
        except RuntimeError:
            raise singular("solve") from None
        magnitudes = abs(A.scipy())
    else:
        A = as_dense(A)
        try:
            x = np.linalg.solve(A, b).astype(np.float64, copy=False)
        except np.linalg.LinAlgError:
            raise singular("solve") from None
        magnitudes = np.abs(A)
    # Rounding can hide a zero pivot. Then `x` is so large that all of `b` is lost in the rounding of `A x`.
    with np.errstate(all="ignore"):
        scale = magnitudes.sum(axis=1).reshape(-1, 1)
        terms = ((magnitudes @ np.abs(x)) / scale).max(axis=0, initial=0)
        if (terms * ROUNDING > (np.abs(b) / scale).max(axis=0, initial=0)).any():
            raise singular("solve")
    return np.ascontiguousarray(x)


def square_facts(name: str, A: Facts) -> Facts:
    n = require_square(name, A)
    return Facts.matrix(n, n)


@operator(
    "inv",
    "inverse",
    facts=lambda A: square_facts("inv", A),
    work=lambda *facts: 8 / 3 * cubic_work(*facts),
    working_copies=2,
)
def INVERSE(A: Dense) -> Dense:
    """The inverse of a square matrix. One that is singular to working precision is an error."""
    try:
        inverse = np.ascontiguousarray(np.linalg.inv(A), np.float64)
    except np.linalg.LinAlgError:
        raise singular("inv") from None
    # The trace of |A| |inv(A)| is a condition number that no scaling of rows or columns changes.
    with np.errstate(all="ignore"):
        if np.abs(A * inverse.T).sum() * ROUNDING > 1:
            raise singular("inv")
    return inverse


def _det_facts(A: Facts) -> Facts:
    require_square("det", A)
    return Facts.scalar(float)


@operator("det", facts=_det_facts, work=cubic_work)
def DETERMINANT(A: Dense) -> float:
    """The determinant of a square matrix."""
    # NumPy's own goes through logarithms, and so misses whole numbers.
    return product_of(pivots_of(A)) if len(A) else 1.0


def pivots_of(A: Dense) -> Dense:
    """Those of LU, with the signs that make their product the determinant."""
    from scipy.linalg import lapack

    factors, swaps, _ = lapack.dgetrf(A)
    return signed(factors.diagonal(), swaps)


def signed(pivots: Cells, swaps: Cells) -> Cells:
    """Each exchange of rows negates the determinant. `swaps` count from 0."""
    return np.where(swaps == np.arange(len(swaps)), pivots, -pivots)


def product_of(numbers: Dense) -> float:
    """No partial product overflows or underflows."""
    mantissas, exponents = np.frexp(numbers)
    product, exponent = 1.0, int(exponents.sum())
    with np.errstate(all="ignore"):
        for start in range(0, len(numbers), 512):
            product, shift = np.frexp(product * mantissas[start : start + 512].prod())
            exponent += int(shift)
        return float(np.ldexp(product, exponent)) + 0.0


def _log_det_facts(A: Facts) -> Facts:
    require_square("slogdet", A)
    return Facts.several(Facts.scalar(float), Facts.scalar(float))


@operator(facts=_log_det_facts, work=cubic_work)
def LOG_DETERMINANT(A: Dense) -> tuple[float, float]:
    """The sign of a square matrix's determinant, and the logarithm of its magnitude."""
    with np.errstate(all="ignore"):
        sign, logarithm = np.linalg.slogdet(A)
    return float(sign), float(logarithm)
