"""Products that need half the multiplications, because the result is symmetric or an operand triangular."""

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.core.arithmetic import MULTIPLY
from matfuse.ops.core.contract import MATMUL, transposed
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.lapack import blas, by_rows, either_way, mirrored
from matfuse.values import Sparse, Tensor, as_dense
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

STRIP = 144  # rows of a symmetric result that are computed at once, as far as the diagonal
ROWS_AT_ONCE = 1024  # so that they are still in cache when BLAS reads them
MOST_ASYMMETRY = 32  # roundings
PRECISIONS = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}


def _product_facts(A: Facts, B: Facts, *_: Facts) -> Facts:
    return MATMUL.facts(A, B)


def _symmetric_work(result: Facts, A: Facts, B: Facts) -> float:
    return MATMUL.work(result, A, B) * min(1, 0.5 + STRIP / max(result.shape[0], 1))


@operator(
    facts=_product_facts,
    work=_symmetric_work,
    distributed="products.plain_product",
    reads_strides=True,
    is_quadratic=True,
    is_dense_algebra=True,
    working_copies=0,
)
def SYMMETRIC_PRODUCT(A: Tensor, B: Tensor) -> Tensor:
    """`A %*% B`, which is symmetric in exact arithmetic. One triangle is computed, and copied to the other.

    An operand that comes from an ill-conditioned system leaves it far from symmetric. Such an error does
    little harm to a later solve, unless copying scatters it. So then both triangles are computed.
    """
    if isinstance(A, Sparse) or isinstance(B, Sparse):
        return MATMUL.compute(A, B)
    require_dense(len(A), len(A), dtype=A.dtype)
    result = np.empty((len(A), len(A)), A.dtype)
    if A.dtype in PRECISIONS and A.size and is_transpose_of(A, B):
        cells, is_transposed = either_way(A)
        blas(PRECISIONS[A.dtype] + "syrk", "L", "NT"[is_transposed], *A.shape, 1.0, cells, 0.0, result.T)
        mirrored(result.T)  # OpenBLAS takes half as long again for the other triangle
        return result
    A, B = _for_blas(A), _for_blas(B)
    strips = [slice(start, start + STRIP) for start in range(0, len(A), STRIP)]
    with np.errstate(all="ignore"):
        for rows in strips:
            np.matmul(A[rows], B[:, : rows.stop], out=result[rows, : rows.stop])
        if all(_is_symmetric_but_for_rounding(result[rows, rows]) for rows in strips):
            return mirrored(result)
        for rows in strips:
            np.matmul(A[rows], B[:, rows.stop :], out=result[rows, rows.stop :])
    return result


def _is_symmetric_but_for_rounding(square: Cells) -> bool:
    roots, rounding = np.sqrt(abs(square).max(axis=1)), np.finfo(np.result_type(square, np.float32)).eps
    return bool((abs(square - square.T) <= MOST_ASYMMETRY * rounding * roots * roots[:, None]).all())


@operator(
    facts=lambda X, w: MATMUL.facts(transposed(X), X),
    work=lambda result, X, w: X.cells * (X.shape[1] + 4),
    expand=lambda build, X, w: build.add(MATMUL, build.add(TRANSPOSE, build.add(MULTIPLY, X, w)), X),
    reads_strides=True,
    is_quadratic=True,
    is_dense_algebra=True,
    working_copies=0,
)
def WEIGHTED_GRAM(X: Tensor, w: Tensor) -> Tensor:
    """`t(X) %*% diag(w) %*% X`. With the roots of the weights in its rows, `X` meets its own transpose."""
    X, w = as_dense(X), as_dense(w)
    require_dense(side := X.shape[1], side, dtype=X.dtype)
    result = np.zeros((side, side), X.dtype)
    for start in range(0, len(X), ROWS_AT_ONCE):
        weights = w[start : start + ROWS_AT_ONCE]
        with np.errstate(all="ignore"):
            scaled = X[start : start + ROWS_AT_ONCE] * np.sqrt(abs(weights))
        is_negative = weights[:, 0] < 0
        parts = [scaled[~is_negative], scaled[is_negative]] if is_negative.any() else [scaled]
        for sign, rows in zip((1.0, -1.0), parts):
            cells, is_transposed = either_way(rows.T)
            syrk = PRECISIONS[X.dtype] + "syrk"
            blas(syrk, "L", "NT"[is_transposed], side, len(rows), sign, cells, 1.0, result.T)
    mirrored(result.T)
    return result


def is_transpose_of(A: Cells, B: Cells) -> bool:
    """Whether they are views of the same cells."""
    return A.shape == B.shape[::-1] and A.strides == B.strides[::-1] and A.ctypes.data == B.ctypes.data


def _for_blas(A: Cells) -> Cells:
    cells, is_transposed = either_way(A)
    return cells.T if is_transposed else cells


@operator(
    facts=_product_facts,
    work=lambda result, A, B, *_: 0.55 * MATMUL.work(result, A, B),
    distributed="products.plain_product",
    reads_strides=True,
    is_dense_algebra=True,
    working_copies=0,
)
def TRIANGULAR_PRODUCT(A: Tensor, B: Tensor, side: int, lower: bool) -> Tensor:
    """`A %*% B`, where the operand at `side`, 0 or 1, is triangular."""
    if isinstance(A, Sparse) or isinstance(B, Sparse) or A.dtype not in PRECISIONS or not A.size * B.size:
        return MATMUL.compute(A, B)
    if 1 in (*A.shape, *B.shape):  # BLAS would first copy the triangle
        return MATMUL.compute(A, B)
    triangle, other = (B, A) if side else (A, B)
    require_dense(*other.shape, dtype=A.dtype)
    result = other.copy() if other.flags.c_contiguous else by_rows(other)
    # In Fortran's order this is t(result) = t(B) %*% t(A), so the triangle is transposed and changes sides.
    cells, is_transposed = either_way(triangle)
    half, how = "UL"[lower != is_transposed], "TN"[is_transposed]
    blas(PRECISIONS[A.dtype] + "trmm", "RL"[side], half, how, "N", *result.T.shape, 1.0, cells, result.T)
    return result
