"""Writing cells at computed positions, one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.folds import combiner, neutral_of, reduced
from matfuse.compiler.python.foresight import as_fast_in_numpy, typical
from matfuse.compiler.python.formulas import cost_of
from matfuse.compiler.python.maps import by_ufunc
from matfuse.compiler.python.memory import allocate
from matfuse.compiler.python.nests import LEAST_SHARED, Bounds, Nest
from matfuse.compiler.python.operands import larger, smaller
from matfuse.compiler.python.runs import Index, Run, read, write
from matfuse.compiler.python.scans import copy_cells, store_dear_parts, stored
from matfuse.compiler.python.values import Array, Term
from matfuse.loops.values import Size

MOST_COPIES = 16  # of a target, into which threads fold side by side
UPDATES_PER_CELL = 8  # of each copy, to repay clearing it and folding it in
MOST_COMPUTED = 8  # the cost of values that are computed one at a time


def scatter_cells(
    target: Term, shape: Sequence[Size], order: Sequence[int], values: Any, ufunc: np.ufunc | None
) -> None:
    """The positions are in range, and neither they nor the values lie in the target."""
    cx, base = current(), target.value
    if cost_of(values) > MOST_COMPUTED:
        stored(values)
    store_dear_parts([values])
    nest = Nest(shape, order, (), may_be_flat=False, cost=8 + cost_of(values))
    has_few_cells = typical(*shape) >= 2 * UPDATES_PER_CELL * typical(*base.shape)
    if not (ufunc in (np.add, np.maximum, np.minimum) and has_few_cells and nest.is_worth_sharing()):
        _scatter(nest, nest.bounds, base, (), target, values, ufunc)
        return
    assert ufunc is not None
    most = smaller(cx.k.constant(nest.work) // LEAST_SHARED, MOST_COPIES)
    pieces = larger(smaller(cx.k.constant(nest.cells) // larger(UPDATES_PER_CELL * base.size, 1), most), 1)
    with cx.k.when(cx.k.constant(pieces) == 1) as otherwise:
        _scatter(nest, nest.bounds, base, (), target, values, ufunc)
        otherwise()
        copies = allocate([pieces, *base.shape], base.dtype)
        copy_cells(copies, neutral_of(ufunc, base.dtype))
        with nest.on_threads(pieces) as (first, stop), cx.k.range(first, stop) as piece:
            _scatter(
                nest,
                nest.piece(nest.best_to_split(nest.axes), piece, pieces),
                copies,
                (piece,),
                target,
                values,
                ufunc,
            )
        with as_fast_in_numpy():
            folded = reduced(ufunc, copies, [0], base.dtype)
            copy_cells(base, by_ufunc(ufunc, base, folded), later={})


def _scatter(
    nest: Nest, bounds: Bounds, array: Array, piece: Index, target: Term, values: Any, ufunc: np.ufunc | None
) -> None:
    combine = combiner(ufunc, array.dtype) if ufunc else None
    for index in nest.indices(nest.axes, bounds):
        run = Run()
        at, cell = (*piece, *run.moved(target, index)), run.cells(values, index)
        write(array, at, combine(read(array, at), cell) if combine else cell)
