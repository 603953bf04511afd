"""Systems of a few unknowns, alone or in batches, by elimination in registers. Larger ones are LAPACK's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.foresight import note_plain, typical
from matfuse.compiler.python.kinds import LONGEST_SHORT
from matfuse.compiler.python.memory import allocate, on_stack
from matfuse.compiler.python.nests import each_index
from matfuse.compiler.python.operands import array, broadcast, defines, expect, require_equal
from matfuse.compiler.python.runs import Index, read, write
from matfuse.compiler.python.samples import order_given_by
from matfuse.compiler.python.scans import stored
from matfuse.compiler.python.values import Array, Scalar
from matfuse.loops.ir import F64, MASK
from matfuse.loops.values import Size, Value

# A determinant, over the product of the rows' largest cells. Below it, LAPACK decides.
LEAST_VOLUME = 1e-13

Rows = list[list[Value]]


def _eliminated(rows: Rows) -> tuple[Value, Value, Rows]:
    """Of a matrix with further columns: its determinant, whether that is far from 0, and the solutions."""
    k, count = current().k, len(rows)
    scale = reduce(
        Value.__mul__, [reduce(k.larger, [k.intrinsic("fabs", each) for each in row[:count]]) for row in rows]
    )
    determinant, inverses = k.constant(1.0, F64), []
    for column, top in enumerate(rows):
        for row in rows[column + 1 :]:
            swaps = k.intrinsic("fabs", row[column]) > k.intrinsic("fabs", top[column])
            determinant = k.where(swaps, -determinant, determinant)
            for at in range(column, len(top)):
                top[at], row[at] = k.where(swaps, row[at], top[at]), k.where(swaps, top[at], row[at])
        determinant = determinant * top[column]
        inverses.append(1.0 / top[column])
        for row in rows[column + 1 :]:
            ratio = row[column] * inverses[column]
            row[column + 1 :] = [
                own - ratio * other for own, other in zip(row[column + 1 :], top[column + 1 :])
            ]
    solved: Rows = []
    for column, row in reversed([*enumerate(rows)]):
        rest = row[count:]
        for factor, later in zip(row[column + 1 : count], solved):
            rest = [own - factor * other for own, other in zip(rest, later)]
        solved.insert(0, [each / row[column] for each in rest])
    size = k.intrinsic("fabs", determinant)
    zero = sum([each * 0.0 for row in solved for each in row], size * 0.0)  # or NaN, if one is not finite
    return determinant, size + zero > k.larger(LEAST_VOLUME * scale, 1e-290), solved


def _side(a: Any) -> int:
    expect(array(a).ndim > 1 and a.dtype.kind == "f" and all(isinstance(size, int) for size in a.shape[-2:]))
    expect(0 < a.shape[-1] == a.shape[-2] <= LONGEST_SHORT)
    return typical(stored(a).shape[-1])


def _for_each(
    a: Array,
    batch: Sequence[Size],
    beside: Callable[[Index, int], list[Value]],
    keep: Callable[[Index, Value, Rows], None],
) -> None:
    """`beside` gives a row's further columns, and `keep` takes a determinant and the solutions."""
    cx, side = current(), _side(a)
    is_regular = on_stack(1, np.dtype(bool))
    write(is_regular, (0,), cx.k.constant(1, MASK))

    def solve(index: Index) -> None:
        rows = [
            [read(a, (*index, row, at)).to(F64) for at in range(side)] + beside(index, row)
            for row in range(side)
        ]
        determinant, is_sound, solved = _eliminated(rows)
        keep(index, determinant, solved)
        with cx.k.when(~is_sound):
            write(is_regular, (0,), cx.k.constant(0, MASK))

    note_plain(batch, 0, 800 * side)
    each_index(batch, range(len(batch)), solve, 6 * side**3)
    cx.require(read(is_regular, (0,)))


def _solved(a: Array, result: Array, beside: Callable[[Index, int], list[Value]], rank: int = 2) -> Array:
    """`rank` is that of each solution."""

    def keep(index: Index, _: Value, solved: Rows) -> None:
        for row, cells in enumerate(solved):
            for column, cell in enumerate(cells):
                write(result, (*index, *(row, column)[:rank]), cell)

    _for_each(a, result.shape[:-rank], beside, keep)
    return result


@defines(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    side, rank = _side(a), min(array(b).ndim, 2)
    columns = b.shape[-1] if rank == 2 else 1
    expect(b.dtype == a.dtype and isinstance(columns, int) and 0 < columns <= LONGEST_SHORT)
    require_equal(stored(b).shape[-rank], side)
    shape = [*broadcast(a.shape[:-2], b.shape[:-2]), *(side, columns)[:rank]]

    def beside(index: Index, row: int) -> list[Value]:
        return [read(b, (*index, *(row, column)[:rank])).to(F64) for column in range(columns)]

    return _solved(a, allocate(shape, a.dtype, order_given_by(np.linalg.solve, [a, b])), beside, rank)


@defines(np.linalg.inv)
def inv(a: Any) -> Array:
    k, side = current().k, _side(a)
    result = allocate(a.shape, a.dtype, order_given_by(np.linalg.inv, [a]))
    return _solved(a, result, lambda _, row: [k.constant(float(row == at), F64) for at in range(side)])


@defines(np.linalg.det)
def det(a: Any) -> Any:
    _side(a)
    result = allocate(a.shape[:-2], a.dtype, order_given_by(np.linalg.det, [a]))
    _for_each(a, result.shape, lambda *_: [], lambda index, determinant, _: write(result, index, determinant))
    return result if result.ndim else Scalar(a.dtype.type, read(result))
