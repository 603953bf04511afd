"""Row and column aggregates of values that equal a background everywhere outside a pattern."""

from __future__ import annotations

from matfuse.loops.fused.folds import Accumulator, Fold
from matfuse.loops.fused.tiles import Entries
from matfuse.loops.ir import I64
from matfuse.loops.values import Pointer, Size, Value


def fold_rows(fold: Fold, source: Entries, background: Value | None, width: Size, out: Pointer) -> None:
    """A background of None changes nothing."""
    with source.pattern.each_row(fold.k) as (i, first, end):
        total = Accumulator(fold, 1)
        with fold.k.range(first, end) as p:
            total.add(source.cells[p])
        if background is not None:
            total.add_repeated(background, width - (end - first))
        out[i] = fold.result(total.state)


def fold_columns(fold: Fold, source: Entries, width: Size, totals: Pointer, counts: Pointer | None) -> None:
    """`counts` learns how many entries each column has, for `add_background`."""
    with fold.k.range(source.pattern.first, source.pattern.end) as p:
        j = source.pattern.columns[p]
        fold.store(totals, j, width, fold.add(fold.load(totals, j, width), source.cells[p]))
        if counts is not None:
            counts[j] += 1


def add_background(
    fold: Fold, background: Value, rows: Value, width: Size, totals: Pointer, counts: Pointer
) -> None:
    assert counts.element == I64
    with fold.k.range(0, width) as j:
        fold.store(
            totals, j, width, fold.add_repeated(fold.load(totals, j, width), background, rows - counts[j])
        )
