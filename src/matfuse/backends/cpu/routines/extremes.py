"""`rowIndexMax` and `rowIndexMin`, in one pass over the cells."""

from __future__ import annotations

import numpy as np

from matfuse.backends.cpu.routines.compiling import arguments, in_pieces, index_element, kernel, piece_length
from matfuse.backends.cpu.routines.sparse import SparseRows, arrays_of
from matfuse.loops.builder import Kernel
from matfuse.loops.extremes import Leader, last_extreme
from matfuse.loops.ir import F64
from matfuse.values import Dense, Matrix, Sparse
from matfuse.values.memory import require_dense


def of_largest(X: Matrix) -> Dense | None:
    return _columns(X, largest=True)


def of_smallest(X: Matrix) -> Dense | None:
    return _columns(X, largest=False)


def _columns(X: Matrix, largest: bool) -> Dense | None:
    rows, cols = X.shape
    if not 0 < cols < 2**53:  # beyond which doubles do not tell places apart
        return None
    require_dense(rows, 1)
    result = np.empty((rows, 1))
    if isinstance(X, Sparse):
        search, cells = _search_sparse(largest, index_element(X.indices)), X.nnz / max(rows, 1)
        in_pieces(search, arguments(*arrays_of(X), result, cols), rows, piece_length(cells))
    else:
        in_pieces(_search_dense(largest), arguments(X, result, cols), rows, piece_length(cols))
    return result


@kernel
def _search_dense(k: Kernel, largest: bool) -> None:
    X, result, cols = k.array(), k.array(), k.size()
    with k.range(k.start, k.stop) as row:
        result[row] = last_extreme(k, X + row * cols, cols, largest) + 1


@kernel
def _search_sparse(k: Kernel, largest: bool, index: str) -> None:
    X, result, cols = SparseRows(k, index), k.array(), k.size()
    with k.range(k.start, k.stop) as row:
        first, end = X.indptr[row], X.indptr[row + 1]
        leader = Leader(k, largest)
        with X.cells(row) as cell:
            leader.offer(X.data[cell], X.indices[cell].to(F64))
        best, place = leader.best.value, leader.place
        with k.when((end - first < cols) & (best <= 0.0 if largest else best >= 0.0)):
            # The last zero comes just before the cells that are stored without a gap up to the row's end.
            gapless = k.variable(0)
            with k.loop() as go_on_if:
                go_on_if(gapless.value < end - first)
                go_on_if(X.indices[end - 1 - gapless.value] == cols - 1 - gapless.value)
                gapless.value += 1
            zero = (cols - 1 - gapless.value).to(F64)
            place.value = k.where(best == 0.0, k.larger(zero, place.value), zero)
        result[row] = place.value + 1
