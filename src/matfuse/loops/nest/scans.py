"""The loops that evaluate a matrix's expression: to store its cells, or to fold them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from matfuse.ir.facts import FLOAT64
from matfuse.loops.fused.cells import LONG_CHAIN
from matfuse.loops.fused.folds import Accumulator, Fold
from matfuse.loops.fused.tiles import is_one
from matfuse.loops.nest.builders import BlockBuilder
from matfuse.loops.nest.checks import known
from matfuse.loops.nest.tensors import Cells, Formula, Pair, Reader, Tensor, cannot_be_negative, parts
from matfuse.loops.values import LINE, Size, Value
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.core.map import Cellwise

NANOSECONDS_PER_ADDITION = 0.05  # or per load or store, in vectors and in cache
COMPENSATION = 5  # additions
LONGEST_PLAIN_SUM = 128  # of terms that cannot cancel, which lose next to nothing without compensation
LEAST_CHUNKED = 3000  # nanoseconds
CHUNKS_LOG2 = 3  # a long fold has 8 chunks on any number of threads, so that its rounding is always the same
ROWS_IN_A_BAND = 24
CHEAP = 12  # additions: an expression whose code is worth repeating for several rows or vectors


def fill(b: BlockBuilder, target: Tensor, value: Tensor, is_shared: bool = True) -> None:
    """Write a matrix with no pattern into a window, which it may read only cell for cell."""
    target, value = _along_rows([target, Tensor(target.sizes, value.cells)])
    k, (rows, cols), place = b.k, target.sizes, target.place
    is_slow = any(isinstance(part, Formula) and part.op.cost in LONG_CHAIN for part in parts(value.cells))
    width = k.lanes * (1 + is_slow) if is_one(place.strides[1]) or value.cost > CHEAP else 1
    time = b.charge(NANOSECONDS_PER_ADDITION * (value.cost + 2), rows, cols) if is_shared else 0.0
    with b.shared(_split(target.sizes), time, 2 * LINE if is_one(rows) else 1) as run:
        (top, bottom), (left, right) = _part(target.sizes, run)
        with k.range(top, bottom) as i:
            for [(j, lanes)] in k.vectors(left, right, width=width):
                cells = Reader(k, i, j, lanes)
                cells[place] = cells[value.cells]


def evaluated(b: BlockBuilder, value: Tensor, key: Hashable = None) -> Tensor:
    """A copy in new memory, row after row."""
    fill(b, result := b.new(value.sizes, key), value)
    return result


def fold_all(b: BlockBuilder, op: Cellwise, value: Tensor, compensates: bool = True) -> Value:
    (value,) = _along_rows([value])
    k, (rows, cols) = b.k, value.sizes
    fold = _fold(b, op, value.cells, known(rows * cols), compensates)
    time = b.charge(_nanoseconds(fold, value), rows, cols)

    def over(run: Pair) -> Accumulator:
        (top, bottom), (left, right) = _part(value.sizes, run)
        total = Accumulator(fold, _lanes(k.lanes, cols))
        with k.range(top, bottom) as i:
            for [(j, lanes)] in k.vectors(left, right):
                _add(total, Reader(k, i, j, lanes), value.cells)
        return total

    length = _split(value.sizes)
    if (is_long := b.is_long(time, LEAST_CHUNKED)) is None:
        return fold.result(over((0, length)).total())
    shift, most = k.where(is_long, CHUNKS_LOG2, 0), 1 << CHUNKS_LOG2
    chunks, totals = k.constant(1) << shift, k.local_array(LINE * most)
    with b.shared(chunks, time) as (first, stop), k.range(first, stop) as chunk:
        run = length * chunk >> shift, length * (chunk + 1) >> shift
        fold.store(totals, chunk * LINE, 1, over(run).total())
    total = Accumulator(fold, 1)
    with k.range(0, chunks) as chunk:
        total.state = fold.join(total.state, fold.load(totals, chunk * LINE, 1))
    return fold.result(total.state)


def fold_axis(
    b: BlockBuilder, op: Cellwise, value: Tensor, axis: int, key: Hashable = None, compensates: bool = True
) -> Tensor:
    """The result keeps that axis, with size 1."""
    if op is not ADD:
        b.require(value.sizes[axis] > 0)
    if is_one(value.sizes[axis]):
        return value
    if is_one(value.sizes[1 - axis]):
        return Tensor((1, 1), fold_all(b, op, value, compensates))
    result = b.new((1, value.sizes[1]) if axis == 0 else (value.sizes[0], 1), key)
    if _prefers_columns([value]):
        value, axis = value.transposed, 1 - axis
    fold = _fold(b, op, value.cells, value.sizes[axis], compensates)
    (_fold_rows if axis else _fold_columns)(b, fold, value, result)
    return result


def running(b: BlockBuilder, op: Cellwise, value: Tensor, axis: int, key: Hashable = None) -> Tensor:
    """Each cell folded with those before it."""
    k, result, fold = b.k, b.new(value.sizes, key), Fold(b.k, op, FLOAT64)
    target, value = (result.transposed, value.transposed) if axis else (result, value)
    b.charge(_nanoseconds(fold, value), *value.sizes, could_be_avoided=True)
    for [(j, lanes)] in k.vectors(0, value.sizes[1]):
        total = Accumulator(fold, lanes)
        with k.range(0, value.sizes[0]) as i:
            total.add((cells := Reader(k, i, j, lanes))[value.cells])
            cells[target.place] = fold.result(total.state)
    return result


def _fold_rows(b: BlockBuilder, fold: Fold, value: Tensor, result: Tensor) -> None:
    """Several rows at once if that is little code. Folding their lanes together then gives a vector."""
    k, (rows, cols) = b.k, value.sizes
    is_narrow = isinstance(cols, int) and cols <= LONGEST_PLAIN_SUM
    count = k.lanes if value.cost <= CHEAP and (is_narrow or fold.parts == 1) else 1
    time = b.charge(_nanoseconds(fold, value), rows, cols)
    last = rows - 1
    with b.shared(rows, time, count) as (top, bottom), k.range(top, bottom, count) as i:
        block = [k.smaller(i + r, last) if r else i for r in range(count)]  # the last may repeat a row
        totals = [Accumulator(fold, k.lanes if count > 1 else _lanes(k.lanes, cols)) for _ in block]
        for [(j, lanes)] in k.vectors(0, cols):
            for row, total in zip(block, totals):
                _add(total, Reader(k, row, j, lanes), value.cells)
        result.place.cells[i] = fold.result(fold.across_lanes(*[total.state for total in totals]))


def _fold_columns(b: BlockBuilder, fold: Fold, value: Tensor, result: Tensor) -> None:
    """A few rows at a time, since walking down long columns would fetch each page many times."""
    k, (rows, cols) = b.k, value.sizes
    time = b.charge(_nanoseconds(fold, value), rows, cols, could_be_avoided=True)
    most = 4 // fold.parts if value.cost <= CHEAP else 1
    so_far = b.new((fold.parts, cols)).place.cells
    with b.shared(cols, time, most * k.lanes) as (left, right):
        for [(j, lanes)] in k.vectors(left, right):
            fold.store(so_far, j, cols, Accumulator(fold, lanes).state)
        with k.range(0, rows, ROWS_IN_A_BAND) as top:
            bottom = k.smaller(top + ROWS_IN_A_BAND, rows)
            for run in k.vectors(left, right, most):
                totals = [Accumulator(fold, lanes) for _, lanes in run]
                for (j, lanes), total in zip(run, totals):
                    total.state = fold.load(so_far, j, cols, lanes)
                with k.range(top, bottom) as i:
                    for (j, lanes), total in zip(run, totals):
                        _add(total, Reader(k, i, j, lanes), value.cells)
                for (j, _), total in zip(run, totals):
                    fold.store(so_far, j, cols, total.state)
        for [(j, lanes)] in k.vectors(left, right):
            result.place.cells[j] = fold.result(fold.load(so_far, j, cols, lanes))


def _add(total: Accumulator, reader: Reader, cells: Cells) -> None:
    is_product = isinstance(cells, Formula) and cells.op is MULTIPLY and not cells.absorbing
    if isinstance(cells, Formula) and is_product and total.fold.op is ADD and total.fold.parts == 1:
        a, b = [reader[operand].padded(total.lanes, 0.0) for operand in cells.operands]
        total.state = (reader.k.multiply_add(a, b, total.state[0]),)
    else:
        total.add(reader[cells])


def _fold(b: BlockBuilder, op: Cellwise, cells: Cells, length: Size, compensates: bool) -> Fold:
    is_benign = isinstance(length, int) and length <= LONGEST_PLAIN_SUM and cannot_be_negative(cells)
    return Fold(b.k, op, FLOAT64, compensates and not is_benign)


def _nanoseconds(fold: Fold, value: Tensor) -> float:
    return NANOSECONDS_PER_ADDITION * (value.cost + (COMPENSATION if fold.parts > 1 else 0))


def _lanes(most: int, size: Size) -> int:
    return min(most, 1 << max(size - 1, 0).bit_length()) if isinstance(size, int) else most


def _prefers_columns(tensors: Sequence[Tensor]) -> bool:
    """Whether more of their leaves are contiguous down the columns than along the rows."""
    return sum([is_one(leaf.strides[0]) - is_one(leaf.strides[1]) for x in tensors for leaf in x.leaves]) > 0


def _along_rows(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Matrices of one shape, all turned so that vectors run along their rows: one long row if possible."""
    rows, cols = tensors[0].sizes
    if _prefers_columns(tensors) and not is_one(rows):
        tensors = [x.transposed for x in tensors]
    if all(x.is_flat for x in tensors):
        length = known(rows * cols)
        return [x.reshaped((1, length)) for x in tensors]
    return list(tensors)


def _split(sizes: Pair) -> Size:
    """Threads share the rows, or the cells of a single row."""
    return sizes[1] if is_one(sizes[0]) else sizes[0]


def _part(sizes: Pair, run: Pair) -> tuple[Pair, Pair]:
    return ((0, 1), run) if is_one(sizes[0]) else (run, (0, sizes[1]))
