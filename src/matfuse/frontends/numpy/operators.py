"""The few operators that only NumPy's meaning needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.frontends.numpy.errors import IntOverflowError
from matfuse.ir import Facts, IndexMaps
from matfuse.ir.facts import INT64, Dtype
from matfuse.ir.index_maps import LETTERS
from matfuse.ops.core.primitive import Primitive
from matfuse.values import Sparse


class CheckedCast(Primitive):
    """Ints as another type of int, which must hold them. A scalar may be Python's, of any size."""

    def __init__(self, dtype: Dtype) -> None:
        self.dtype, self.name = dtype, f"checked_{dtype}"
        self._range = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)

    def facts(self, *inputs: Facts) -> Facts:
        (X,) = inputs
        return Facts.tensor(X.sizes, self.dtype, X.sparse, X.density)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return IndexMaps((LETTERS[: result.rank],), LETTERS[: result.rank])

    def reference(self, *values: Any) -> Any:
        (X,) = values
        if isinstance(X, Sparse):
            return X.with_data(self.reference(X.data), self.dtype)
        if not isinstance(X, np.ndarray):
            return self.dtype.type(self._checked(X))
        self._checked(X.min(initial=0))
        self._checked(X.max(initial=0))
        return X.astype(self.dtype)

    def _checked(self, number: Any) -> int:
        if int(number) not in self._range:
            hint = 'astype(float) or `* 1.0` rounds it; `jit(dtypes="numpy")` keeps uint64'
            raise IntOverflowError(
                f"{number} is out of bounds for {self.dtype}", hint=hint if self.dtype == INT64 else None
            )
        return int(number)


class Mark(Primitive):
    """The same value as a node of its own, which no definition sees through. `flatten` leaves it out."""

    def __init__(self, name: str) -> None:
        self.name = name

    def facts(self, *inputs: Facts) -> Facts:
        return inputs[0]._replace(value=None)

    def reference(self, *values: Any) -> Any:
        return values[0]


WATCHED: Mark = Mark("watched")  # a gradient is taken by it, and by no other use of the same value
DETACHED: Mark = Mark("detached")  # a gradient takes it for a constant
