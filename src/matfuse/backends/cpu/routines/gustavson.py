"""The product of two sparse matrices, by Gustavson's method: each row is a sum of rows of the right operand.

A tree of bitmaps marks the columns that a row uses. Walking it lists them in order without a sort, and
counting the bits below a column gives its place in the row, so no dense row of sums has to stay in cache.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from matfuse.backends.cpu.routines.compiling import arguments, in_pieces, index_element, kernel, piece_length
from matfuse.backends.cpu.routines.sparse import CELLS_AHEAD, SparseRows, arrays_of
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I32, I64
from matfuse.loops.values import Pointer, Value
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.runs import starts_of
from matfuse.ops.signature import facts_of
from matfuse.support import settings
from matfuse.values import Matrix, Sparse, require_memory
from matfuse.values.memory import require_dense
from matfuse.values.sparse import index_type

WORD_BITS = 6  # a word of a bitmap has 2^6 bits
PADDING = 16  # words, which keep two threads' bitmaps off one cache line


def sparse_product(a: Sparse, b: Sparse) -> Matrix | None:
    if a.indices.itemsize == 8 or b.indices.itemsize == 8:
        return None
    rows, cols = a.shape[0], b.shape[1]
    length = piece_length(4 + 4 * a.nnz / max(rows, 1) * (1 + b.nnz / max(b.shape[0], 1)))
    operands = *arrays_of(a), *arrays_of(b)
    if not MATMUL.facts(facts_of(a), facts_of(b)).sparse:
        require_dense(rows, cols)
        dense = np.zeros((rows, cols))
        in_pieces(_add_into_dense(), arguments(*operands, dense, cols), rows, length)
        return dense
    levels, stride = max(-(-(cols - 1).bit_length() // WORD_BITS), 1), (cols >> WORD_BITS) + PADDING
    scratch = np.zeros((settings.current().threads, levels + 1, stride), np.int64)
    counts = np.empty(rows, np.int64)
    in_pieces(_count_columns(levels), arguments(*operands, scratch, stride, counts), rows, length)
    indptr = starts_of(counts)
    stored = int(indptr[-1])
    require_memory(12 * stored, f"a sparse {rows} x {cols} product with {stored} non-zeros")
    indices, data = np.empty(stored, index_type(rows, cols, stored)), np.empty(stored)
    given = arguments(*operands, scratch, stride, indptr, indices, data)
    in_pieces(_add_into_sparse(levels, index_element(indices)), given, rows, length)
    return Sparse((rows, cols), indptr, indices, data).without_zeros()


class _Terms:
    """The two operands."""

    def __init__(self, k: Kernel) -> None:
        self.k, self.a, self.b = k, SparseRows(k, I32), SparseRows(k, I32)
        self.last = self.a.indptr[k.stop] - 1

    def of_row(self, row: Value, visit: Callable[[Value, Value], None], prefetches: bool = True) -> None:
        """Emit `visit(col, term)` for every term of one row of the result."""
        k, a, b = self.k, self.a, self.b
        with a.cells(row) as at:
            if prefetches:
                b.indptr.prefetch(a.indices[k.smaller(at + 2 * CELLS_AHEAD, self.last)])
                later = b.indptr[a.indices[k.smaller(at + CELLS_AHEAD, self.last)]]
                b.indices.prefetch(later)
                b.data.prefetch(later)
            factor = a.data[at]
            with b.cells(a.indices[at]) as other:
                visit(b.indices[other], factor * b.data[other])


def _bitmaps(k: Kernel, levels: int) -> list[Pointer]:
    """This thread's: one for each level from the columns up, and room for as many words again."""
    scratch, stride = k.array(I64), k.size()
    return [scratch + (k.worker * (levels + 1) + level) * stride for level in range(levels + 1)]


def _bit(k: Kernel, position: Value) -> Value:
    return k.constant(1) << (position & 63)


@kernel
def _add_into_dense(k: Kernel) -> None:
    terms, result, cols = _Terms(k), k.array(), k.size()
    with k.range(k.start, k.stop) as row:

        def add(col: Value, term: Value) -> None:
            result[row * cols + col] += term

        terms.of_row(row, add)


@kernel
def _count_columns(k: Kernel, levels: int) -> None:
    terms, marks, counts = _Terms(k), _bitmaps(k, levels)[0], k.array(I64)
    with k.range(k.start, k.stop) as row:
        count = k.variable(0)

        def mark(col: Value, term: Value) -> None:
            word = marks[col >> WORD_BITS]
            count.value += ((word & _bit(k, col)) == 0).to(I64)
            marks[col >> WORD_BITS] = word | _bit(k, col)

        def clear(col: Value, term: Value) -> None:
            marks[col >> WORD_BITS] = 0

        terms.of_row(row, mark)
        terms.of_row(row, clear, prefetches=False)
        counts[row] = count.value


@kernel
def _add_into_sparse(k: Kernel, levels: int, index: str) -> None:
    terms, (*marks, first_places) = _Terms(k), _bitmaps(k, levels)
    indptr, indices, data = k.array(I64), k.array(index), k.array()

    def mark(col: Value, term: Value) -> None:
        for words in marks:
            words[col >> WORD_BITS] |= _bit(k, col)
            col = col >> WORD_BITS

    def list_columns(level: int, position: Value) -> None:
        """Those under one word, which is not 0. It clears every level but the lowest."""
        word = k.variable(marks[level][position])
        if level:
            marks[level][position] = 0
        else:
            first_places[position] = at.value
        with k.loop() as go_on_while:
            below = position << WORD_BITS | k.intrinsic("cttz", word.value)
            if level:
                list_columns(level - 1, below)
            else:
                indices[at.value], data[at.value] = below, 0.0
                at.value += 1
            word.value &= word.value - 1
            go_on_while(word.value != 0)

    def add(col: Value, term: Value) -> None:
        before = k.intrinsic("ctpop", marks[0][col >> WORD_BITS] & _bit(k, col) - 1)
        data[first_places[col >> WORD_BITS] + before] += term

    at = k.variable(indptr[k.start])
    with k.range(k.start, k.stop) as row, k.when(indptr[row] < indptr[row + 1]):
        terms.of_row(row, mark)
        list_columns(levels - 1, k.constant(0))
        terms.of_row(row, add, prefetches=False)
        with k.range(indptr[row], at.value) as place:
            marks[0][indices[place] >> WORD_BITS] = 0
