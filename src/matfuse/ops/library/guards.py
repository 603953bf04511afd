"""Operators that only the optimiser introduces: each checks at run time what a rewrite took for granted."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM
from matfuse.ops.definition import operator
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense

CANCELLED = 1e-6  # a result under this share of its terms has lost too many digits
TILE_CELLS = 1 << 20


def _like_first(quick: Facts, *_: Facts) -> Facts:
    return Facts.matrix(quick.rows, quick.cols) if quick.is_matrix else Facts.scalar(float)


def _one_pass(result: Facts, *_: Facts) -> float:
    return result.cells


@operator(facts=_like_first, work=_one_pass, reads_part=True, distributed="spreads.squared_distance")
def SQUARED_DISTANCE(
    quick: Matrix | float, terms: Value, X: Value, U: Value, H: Value, rows: int, cols: int
) -> Matrix | float:
    """The full, row or column sums of `(X - U %*% H) ^ 2`, or with no `H` of `(X - U) ^ 2`.

    That is `quick`, the expanded square, except where it is too small a part of its `terms` to trust.
    """
    doubtful = _is_doubtful(quick, terms)
    if not doubtful.any():
        return quick
    if isinstance(quick, float):
        sums = [SUM.compute(tile**2) for _, tile in _differences(X, U, H, np.arange(rows), None, cols)]
        return float(SUM.compute(np.array([sums])))
    result = as_dense(quick).copy()
    if result.shape == (rows, 1):
        for chosen, tile in _differences(X, U, H, np.flatnonzero(doubtful), None, cols):
            result[chosen] = ROW_SUMS.compute(tile**2)
    else:
        chosen = np.flatnonzero(doubtful)
        parts = [
            COL_SUMS.compute(tile**2) for _, tile in _differences(X, U, H, np.arange(rows), chosen, cols)
        ]
        result[:, chosen] = COL_SUMS.compute(np.vstack(parts))
    return result


@operator(facts=_like_first, work=_one_pass, reads_part=True, distributed="spreads.unless_gram_cancelled")
def UNLESS_GRAM_CANCELLED(quick: Dense, terms: Dense, X: Matrix, centre: Value) -> Dense:
    """`t(X - centre) %*% (X - centre)`: `quick`, but for columns whose diagonal lost its digits."""
    chosen = np.flatnonzero(_is_doubtful(np.diagonal(quick), terms.ravel()))
    if not len(chosen):
        return quick
    result, (rows, cols) = quick.copy(), X.shape
    with np.errstate(all="ignore"):
        exact = sum(t[:, chosen].T @ t for _, t in _differences(X, centre, None, np.arange(rows), None, cols))
    result[chosen], result[:, chosen] = exact, np.transpose(exact)
    return result


def _is_doubtful(quick: Any, terms: Any) -> np.ndarray:
    """NaN and infinities are doubtful too: the terms may overflow where their difference does not."""
    quick, terms = np.asarray(as_dense(quick)), np.asarray(as_dense(terms))
    return np.asarray(~((quick >= CANCELLED * terms) & np.isfinite(quick)))


def _differences(
    X: Any, U: Any, H: Any, rows: np.ndarray, columns: np.ndarray | None, width: int
) -> Iterator[tuple[np.ndarray, Dense]]:
    """The chosen rows and columns of the difference, in dense tiles."""
    height = max(TILE_CELLS // (width if columns is None else len(columns)), 1)
    X = _columns(X, columns)
    U, H = (_columns(U, columns), None) if H is None else (U, _columns(H, columns))
    for start in range(0, len(rows), height):
        chosen = rows[start : start + height]
        model = _rows(U, chosen) if H is None else as_dense(MATMUL.compute(_rows(U, chosen), H))
        with np.errstate(all="ignore"):
            yield chosen, _rows(X, chosen) - model


def _rows(operand: Any, chosen: np.ndarray) -> Any:
    if np.isscalar(operand) or operand.shape[0] == 1:
        return as_dense(operand)
    return operand.scipy()[chosen].toarray() if isinstance(operand, Sparse) else operand[chosen]


def _columns(operand: Any, chosen: np.ndarray | None) -> Any:
    if chosen is None or np.isscalar(operand) or operand.shape[1] == 1:
        return operand
    return (
        Sparse.from_scipy(operand.scipy()[:, chosen]) if isinstance(operand, Sparse) else operand[:, chosen]
    )
