"""Running sums, products and extremes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from matfuse.ir import Facts, IndexMaps, Routine
from matfuse.ops.checks import require_shape
from matfuse.ops.core.contract import TRANSPOSE
from matfuse.ops.core.sparse_scan import running_along_rows
from matfuse.ops.definition import operator
from matfuse.ops.runs import tiles
from matfuse.ops.signature import facts_of
from matfuse.values import Dense, Matrix, Sparse
from matfuse.values.memory import require_dense

CELLS_IN_TILE = 1 << 14
DENSEST_SCANNED_SPARSE = 1 / 128  # a stored cell costs about as much there as 128 dense ones
WIDE = 256  # from here on, one NumPy call for each row beats its strided `accumulate`
SHORTEST_FOR_BLAS = 200_000  # a shorter recurrence ends before SciPy is imported


def _dense_tiles(X: Matrix, result: Dense) -> Iterator[tuple[Dense, Dense]]:
    for some in tiles(X.shape[0], X.shape[1], CELLS_IN_TILE):
        yield (
            X.row_range(some.start, some.stop).to_dense() if isinstance(X, Sparse) else X[some],
            result[some],
        )


def _room_for(X: Matrix) -> Dense:
    require_dense(*X.shape)
    return np.empty(X.shape)


def _carry_down(step: np.ufunc, start: Dense | float, terms: Dense) -> Dense:
    """`start`, and below it the running results."""
    running = np.empty((len(terms) + 1, terms.shape[1]))
    running[0] = start
    if terms.shape[1] >= WIDE and terms.flags.c_contiguous:
        for i, row in enumerate(terms):
            step(running[i], row, out=running[i + 1])
        return running
    running[1:] = terms
    step.accumulate(running, axis=0, out=running)
    return running


def _add_down(terms: Dense, total: Dense | float, error: Dense | float, out: Dense) -> tuple[Dense, Dense]:
    """Compensated running sums: Knuth's two-sum recovers what each addition lost. Returns the carry."""
    sums = _carry_down(np.add, total, terms)
    before, after = sums[:-1], sums[1:]
    added = after - before
    lost = (before - (after - added)) + (terms - added)
    if not np.isfinite(after[-1]).all():
        lost[~np.isfinite(lost)] = 0
    errors = _carry_down(np.add, error, lost) if lost.any() else None
    np.add(after, error if errors is None else errors[1:], out=out)
    return sums[-1], np.asarray(error) if errors is None else errors[-1]


def _is_very_sparse(X: Facts) -> bool:
    return bool(X.sparse) and X.density < DENSEST_SCANNED_SPARSE


def _facts(X: Facts) -> Facts:
    return Facts.matrix(X.rows, X.cols, None if X.sparse is None or _is_very_sparse(X) else False)


def _work(result: Facts, X: Facts) -> float:
    return 8 * X.cells


def _sparse_down(step: np.ufunc, X: Matrix) -> Matrix | None:
    """The running results, if both they and `X` are sparse."""
    if not _is_very_sparse(facts_of(X)):
        return None
    along = running_along_rows(step, TRANSPOSE(X))
    return along and TRANSPOSE(along)


@operator(
    "cumsum", facts=_facts, work=_work, routine=Routine("scans.cumsum", 1.5), distributed="scans.cumulative"
)
def CUMSUM(X: Matrix) -> Matrix:
    """The compensated running sum down each column."""
    if (sparse := _sparse_down(np.add, X)) is not None:
        return sparse
    result = _room_for(X)
    carry: tuple[Dense | float, Dense | float] = (0.0, 0.0)
    with np.errstate(all="ignore"):
        for terms, out in _dense_tiles(X, result):
            carry = _add_down(terms, *carry, out)
    return result


@operator(
    "rowcumsum",
    facts=_facts,
    work=_work,
    routine=Routine("scans.rowcumsum", 2.5),
    index_maps=IndexMaps(("i_",), "i_"),
)
def ROW_CUMSUM(X: Matrix) -> Matrix:
    """The compensated running sum along each row."""
    if isinstance(X, Sparse) and _is_very_sparse(facts_of(X)) and (sparse := running_along_rows(np.add, X)):
        return sparse
    result = _room_for(X)
    with np.errstate(all="ignore"):
        for terms, out in _dense_tiles(X, result) if result.size else ():
            _add_down(terms.T, 0.0, 0.0, out.T)
    return result


def _running(step: np.ufunc, start: Dense | float, X: Matrix) -> Matrix:
    if (sparse := _sparse_down(step, X)) is not None:
        return sparse
    result = _room_for(X)
    with np.errstate(all="ignore"):
        for terms, out in _dense_tiles(X, result):
            np.add(_carry_down(step, start, terms)[1:], 0.0, out=out)  # leaves no negative zero
            start = out[-1]
    return result


@operator("cumprod", facts=_facts, routine=Routine("scans.cumprod", 5), distributed="scans.cumulative")
def CUMPROD(X: Matrix) -> Matrix:
    """The running product down each column."""
    return _running(np.multiply, 1.0, X)


@operator("cummin", facts=_facts, routine=Routine("scans.cummin", 5), distributed="scans.cumulative")
def CUMMIN(X: Matrix) -> Matrix:
    """The smallest so far, down each column."""
    return _running(np.minimum, np.inf, X)


@operator("cummax", facts=_facts, routine=Routine("scans.cummax", 5), distributed="scans.cumulative")
def CUMMAX(X: Matrix) -> Matrix:
    """The largest so far, down each column."""
    return _running(np.maximum, -np.inf, X)


def _cumsumprod_facts(X: Facts) -> Facts:
    require_shape("cumsumprod", "X", X, X.rows, 2)
    return Facts.matrix(X.rows, 1)


@operator("cumsumprod", facts=_cumsumprod_facts, distributed="scans.cumulative")
def CUMSUMPROD(X: Dense) -> Dense:
    """For the two columns `y` and `w`: `out[i] = y[i] + w[i] * out[i - 1]`, starting from 0."""
    if len(X) < SHORTEST_FOR_BLAS or not np.isfinite(X).all():
        out = accumulate(X.tolist(), lambda before, row: row[0] + row[1] * before, initial=0.0)
        return np.array(list(out)[1:]).reshape(-1, 1)
    from scipy.linalg.blas import dtbsv

    # The recurrence is a triangular system with ones on its diagonal and -w below.
    band = np.zeros((2, len(X)), order="F")
    band[1, :-1] = -X[1:, 1]
    solution: Dense = dtbsv(1, band, X[:, 0], lower=1, diag=1)
    return solution.reshape(-1, 1)
