"""The reference for cellwise operators, over every mixture of storages and shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matfuse.values import Dense, Matrix, Sparse, Value, as_dense
from matfuse.values.memory import require_dense

Formula = Callable[..., Any]


def apply(formula: Formula, absorbs: Sequence[int], operands: Sequence[Value]) -> Matrix:
    """A sparse result costs time and memory in its non-zeros only."""
    rows = cols = 1
    for operand in operands:
        if not isinstance(operand, int | float):
            rows = operand.shape[0] if rows == 1 else rows
            cols = operand.shape[1] if cols == 1 else cols
    shape = (rows, cols)
    cells: list[Any] = [
        operand if type(operand) is np.ndarray else _as_cells(operand, shape) for operand in operands
    ]
    if Sparse not in map(type, cells):
        return _dense(formula, cells, shape)

    sparse = [operand for operand in cells if isinstance(operand, Sparse)]
    if absorbing := [cells[position] for position in absorbs if isinstance(cells[position], Sparse)]:
        pattern: Sparse = min(absorbing, key=lambda matrix: matrix.nnz)
    elif np.any(formula(*[np.float64(0) if isinstance(operand, Sparse) else operand for operand in cells])):
        return _dense(formula, [as_dense(operand) for operand in cells], shape)
    else:
        pattern = _union(sparse)
    return pattern.with_data(formula(*[sample(operand, pattern) for operand in cells]))


def sample(operand: Any, pattern: Sparse) -> Any:
    """The operand's values at the stored cells of `pattern`."""
    if isinstance(operand, Sparse):
        if operand.has_pattern_of(pattern):
            return operand.data
        if operand.nnz == 0:
            return np.zeros(pattern.nnz)
        stored, wanted = operand.positions(), pattern.positions()
        at = np.minimum(np.searchsorted(stored, wanted), operand.nnz - 1)
        return np.where(stored[at] == wanted, operand.data[at], 0.0)
    if operand.size == 1:
        return operand.flat[0]
    if operand.shape[0] == 1:
        return operand[0, pattern.indices]
    if operand.shape[1] == 1:
        return np.repeat(operand[:, 0], np.diff(pattern.indptr))
    return operand.reshape(-1)[pattern.positions()]


def _as_cells(operand: Value, shape: tuple[int, int]) -> Any:
    """A scalar as NumPy's, so that it never raises, and a sparse vector that broadcasts as a dense one."""
    if isinstance(operand, Sparse):
        return operand if operand.shape == shape else operand.to_dense()
    return np.float64(operand)


def _dense(formula: Formula, cells: Sequence[Any], shape: tuple[int, int]) -> Dense:
    require_dense(*shape)
    result: Dense = formula(*cells)
    return result


def _union(matrices: Sequence[Sparse]) -> Sparse:
    first, *others = sorted(matrices, key=lambda matrix: -matrix.nnz)
    others = [matrix for matrix in others if matrix.nnz and not matrix.has_pattern_of(first)]
    if not others:
        return first
    positions = np.concatenate([matrix.positions() for matrix in (first, *others)])
    positions.sort(kind="stable")  # merges the sorted runs in linear time
    positions = positions[np.append(True, positions[1:] != positions[:-1])]
    return Sparse.from_positions(first.shape, positions, np.ones(len(positions)))
