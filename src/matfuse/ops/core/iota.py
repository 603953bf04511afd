"""The iota: evenly spaced whole numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ir.facts import Dtype
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.view import SIZE, size_of
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells


class Iota(Primitive):
    """`Iota(dtype)(start, step, count)`, as a column."""

    name = "iota"
    distributed = "sources.iota"
    parameters = (SIZE,)

    def __init__(self, dtype: Dtype) -> None:
        self.dtype = dtype

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        return Facts.tensor((size_of(inputs[2]), 1), self.dtype)

    def reference(self, *values: Any) -> Cells:
        start, step, count = map(int, values)
        require_dense(count, 1, dtype=self.dtype)
        return np.arange(start, start + step * count, step, dtype=self.dtype).reshape(count, 1)
