"""Moving values between spaces: merging patterns, sampling dense rows, and spreading entries out again."""

from __future__ import annotations

from typing import NamedTuple

from matfuse.loops.builder import Kernel
from matfuse.loops.fused.tiles import Entries, Pattern, Rows, fill, is_one
from matfuse.loops.ir import BITS, BYTES, I64
from matfuse.loops.values import Pointer, Value


class Union(NamedTuple):
    pattern: Pattern
    sides: tuple[Pattern, Pattern]
    places: tuple[Pointer, Pointer]  # for each entry of each side, its number in the union


def merge(k: Kernel, union: Union) -> None:
    """Fill in the union. Which side comes next is unpredictable, so no branch depends on it."""
    (left, right), (left_places, right_places), out = union.sides, union.places, union.pattern
    count = k.variable(0)
    out.starts[0] = 0
    with left.each_row(k) as (i, left_first, left_end):
        p, q, right_end = k.variable(left_first), k.variable(right.starts[i]), right.starts[i + 1]
        with k.when(_are_same(left, right)) as otherwise:
            with k.range(left_first, left_end) as entry:
                out.columns[count.value] = left.columns[entry]
                left_places[entry] = right_places[entry] = count.value
                count.value += 1
            otherwise()
            with k.loop() as go_on_while:
                go_on_while((p.value < left_end) & (q.value < right_end))
                a, b = left.columns[p.value], right.columns[q.value]
                out.columns[count.value] = k.smaller(a, b)
                # The larger is written again later.
                left_places[p.value] = right_places[q.value] = count.value
                count.value += 1
                p.value += (a <= b).to(I64)
                q.value += (b <= a).to(I64)
            for side, places, at, end in (
                (left, left_places, p, left_end),
                (right, right_places, q, right_end),
            ):
                with k.range(at.value, end) as entry:
                    out.columns[count.value] = side.columns[entry]
                    places[entry] = count.value
                    count.value += 1
        out.starts[i + 1] = count.value


def place(k: Kernel, side: Entries, places: Pointer, out: Entries) -> None:
    fill(k, out.cells, out.pattern.first, out.pattern.end)
    with k.range(side.pattern.first, side.pattern.end) as p:
        out.cells[places[p]] = side.cells[p]


def look_up(k: Kernel, source: Entries, out: Entries) -> None:
    wanted, stored = out.pattern, source.pattern
    with k.when(_are_same(wanted, stored)) as otherwise:
        for [(j, lanes)] in k.vectors(wanted.first, wanted.end):
            out.cells[j] = source.cells.load(j, lanes)
        otherwise()
        fill(k, out.cells, wanted.first, wanted.end)
        with wanted.each_row(k) as (i, first, end):
            p, q, stored_end = k.variable(first), k.variable(stored.starts[i]), stored.starts[i + 1]
            with k.loop() as go_on_while:
                go_on_while((p.value < end) & (q.value < stored_end))
                a, b = wanted.columns[p.value], stored.columns[q.value]
                bits = BITS[BYTES[out.cells.element]]
                out.cells.viewed_as(bits)[p.value] = source.cells.viewed_as(bits)[q.value] & -(a == b).to(
                    bits
                )
                p.value += (a <= b).to(I64)
                q.value += (b <= a).to(I64)


def sample_row(k: Kernel, row: Pointer, out: Entries) -> None:
    with k.range(out.pattern.first, out.pattern.end) as p:
        out.cells[p] = row[out.pattern.columns[p]]


def sample(k: Kernel, dense: Rows, out: Entries) -> None:
    with out.pattern.each_row(k) as (i, first, end):
        if is_one(dense.width):
            repeated = dense.cells[i].spread(2 * k.lanes)
            with k.range(first, end, repeated.lanes) as p:
                out.cells[p] = repeated  # runs over into the next row, which then overwrites it
        else:
            with k.range(first, end) as p:
                out.cells[p] = dense.row(i)[out.pattern.columns[p]]


def spread(k: Kernel, source: Entries, out: Rows) -> None:
    fill(k, out.cells, 0, source.pattern.rows * out.width)
    with source.pattern.each_row(k) as (i, first, end), k.range(first, end) as p:
        out.row(i)[source.pattern.columns[p]] = source.cells[p]


def append_nonzeros(
    k: Kernel, source: Entries, data: Pointer, columns: Pointer, lengths: Pointer, cursor: Pointer
) -> None:
    """Add the entries that are not zero to a sparse result, whose next free place is in `cursor`."""
    free = k.variable(cursor[0])
    with source.pattern.each_row(k) as (i, first, end):
        row_start = free.value
        with k.range(first, end) as p:
            data[free.value] = cell = source.cells[p]
            columns[free.value] = source.pattern.columns[p]
            free.value += (cell != 0.0).to(I64)
        lengths[i] = free.value - row_start
    cursor[0] = free.value


def _are_same(a: Pattern, b: Pattern) -> Value:
    return a.columns.is_same(b.columns) & a.starts.is_same(b.starts)
