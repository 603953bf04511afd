"""Products that visit only the entries of a pattern."""

from __future__ import annotations

from matfuse.loops.builder import Kernel
from matfuse.loops.fused.dense_products import dot_products
from matfuse.loops.fused.tiles import Entries, Pattern, Rows, is_one
from matfuse.loops.values import LINE, Value

VECTORS_AT_ONCE = 8
ENTRIES_AHEAD = 16


def dots(k: Kernel, U: Rows, V: Rows, out: Entries) -> None:
    """U %*% t(V) at the entries. A row's last vector runs over into the next row, which overwrites it."""
    columns = out.pattern.columns
    with out.pattern.each_row(k) as (i, first, end), k.range(first, end, k.lanes) as p:
        for lane in range(k.lanes):
            _fetch_ahead(k, V, out.pattern, p + lane)
        entries = [k.smaller(p + lane, end - 1) if lane else p for lane in range(k.lanes)]
        out.cells[p] = dot_products(k, U.row(i), [V.row(columns[entry]) for entry in entries], U.width)


def multiply(k: Kernel, A: Entries, B: Rows, out: Rows, cold: bool) -> None:
    """out = A %*% B: each row is a weighted sum of rows of B."""
    with A.pattern.each_row(k) as (i, first, end):
        for run in k.vectors(0, B.width, VECTORS_AT_ONCE):
            sums = [k.variable(k.constant(0, out.cells.element), lanes) for _, lanes in run]
            with k.range(first, end) as p:
                if cold:
                    _fetch_ahead(k, B, A.pattern, p)
                weight, row = A.cells[p], B.row(A.pattern.columns[p])
                for total, (j, lanes) in zip(sums, run):
                    total.value = k.multiply_add(weight, row.load(j, lanes), total.value)
            for total, (j, _) in zip(sums, run):
                out.row(i)[j] = total.value


def accumulate(k: Kernel, A: Entries, B: Rows, total: Rows) -> None:
    """total += t(A) %*% B: each row of B is scattered, weighted, over rows of the total."""
    with A.pattern.each_row(k) as (i, first, end):
        for run in k.vectors(0, B.width, VECTORS_AT_ONCE):
            vectors = [B.row(i).load(j, lanes) for j, lanes in run]
            # A zero in a vector adds nothing, as for most rows under a hinge loss.
            stop = k.where(vectors[0] == 0.0, first, end) if is_one(B.width) else end
            with k.range(first, stop) as p:
                _fetch_ahead(k, total, A.pattern, p)
                weight, row = A.cells[p], total.row(A.pattern.columns[p])
                for vector, (j, lanes) in zip(vectors, run):
                    row[j] = k.multiply_add(weight, vector, row.load(j, lanes))


def _fetch_ahead(k: Kernel, rows: Rows, pattern: Pattern, entry: Value) -> None:
    """Ask early for the row that a later entry will need: the processor cannot guess which."""
    if not is_one(rows.width):
        row = rows.row(pattern.columns[k.smaller(entry + ENTRIES_AHEAD, pattern.last_readable)])
        for j in range(0, rows.width if isinstance(rows.width, int) else 2 * LINE, LINE):
            row.prefetch(j)
