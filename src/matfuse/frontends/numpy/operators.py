"""The few operators that only NumPy's meaning needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.frontends.numpy.errors import IntOverflowError
from matfuse.ir import Facts, IndexMaps
from matfuse.ir.facts import INT64, Dtype
from matfuse.ir.index_maps import LETTERS, WHOLE
from matfuse.ops.core.arithmetic import MAXIMUM
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import TRANSPOSE, Array
from matfuse.values import Sparse, as_dense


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


class ArgExtreme(Primitive):
    """Along an axis, which stays with size 1: the place of the first NaN, or else of the first extreme."""

    def __init__(self, fold: Cellwise, axis: int) -> None:
        self.fold, self.axis, self.name = fold, axis, f"arg{fold.name}[{axis}]"

    def facts(self, *inputs: Facts) -> Facts:
        sizes = [1 if axis == self.axis else size for axis, size in enumerate(inputs[0].sizes)]
        return Facts.tensor(tuple(sizes), INT64)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        letters = LETTERS[: result.rank].replace(LETTERS[self.axis], WHOLE)
        return IndexMaps((letters,), letters)

    def reference(self, *values: Any) -> Array:
        (X,) = values
        if isinstance(X, Sparse) and X.dtype.kind != "c":
            return self._of_rows(X)[:, None] if self.axis else self._of_rows(TRANSPOSE(X))[None]
        find = np.argmax if self.fold is MAXIMUM else np.argmin
        return np.ascontiguousarray(find(as_dense(X), self.axis, keepdims=True), INT64)

    def _of_rows(self, X: Sparse) -> Array:
        rows, extremes = X.row_of_each(), Reduce(self.fold, (1,)).compute(X)[:, 0]
        first = np.full(X.shape[0], X.shape[1], INT64)
        wins = (X.data == extremes[rows]) | (X.data != X.data)
        np.minimum.at(first, rows[wins], X.indices[wins])
        # A row's first zero comes just after the cells that are stored without a gap from column 0.
        gapless = X.indices == np.arange(X.nnz) - X.indptr[rows]
        return np.where(extremes == 0, np.bincount(rows[gapless], minlength=X.shape[0]), first)
