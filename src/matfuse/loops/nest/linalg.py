"""Dense products and linear systems: inline while they are small, and else through BLAS and LAPACK.

Loading those takes a fifth of a second. Until that pays, the inline code serves every size.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from matfuse.loops.fused import dense_products
from matfuse.loops.fused.tiles import Rows, fill, is_one
from matfuse.loops.ir import F64, I8, I32
from matfuse.loops.nest import scans
from matfuse.loops.nest import words as w
from matfuse.loops.nest.builders import BlockBuilder, Nanoseconds
from matfuse.loops.nest.checks import is_same, known
from matfuse.loops.nest.tensors import Formula, Reader, Tensor
from matfuse.loops.values import Operand, Pointer, Size, Value
from matfuse.ops.core.arithmetic import ABS, DIVIDE, MAXIMUM, MULTIPLY, SUBTRACT

NANOSECONDS_PER_PRODUCT = 0.045
LEAST_FOR_BLAS = 2e5  # nanoseconds inline
NANOSECONDS_PER_ELIMINATION = 0.1
LEAST_FOR_LAPACK = 2e4
# A solution this many times larger than its system suggests may mean a singular one. The reference judges it.
SUSPECT_GROWTH = 1e11
ROWS_IN_A_SHARE = 2
BAND = 128


def product(b: BlockBuilder, A: Tensor, B: Tensor, key: Hashable = None) -> Tensor:
    """Of two matrices, neither of which is a vector."""
    (rows, depth), cols = A.sizes, B.sizes[1]
    time = b.charge(NANOSECONDS_PER_PRODUCT, rows, depth, cols, could_be_avoided=True)
    A = A if _has_lines(A, 0) or _has_lines(A, 1) else scans.evaluated(b, A)
    B = B if _has_lines(B, 1) else scans.evaluated(b, B)
    result = b.new((rows, cols), key)

    def inline() -> None:
        """A long inner axis is taken in bands, so that the rows of B which each block reads stay in cache."""
        k, (down, across), is_deep = b.k, A.place.strides, not (isinstance(depth, int) and depth <= 2 * BAND)
        with b.shared(rows, time, ROWS_IN_A_SHARE) as (top, bottom):
            out, height = Rows(result.place.cells + top * cols, cols), known(bottom - top)
            if is_deep:
                fill(k, out.cells, 0, known(height * cols))
            with k.range(0, depth, BAND if is_deep else depth) as first:
                left = A.place.cells + top * down + first * across
                right = Rows(B.place.cells + first * B.place.strides[0], B.place.strides[0])
                band = k.smaller(BAND, depth - first) if is_deep else depth
                dense_products.blocked(k, out, height, left, (down, across), right, band, adding=is_deep)

    def dgemm(routine: Pointer) -> None:
        """BLAS works by columns, so it is given t(B) %*% t(A)."""
        is_by_rows = _has_lines(A, 1)
        plain, how = _given(b, ord("N"), I8), _given(b, ord("N" if is_by_rows else "T"), I8)
        n, m, p, ldb, lda = [
            _given(b, size)
            for size in (cols, rows, depth, B.place.strides[0], A.place.strides[not is_by_rows])
        ]
        one, zero, C = _given(b, 1.0, F64), _given(b, 0.0, F64), result.place.cells
        b.k.call_address(
            routine, plain, how, n, m, p, one, B.place.cells, ldb, A.place.cells, lda, zero, C, n
        )

    _by_library_if_long(b, w.DGEMM, time, LEAST_FOR_BLAS, (rows, depth, cols), dgemm, inline)
    return result


def solve(b: BlockBuilder, A: Tensor, B: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on the two side by side."""
    k, n, width = b.k, A.sizes[0], B.sizes[1]
    b.require(n > 0)
    b.require(width > 0)
    time = b.charge(NANOSECONDS_PER_ELIMINATION, n, n, n + 3 * width, could_be_avoided=True)
    both = b.new((n, known(n + width)))
    square, X = both.window((0, 0), (n, n)), both.window((0, n), (n, width))
    scans.fill(b, square, A)
    scans.fill(b, X, B)
    scale = scans.fold_all(b, MAXIMUM, _magnitudes(square)) * (k.constant(n * n).to(F64) / SUSPECT_GROWTH)
    given = scans.fold_axis(b, MAXIMUM, _magnitudes(X), 0)
    given = given if given.is_whole else scans.evaluated(b, given)

    def dgesv(routine: Pointer) -> None:
        columns, pivots, problem = scans.evaluated(b, both.transposed), b.new((n, 1)), _given(b, 0)
        side, first = _given(b, n), columns.place.cells
        k.call_address(
            routine, side, _given(b, width), first, side, pivots.place.cells, first + n * n, side, problem
        )
        b.require(problem[0] == 0)
        scans.fill(b, X, columns.window((n, 0), (width, n)).transposed)

    _by_library_if_long(b, w.DGESV, time, LEAST_FOR_LAPACK, (n,), dgesv, lambda: _eliminate(b, both))
    found = scans.fold_axis(b, MAXIMUM, _magnitudes(X), 0)
    with k.range(0, width) as j:
        cell = Reader(k, 0, j)
        b.require(cell[found.cells] * scale <= cell[given.cells])  # which NaN, after a zero pivot, fails too
    return X


def _eliminate(b: BlockBuilder, both: Tensor) -> None:
    k, (n, total) = b.k, both.sizes

    def cell(i: Size, j: Size) -> Value:
        return Reader(k, i, j)[both.cells]

    def row(i: Size, left: Size) -> Tensor:
        return both.window((i, left), (1, known(total - left)))

    def subtract(i: Size, times: Value, pivot: Size, left: Size) -> None:
        target = row(i, left)
        cells = Formula(SUBTRACT, (target.cells, Formula(MULTIPLY, (times, row(pivot, left).cells))))
        scans.fill(b, target, replace(target, cells=cells), is_shared=False)

    with k.range(0, n) as p:
        best, largest = k.variable(p), k.variable(-1.0)
        with k.range(p, n) as i:
            size = k.intrinsic("fabs", cell(i, p))
            best.value, largest.value = (
                k.where(size > largest.value, i, best.value),
                k.larger(size, largest.value),
            )
        b.require(largest.value > 0)
        with k.when((other := best.value) != p), k.range(p, total) as j:
            Reader(k, p, j)[both.place], Reader(k, other, j)[both.place] = cell(other, j), cell(p, j)
        with k.range(p + 1, n) as i:
            subtract(i, cell(i, p) / cell(p, p), p, p + 1)
    with k.range(0, n) as done:
        target = row(p := n - 1 - done, n)
        scans.fill(
            b, target, replace(target, cells=Formula(DIVIDE, (target.cells, cell(p, p)))), is_shared=False
        )
        with k.range(0, p) as i:
            subtract(i, cell(i, p), p, n)


def _by_library_if_long(
    b: BlockBuilder,
    word: int,
    time: Nanoseconds,
    least: float,
    sizes: tuple[Size, ...],
    call: Callable[[Pointer], None],
    inline: Callable[[], None],
) -> None:
    k, is_long = b.k, b.is_long(time, least)
    with k.section() as done:
        if is_long is not None:
            for size in sizes:
                is_long &= k.constant(size) > 1
            with k.when(is_long):
                with k.when(b.words[word] != 0):
                    call(b.words.pointer(word))
                    k.leave(done)
                b.count_time(w.FOR_BLAS, time)
        inline()


def _given(b: BlockBuilder, value: Operand, element: str = I32) -> Pointer:
    """Fortran takes every argument by its address."""
    (cell := b.k.local_array(1, element))[0] = value
    return cell


def _has_lines(X: Tensor, axis: int) -> bool:
    """Whether it is in memory and contiguous along that axis, as BLAS wants it."""
    return X.is_in_memory and is_one(X.place.strides[axis]) and not is_same(X.place.strides[1 - axis], 0)


def _magnitudes(X: Tensor) -> Tensor:
    return Tensor(X.sizes, Formula(ABS, (X.cells,)))
