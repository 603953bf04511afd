"""Several maps as one, so that NumPy can run them all on just the stored cells of a sparse matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from matfuse.ir.facts import Dtype
from matfuse.ops.core.map import OPERAND, Cellwise, Converting


class Step(NamedTuple):
    op: Cellwise
    operands: tuple[int, ...]  # places in the list of the whole map's operands and then the steps' results
    dtype: Dtype


class Composed(Converting):
    """`Composed(steps, count, is_masked)(X, *scalars)`, with `count` operands, gives the last step's result.

    If it is masked, it gives 0 wherever `X` is 0, and so keeps `X` sparse.
    """

    def __init__(self, steps: tuple[Step, ...], count: int, is_masked: bool) -> None:
        def formula(m: Any, *cells: Any) -> Any:
            values = list(cells)
            for op, places, dtype in steps:
                kept = None if isinstance(op, Converting) else dtype
                values.append(op.on_arrays(*[np.asarray(values[place], kept) for place in places]))
            return np.where(cells[0] != 0, values[-1], False) if is_masked else values[-1]

        self.dtype = steps[-1].dtype
        names = " of ".join([step.op.name for step in reversed(steps)])
        super().__init__(
            f"{'at non-zeros' if is_masked else 'composed'}[{names}]",
            formula,
            "",
            scalar=self.on_tensors,
            cost=sum([step.op.cost for step in steps]),
            fusable="",
            absorbs=(0,) * is_masked,
        )
        self.parameters = (OPERAND,) * count
