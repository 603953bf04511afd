"""Reading rows of a sparse matrix. Sums, products and updates visit only their entries."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from matfuse.ir.facts import FLOAT64
from matfuse.loops.fused.folds import Accumulator, Fold
from matfuse.loops.fused.tiles import Entries
from matfuse.loops.ir import F64
from matfuse.loops.nest import scans
from matfuse.loops.nest.builders import BlockBuilder
from matfuse.loops.nest.tensors import Formula, Pair, Reader, SparseRows, Tensor
from matfuse.loops.values import Size, Value
from matfuse.ops.core.arithmetic import ADD, MULTIPLY

NANOSECONDS_PER_ENTRY = 1.5
NANOSECONDS_PER_SEARCH = 10
NANOSECONDS_PER_ZERO = 0.3  # with the time that its readers will spend on it


def as_tensor(rows: SparseRows) -> Tensor:
    return Tensor(rows.sizes, rows, rows)


def some_rows(b: BlockBuilder, rows: SparseRows, top: Size, count: Size) -> SparseRows:
    cells, pattern = rows.entries
    part = pattern._replace(starts=pattern.starts + top, rows=b.k.constant(count))
    return SparseRows(Entries(cells, part), (count, rows.sizes[1]), rows.source)


@contextmanager
def each_entry(b: BlockBuilder, value: Tensor, cells_each: Size = 1) -> Iterator[Reader]:
    """Gives a reader at each cell of the matrix's pattern."""
    assert value.pattern
    k, pattern = b.k, value.pattern.entries.pattern
    is_indicator = value.pattern.is_indicator
    steps = pattern.rows if is_indicator else pattern.end - pattern.first + pattern.rows
    each = NANOSECONDS_PER_ENTRY + scans.NANOSECONDS_PER_ADDITION * k.lanes * value.cost
    b.charge(each, steps, (cells_each + (k.lanes - 1)) // k.lanes, could_be_avoided=not is_indicator)
    with (
        k.range(0, value.pattern.sizes[0]) as row,
        nullcontext(row) if is_indicator else k.range(pattern.starts[row], pattern.starts[row + 1]) as at,
    ):
        col = pattern.columns[at]
        yield Reader(k, *((col, row) if value.is_flipped else (row, col)), 1, at)


def zeros(b: BlockBuilder, sizes: Pair, key: Hashable = None) -> Tensor:
    """To hold something sparse, which the interpreter would not spread out."""
    b.charge(NANOSECONDS_PER_ZERO, *sizes, could_be_avoided=True)
    return scans.evaluated(b, Tensor(sizes, b.k.constant(0.0, F64)), key)


def spread(b: BlockBuilder, value: Tensor, key: Hashable = None) -> Tensor:
    """With all its cells."""
    result = zeros(b, value.sizes, key)
    with each_entry(b, value) as cell:
        cell[result.place] = cell[value.cells]
    return result


def total(b: BlockBuilder, value: Tensor) -> Value:
    so_far = Accumulator(Fold(b.k, ADD, FLOAT64), 1)
    with each_entry(b, value) as cell:
        so_far.add(cell[value.cells])
    return so_far.fold.result(so_far.state)


def totals(b: BlockBuilder, value: Tensor, axis: int, key: Hashable = None) -> Tensor:
    """The sums along an axis."""
    k, fold, length = b.k, Fold(b.k, ADD, FLOAT64), value.sizes[1 - axis]
    so_far, result = zeros(b, (2, length)).place.cells, b.new((length, 1) if axis else (1, length), key)
    with each_entry(b, value) as cell:
        at = cell.i if axis else cell.j
        fold.store(so_far, at, length, fold.add(fold.load(so_far, at, length), cell[value.cells]))
    for [(at, lanes)] in k.vectors(0, length):
        result.place.cells[at] = fold.result(fold.load(so_far, at, length, lanes))
    return result


def product(b: BlockBuilder, A: Tensor, B: Tensor, key: Hashable = None) -> Tensor:
    """A %*% B, where one has a pattern and the other is in memory. An indicator gathers or scatters."""
    sizes, is_turned = (A.sizes[0], B.sizes[1]), not A.pattern
    A, B = (B.transposed, A.transposed) if is_turned else (A, B)
    assert A.pattern
    gathers, width = A.pattern.is_indicator and not A.is_flipped, B.sizes[1]
    if A.pattern.is_indicator:
        result = (
            b.new(sizes, key) if gathers else scans.evaluated(b, Tensor(sizes, b.k.constant(0.0, F64)), key)
        )
    else:
        result = zeros(b, sizes, key)
    rows = result.transposed if is_turned else result
    with each_entry(b, A, width) as cell:
        target, row = rows.window((cell.i, 0), (1, width)), B.window((cell.j, 0), (1, width))
        term = Formula(MULTIPLY, (cell[A.cells], row.cells))
        total = term if gathers else Formula(ADD, (target.cells, term))
        scans.fill(b, target, replace(target, cells=total), is_shared=False)
    return result


def window(b: BlockBuilder, rows: SparseRows, left: Size, width: Size, key: Hashable = None) -> Tensor:
    """Some columns, with all their cells."""
    k, (cells, pattern), height = b.k, rows.entries, rows.sizes[0]
    if isinstance(height, int) and isinstance(width, int) and height == width == 1:
        found, at = k.variable(0.0), _first_from(b, rows, 0, left)
        with k.when(at < pattern.starts[1]):
            found.value = k.where(pattern.columns[at] == left, cells[at], 0.0)
        return Tensor((1, 1), found.value)
    result = zeros(b, (height, width), key)
    b.charge(NANOSECONDS_PER_SEARCH, height, could_be_avoided=True)
    with (
        k.range(0, height) as i,
        k.section() as passed,
        k.range(_first_from(b, rows, i, left), pattern.starts[i + 1]) as at,
    ):
        j = pattern.columns[at] - left
        k.leave(passed, unless=j < width)
        Reader(k, i, j)[result.place] = cells[at]
    return result


def _first_from(b: BlockBuilder, rows: SparseRows, i: Size, col: Size) -> Value:
    """The first entry of a row that is in that column or a later one."""
    k, pattern = b.k, rows.entries.pattern
    low, high = k.variable(pattern.starts[i]), k.variable(pattern.starts[i + 1])
    with k.loop() as go_on_while:
        go_on_while(low.value < high.value)
        middle = low.value + high.value >> 1
        is_before = pattern.columns[middle] < col
        low.value, high.value = (
            k.where(is_before, middle + 1, low.value),
            k.where(is_before, high.value, middle),
        )
    return low.value
