"""Keeping part of a matrix: its non-empty rows or columns, or a triangle."""

import numpy as np

from matfuse.ir import Facts, Routine
from matfuse.ops.checks import dense_like, require_choice, same
from matfuse.ops.definition import operator
from matfuse.ops.runs import take_rows
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix, Sparse, as_dense, best_storage
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices


def _remove_empty_facts(target: Facts, margin: Facts, select: Facts, empty_return: Facts) -> Facts:
    require_choice("removeEmpty", "margin", margin.value, ("rows", "cols"))
    size = {"rows": target.rows, "cols": target.cols}.get(margin.value)
    is_checkable = select.is_matrix and not select.is_opaque and size is not None
    if is_checkable and (1 not in select.shape or select.cells < (size or 0)):
        raise ShapeError(
            f"`select` of `removeEmpty` must be a vector with a cell for each of the {size} {margin.value}, "
            f"not a {select.size_text} matrix"
        )
    rows, cols = (
        target.rows if margin.value == "cols" else None,
        target.cols if margin.value == "rows" else None,
    )
    return Facts.matrix(rows, cols, False if target.sparse is False else None)


@operator(
    "removeEmpty",
    facts=_remove_empty_facts,
    routine=Routine("copying.remove_empty", 3, 1 << 18),
    distributed="selection.remove_empty",
)
def REMOVE_EMPTY(
    target: Matrix, margin: str, select: Dense | None = None, empty__return: bool = True
) -> Matrix:
    """The `"rows"` or `"cols"` that are not all zero, or those where `select` is not zero.

    If none is left the result is one of zeros, or has none with `empty.return=FALSE`.
    """
    axis = ("rows", "cols").index(margin)
    # SystemDS ignores the end of a selector that is too long, so scripts may rely on that.
    is_selected = None if select is None else select.ravel()[: target.shape[axis]] != 0
    kept = _filled(target, axis) if is_selected is None else np.flatnonzero(is_selected)
    if len(kept) == 0:
        count = int(empty__return)
        shape = (count, target.shape[1]) if axis == 0 else (target.shape[0], count)
        require_dense(*shape)
        return np.zeros(shape)
    if len(kept) == target.shape[axis]:
        return target
    if not isinstance(target, Sparse):
        return target.take(kept, axis)
    return best_storage(take_rows(target, kept) if axis == 0 else _take_columns(target, kept))


def _filled(X: Matrix, axis: int) -> Indices:
    if 0 in X.shape:
        return np.empty(0, np.intp)
    if not isinstance(X, Sparse):
        return np.flatnonzero((X != 0).any(axis=1 - axis))
    if axis == 0:
        return np.flatnonzero(np.diff(X.indptr))
    return np.unique(X.indices) if X.nnz < X.shape[1] else np.flatnonzero(np.bincount(X.indices))


def _take_columns(X: Sparse, ascending: Indices) -> Sparse:
    if X.nnz < X.shape[1]:
        places = np.minimum(np.searchsorted(ascending, X.indices), len(ascending) - 1)
    else:
        place_of_column = np.zeros(X.shape[1], X.indices.dtype)
        place_of_column[ascending] = np.arange(len(ascending))
        places = place_of_column[X.indices]
    renumbered = Sparse((X.shape[0], len(ascending)), X.indptr, places, X.data)
    return renumbered.keeping(ascending[places] == X.indices)


def _triangle_facts(target: Facts, diag: Facts, values: Facts) -> Facts:
    if values.value is None:
        return Facts.matrix(target.rows, target.cols, target.sparse and None)
    return same(target) if values.value else dense_like(target)


def _triangle(X: Matrix, is_lower: bool, diag: bool, values: bool) -> Matrix:
    if 0 in X.shape:
        return X
    edge = int(not diag)
    if isinstance(X, Sparse) and values:
        above = X.indices - X.row_of_each()
        return X.keeping(above <= -edge if is_lower else above >= edge)
    require_dense(*X.shape)
    cells = as_dense(X) if values else np.broadcast_to(1.0, X.shape)
    return np.ascontiguousarray(np.tril(cells, -edge) if is_lower else np.triu(cells, edge))


@operator("lower.tri", facts=_triangle_facts, distributed="selection.triangle")
def LOWER_TRIANGLE(target: Matrix, diag: bool = False, values: bool = False) -> Matrix:
    """Ones below the diagonal, or the `values` there, and zeros elsewhere. `diag` includes the diagonal."""
    return _triangle(target, True, diag, values)


@operator("upper.tri", facts=_triangle_facts, distributed="selection.triangle")
def UPPER_TRIANGLE(target: Matrix, diag: bool = False, values: bool = False) -> Matrix:
    """The same above the diagonal."""
    return _triangle(target, False, diag, values)
