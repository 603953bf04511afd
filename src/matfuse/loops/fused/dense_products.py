"""Thin products of dense tiles, with the running sums held in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from matfuse.ir.facts import FLOAT64
from matfuse.loops.builder import Kernel
from matfuse.loops.fused.folds import Fold
from matfuse.loops.fused.lookahead import Lookahead
from matfuse.loops.fused.tiles import Rows, is_one
from matfuse.loops.values import Pointer, Size, Value
from matfuse.ops.core.arithmetic import ADD

MOST_ROWS_AT_ONCE = 8


def multiply(k: Kernel, A: Rows, B: Rows, out: Rows, rows: Value, ahead: Lookahead) -> None:
    """out = A %*% B."""
    if not is_one(out.width):
        blocked(k, out, rows, A.cells, (A.width, 1), B, A.width, ahead, adding=False)
        return
    whole = rows - rows % k.lanes
    for start, stop, count in ((0, whole, k.lanes), (whole, rows, 1)):
        with k.range(start, stop, count) as i:
            first = A.row(i)
            out.cells[i] = dot_products(
                k, B.cells, [first + r * A.width for r in range(count)], A.width, ahead
            )


def accumulate(
    k: Kernel, A: Rows, B: Rows, total: Pointer, rows: Value, ahead: Lookahead, upper: bool
) -> None:
    """total += t(A) %*% B. Vectors run along the rows of B.

    If `upper`, only the blocks that touch the upper triangle are computed.
    """
    if not is_one(B.width):
        blocked(
            k, Rows(total, B.width), A.width, A.cells, (1, A.width), B, rows, ahead, adding=True, upper=upper
        )
        return
    total[0] = total[0] + dot_products(k, A.cells, [B.cells], rows)


def dot_products(
    k: Kernel, shared: Pointer, others: Sequence[Pointer], length: Size, ahead: Lookahead | None = None
) -> Value:
    """A lane for the dot product of `shared` with each of the others: one, or a whole vector of them."""
    sums = [k.variable(k.constant(0, shared.element), k.lanes) for _ in others]
    for run in k.vectors(0, length, most=8 if isinstance(length, int) and length <= 8 * k.lanes else 1):
        for j, lanes in run:
            if ahead:
                ahead.advance(lanes * len(others))
            x = shared.load(j, lanes).padded(k.lanes, 0.0)
            for total, other in zip(sums, others):
                total.value = k.multiply_add(x, other.load(j, lanes).padded(k.lanes, 0.0), total.value)
    fold = Fold(k, ADD, FLOAT64, compensates=False)  # which only adds, and so serves every dtype
    return fold.across_lanes(*[(total.value,) for total in sums])[0]


def blocked(
    k: Kernel,
    C: Rows,
    rows: Size,
    A: Pointer,
    strides: tuple[Size, Size],
    B: Rows,
    depth: Size,
    ahead: Lookahead | None = None,
    adding: bool = False,
    upper: bool = False,
) -> None:
    """C[i, j] (+)= the sum over p of A[i, p] * B[p, j], for a block of C that fills the registers."""
    for run in k.vectors(0, C.width, _vectors_at_once(k, rows, C.width)):
        most_rows = _rows_at_once(k, len(run))
        for block in _row_blocks(k, k.constant(run[-1][0] + run[-1][1]) if upper else rows, most_rows):
            of_A, of_C = [A + i * strides[0] for i in block], [C.row(i) + run[0][0] for i in block]
            of_B, pieces = B.cells + run[0][0], [(at * k.lanes, lanes) for at, (_, lanes) in enumerate(run)]
            sums = [[k.variable(k.constant(0, A.element), lanes) for _, lanes in pieces] for _ in of_C]
            with k.range(0, depth) as p:
                if ahead:
                    ahead.advance(len(block) * sum(lanes for _, lanes in run))
                row_of_B, along = of_B + p * B.width, p * strides[1]
                right = [row_of_B.load(j, lanes) for j, lanes in pieces]
                for row, totals in zip(of_A, sums):
                    left = row[along]
                    spread = {lanes: left.spread(lanes) for lanes in {vector.lanes for vector in right}}
                    for total, vector in zip(totals, right):
                        total.value = k.multiply_add(spread[vector.lanes], vector, total.value)
            # All is loaded first, since the last block may repeat a row. Adding last also loses fewer digits.
            results = [
                (row, j, total.value + row.load(j, lanes) if adding else total.value)
                for row, totals in zip(of_C, sums)
                for total, (j, lanes) in zip(totals, pieces)
            ]
            for row, j, result in results:
                row[j] = result


def _rows_at_once(k: Kernel, vectors: int) -> int:
    """As many as leave a register for each vector of B, and one for a cell of A."""
    return max(1, min((k.target.registers - 1) // vectors - 1, MOST_ROWS_AT_ONCE))


def _vectors_at_once(k: Kernel, rows: Size, width: Size) -> int:
    """The block's width: one that keeps the multipliers busy, and if possible needs no second loop."""
    if isinstance(rows, int) and rows < 4:
        return min((k.target.registers - 1) // (rows + (rows > 1)), 8)
    usual = 3 if k.target.registers == 16 else 4
    if isinstance(width, int):
        for vectors in (usual, 2, 5):
            if width <= vectors * k.lanes or width % (vectors * k.lanes) == 0:
                return vectors
    return usual


def _row_blocks(k: Kernel, rows: Size, most: int) -> Iterator[Sequence[Size]]:
    """Cover the rows with blocks of up to `most`, as `Kernel.vectors` covers columns.

    Where their number is not constant, the last block repeats the last row, which needs no code of its own.
    """
    if isinstance(rows, int):
        size = -(-rows // -(-rows // most))
        with k.range(0, rows - rows % size, size) as i:
            yield [i + r for r in range(size)]
        if rows % size:
            yield range(rows - rows % size, rows)
        return
    last = rows - 1
    with k.range(0, rows, most) as i:
        yield [k.smaller(i + r, last) if r else i for r in range(most)]
