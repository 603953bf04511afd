"""Steps that decide at each run, from the values that they are given, whether to go to workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from matfuse.backends.distributed import choice
from matfuse.compiler.guards import SCALAR_TYPES
from matfuse.ir import Kind
from matfuse.ops.calls import usual_meaning
from matfuse.ops.core.decode import OnEncoded
from matfuse.ops.runs import tiles
from matfuse.plan import Fused, Operation, placement
from matfuse.support import settings
from matfuse.values import Sparse, Value
from matfuse.values.compressed import Compressed
from matfuse.values.encoded import decoded
from matfuse.values.padded import without_margins

if TYPE_CHECKING:
    from matfuse.backends.distributed.dispatch import Dispatcher
    from matfuse.backends.distributed.formula import Formula

# An estimate of memory takes 50 us. Operands that leave room for this many bytes a cell need none.
AMPLE_BYTES_PER_CELL = 192


def operation(
    step: Operation, local: Callable[..., Value], dispatcher: Callable[[], Dispatcher]
) -> Callable[..., Value]:
    op, chosen = step.op, settings.current()
    if not op.reads_cells or isinstance(op, OnEncoded) or (step.is_strided and step.inputs[0].facts.rank > 2):
        return local
    cells = placement.DRIVER_SHARE * chosen.memory / AMPLE_BYTES_PER_CELL
    side = math.sqrt(cells)
    is_quadratic = op.is_quadratic or (placement.is_streaming(op) and not op.cannot_grow)
    most_cells = 1 if placement.is_forced(chosen) else side if is_quadratic else cells
    makes_cells = step.outputs[0].facts.kind not in (Kind.SCALAR, Kind.NOTHING)
    is_generator = makes_cells and not usual_meaning(op).is_cellwise
    side = 0 if placement.is_forced(chosen) or op.measure else side

    def is_far_below_budget(values: tuple[Any, ...]) -> bool:
        has_tensor = False
        for value in values:
            kind = type(value)
            if kind is np.ndarray or kind is Sparse:
                if math.prod(value.shape) > most_cells:
                    return False
                has_tensor = True
            elif kind not in SCALAR_TYPES and value is not None:
                return False
        if has_tensor or not is_generator:
            return True
        # Sizes, bounds and steps within these limits cannot make many cells.
        numbers = [abs(value) for value in values if value and type(value) is not str]
        return side > 0 and all(1 / side <= number <= side for number in numbers)

    def run(*values: Value) -> Value:
        if is_far_below_budget(values) or choice.runs_here(op, values):
            return local(*values)
        return dispatcher().operation(op, _for_workers(values), local)

    return run


def fused(
    step: Fused, local: Callable[..., Value], dispatcher: Callable[[], Dispatcher]
) -> Callable[..., Value]:
    is_forced = placement.is_forced(settings.current())

    @cache
    def formula() -> Formula:
        from matfuse.backends.distributed.formula import Formula

        return Formula.of(step.as_graph())

    def run(*values: Value) -> Value:
        if is_forced or any(map(choice.is_remote, values)) or step.memory > choice.room_here():
            return dispatcher().fused(formula(), _for_workers(values), local)
        return local(*values)

    return run


def _for_workers(values: Sequence[Value]) -> list[Value]:
    return [_partitioned(x) if isinstance(x, Compressed) else decoded(x) for x in without_margins(values)]


def _partitioned(X: Compressed) -> Value:
    """Decoded a block at a time, since all of it may not fit here."""
    from matfuse.backends.distributed.connection import connect
    from matfuse.backends.distributed.partitioned import stacked

    cluster = connect(settings.current())
    blocks = tiles(*X.shape, cluster.block_size // 8)
    return stacked(cluster, [cluster.put(X[rows].to_dense()) for rows in blocks])
