"""Matrix products with a sparse operand, where no fused kernel holds them."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.backends.cpu.routines import copying
from matfuse.backends.cpu.routines.compiling import arguments, in_pieces, index_element, kernel, piece_length
from matfuse.backends.cpu.routines.gustavson import sparse_product
from matfuse.backends.cpu.routines.sparse import SparseRows, arrays_of
from matfuse.ir.facts import FLOAT64, INT64
from matfuse.loops.builder import Kernel
from matfuse.ops.core.contract import Contract
from matfuse.ops.core.map import Cast
from matfuse.ops.core.view import TRANSPOSE
from matfuse.values import Matrix, Sparse, Tensor
from matfuse.values.memory import require_dense

WIDTH_WORTH_A_TRANSPOSE = 16  # from here on, turning a scatter into a gather repays the sort


def product(op: Contract, a: Matrix, b: Matrix) -> Matrix | None:
    flip_a, flip_b = op.flip_a, op.flip_b
    if not (isinstance(a, Sparse) or isinstance(b, Sparse)):
        return None
    if a.dtype != FLOAT64:
        return _of_ints(op, a, b)
    if isinstance(a, Sparse) and isinstance(b, Sparse):
        return sparse_product(_oriented(a, flip_a), _oriented(b, flip_b))
    require_dense(rows := a.shape[flip_a], cols := b.shape[not flip_b])
    result = np.zeros((rows, cols))
    if isinstance(a, Sparse):
        if flip_a and cols >= WIDTH_WORTH_A_TRANSPOSE:
            a, flip_a = _oriented(a, True), False
        call = piece_length(1 + a.nnz / max(a.shape[0], 1) * (2 + cols / 4))
        given = arguments(*arrays_of(a), _oriented(b, flip_b), result, cols)
        compiled = _sparse_by_dense(index_element(a.indices), flip_a, cols == 1)
        in_pieces(compiled, given, a.shape[0], max(a.shape[0], 1) if flip_a else call, call)
    elif isinstance(b, Sparse):
        given = arguments(*arrays_of(b), _oriented(a, flip_a), result, *b.shape)
        in_pieces(
            _dense_by_sparse(index_element(b.indices), flip_b), given, rows, piece_length(b.nnz + b.shape[0])
        )
    return result


def _of_ints(op: Contract, a: Tensor, b: Tensor) -> Matrix | None:
    if not op.is_exact_in_doubles(a, b):
        return None
    result = product(op, Cast(FLOAT64).on_tensors(a), Cast(FLOAT64).on_tensors(b))
    if result is None:
        return None
    for dtype in dict.fromkeys([INT64, a.dtype]):  # an int wraps around in a narrower type; a float does not
        result = Cast(dtype).on_tensors(result)
    return result


def _oriented(X: Matrix, flip: bool) -> Any:
    if not flip:
        return X
    flipped = copying.transpose(TRANSPOSE, X)
    return TRANSPOSE(X) if flipped is None else flipped


@kernel
def _sparse_by_dense(k: Kernel, index: str, flipped: bool, is_column: bool) -> None:
    S, D, result, width = SparseRows(k, index), k.array(), k.array(), k.size()
    cols = 1 if is_column else width
    with k.range(k.start, k.stop) as row, S.cells(row) as at:
        read, written = (row, S.indices[at]) if flipped else (S.indices[at], row)
        terms, sums, factor = D + read * cols, result + written * cols, S.data[at]
        for ((col, lanes),) in k.vectors(0, cols):
            sums[col] = sums.load(col, lanes) + factor * terms.load(col, lanes)


@kernel
def _dense_by_sparse(k: Kernel, index: str, flipped: bool) -> None:
    S, D, result, rows, cols = SparseRows(k, index), k.array(), k.array(), k.size(), k.size()
    with k.range(k.start, k.stop) as i, k.range(0, rows) as row:
        if flipped:
            terms, total = D + i * cols, k.variable(0.0)
            with S.cells(row) as at:
                total.value += S.data[at] * terms[S.indices[at]]
            result[i * rows + row] = total.value
        else:
            sums, factor = result + i * cols, D[i * rows + row]
            with S.cells(row) as at:
                sums[S.indices[at]] += S.data[at] * factor
