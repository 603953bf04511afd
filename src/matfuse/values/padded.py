"""A dense tensor inside a margin of zeros, which is not stored. Only a fused step is ever given one."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.values.kinds import Structured
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells


class Padded(Structured):
    kind = "matrix"

    def __init__(self, cells: Cells, starts: tuple[int, ...], shape: Any) -> None:
        self.cells, self.starts, self.shape, self.dtype = cells, starts, shape, cells.dtype

    def __getitem__(self, rows: slice) -> Padded:
        top, *others = self.starts
        cells = self.cells[max(rows.start - top, 0) : max(rows.stop - top, 0)]
        return Padded(cells, (max(top - rows.start, 0), *others), (rows.stop - rows.start, *self.shape[1:]))

    def to_dense(self) -> Cells:
        require_dense(*self.shape, dtype=self.dtype)
        array = np.zeros(self.shape, self.dtype)
        array[tuple([slice(at, at + count) for at, count in zip(self.starts, self.cells.shape)])] = self.cells
        return array


def without_margins(values: Any) -> list[Any]:
    """For what cannot read one."""
    return [value.to_dense() if type(value) is Padded else value for value in values]
