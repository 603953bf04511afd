"""The reference for maps, over every mixture of storages and shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matfuse.ops.core.array_math import as_scalar
from matfuse.values import Sparse, as_dense
from matfuse.values.memory import require_dense


def apply(formula: Callable[..., Any], absorbs: Sequence[int], operands: list[Any]) -> Any:
    """On tensors and NumPy's scalars. A sparse result costs time and memory in its non-zeros only."""
    shape: tuple[int, ...] = ()
    for operand in operands:
        if operand.shape and operand.shape != shape:
            shape = tuple([b if a == 1 else a for a, b in zip(shape, operand.shape)]) or operand.shape
    if not shape:
        return as_scalar(formula(*operands))
    if Sparse in map(type, operands):
        cells = [as_dense(operand) if operand.shape != shape else operand for operand in operands]
        if (pattern := _pattern(formula, absorbs, cells)) is not None:
            data = formula(*[sample(operand, pattern) for operand in cells])
            return pattern.with_data(data, data.dtype)
        operands = [*map(as_dense, cells)]
    require_dense(*shape, dtype=operands[0].dtype)
    return formula(*operands)


def _pattern(formula: Callable[..., Any], absorbs: Sequence[int], cells: Sequence[Any]) -> Sparse | None:
    """The cells outside which the result is zero, unless it is dense."""
    if absorbing := [cells[position] for position in absorbs if isinstance(cells[position], Sparse)]:
        sparsest: Sparse = min(absorbing, key=lambda matrix: matrix.nnz)
        return sparsest
    sparse = [operand for operand in cells if isinstance(operand, Sparse)]
    background = [operand.dtype.type(0) if isinstance(operand, Sparse) else operand for operand in cells]
    return _union(sparse) if sparse and not np.any(formula(*background)) else None


def sample(operand: Any, pattern: Sparse) -> Any:
    """The operand's values at the stored cells of `pattern`."""
    if isinstance(operand, Sparse):
        if operand.has_pattern_of(pattern):
            return operand.data
        if operand.nnz == 0:
            return np.zeros(pattern.nnz, operand.dtype)
        stored, wanted = operand.positions(), pattern.positions()
        at = np.minimum(np.searchsorted(stored, wanted), operand.nnz - 1)
        return np.where(stored[at] == wanted, operand.data[at], operand.dtype.type(0))
    if operand.size == 1:
        return operand.flat[0]
    if operand.shape[0] == 1:
        return operand[0, pattern.indices]
    if operand.shape[1] == 1:
        return np.repeat(operand[:, 0], np.diff(pattern.indptr))
    if not operand.flags.c_contiguous:
        return operand[pattern.row_of_each(), pattern.indices]
    return operand.reshape(-1)[pattern.positions()]


def _union(matrices: Sequence[Sparse]) -> Sparse:
    first, *others = sorted(matrices, key=lambda matrix: -matrix.nnz)
    others = [matrix for matrix in others if matrix.nnz and not matrix.has_pattern_of(first)]
    if not others:
        return first
    positions = np.concatenate([matrix.positions() for matrix in (first, *others)])
    positions.sort(kind="stable")  # merges the sorted runs in linear time
    positions = positions[np.append(True, positions[1:] != positions[:-1])]
    return Sparse.from_positions(first.shape, positions, np.ones(len(positions)))
