"""The reduction: a sum, minimum or maximum over some axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.ir.index_maps import LETTERS, word
from matfuse.ops.core.arithmetic import ADD, MAXIMUM, MINIMUM
from matfuse.ops.core.array_math import as_scalar
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.summation import compensated_sum, side_by_side, sum_by_group
from matfuse.ops.signature import Parameter, facts_of
from matfuse.support.errors import KindError
from matfuse.values import Sparse, Tensor
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

UFUNCS: dict[Cellwise, np.ufunc] = {ADD: np.add, MINIMUM: np.minimum, MAXIMUM: np.maximum}


class Axis(Enum):
    """What is left of a matrix: one number, one for each row, or one for each column. The value is `axes`."""

    ALL = None
    ROW = (1,)
    COL = (0,)

    @property
    def other(self) -> Axis:
        """What gives the same numbers for the transpose."""
        return Axis.COL if self is Axis.ROW else Axis.ROW if self is Axis.COL else self


def neutral(fold: Cellwise, dtype: Dtype) -> Any:
    """The result of folding no cells, as a Python number."""
    if fold is ADD or dtype.kind == "b":
        return fold is MINIMUM
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if fold is MINIMUM else np.iinfo(dtype).min
    return math.inf if fold is MINIMUM else -math.inf


class Reduce(Primitive):
    """Folds `axes`, which ascend and stay with size 1; or with None all cells, into a scalar."""

    parameters = (Parameter.of("target", Tensor),)
    reads_strides = cannot_grow = True

    def __init__(self, fold: Cellwise, axes: tuple[int, ...] | None) -> None:
        self.fold, self.axes = fold, axes
        self.axis = next((axis for axis in Axis if axis.value == axes), None)
        self.name = f"{'sum' if fold is ADD else fold.name}{list(axes or ())}"

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        (X,) = inputs
        if self.fold is ADD and X.dtype.kind == "b":
            raise KindError("booleans must be cast before they are added up")
        if self.axes is None:
            return Facts.tensor((), X.dtype)
        sizes = [1 if axis in self.axes else size for axis, size in enumerate(X.sizes or (None, None))]
        return Facts.tensor(tuple(sizes), X.dtype)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return IndexMaps((LETTERS[: inputs[0].rank],), word(result.rank, whole=self.axes or ()), self.fold)

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        """One axis at a time, from the innermost, as kernels fold."""
        if self.axes is None or len(self.axes) == 1:
            return None
        return build.add(
            Reduce(self.fold, self.axes[:-1]), build.add(Reduce(self.fold, self.axes[-1:]), *inputs)
        )

    def count(self, shape: tuple[int, ...]) -> int:
        """How many cells each result folds."""
        return math.prod(shape if self.axes is None else [shape[axis] for axis in self.axes])

    def reference(self, *values: Any) -> Any:
        self.check_kinds([facts_of(values[0])])
        return self.compute(values[0])

    def bind(self, *inputs: Facts) -> Callable[..., Any]:
        return self.compute if inputs[0].is_tensor else self.reference

    def compute(self, X: Tensor) -> Any:
        if not isinstance(X, Sparse) and X.size:
            result = self._of_dense(X, self.axes)
            return as_scalar(result) if self.axes is None else result
        if self.axes is None:
            return as_scalar(
                self._of_sparse(X) if 0 not in X.shape else self._of_dense(np.empty(0, X.dtype), None)
            )
        shape = self.facts(facts_of(X)).shape
        require_dense(*shape, dtype=X.dtype)  # the result may outweigh `X`
        return np.zeros(shape, X.dtype) if 0 in X.shape else self._of_sparse(X).reshape(shape)

    def _of_dense(self, X: Cells, axes: tuple[int, ...] | None) -> Any:
        if (
            self.fold is ADD
            and X.dtype == FLOAT64
            and X.size
            and (axes is None or X.ndim == len(axes) + 1 == 2)
        ):
            if axes is None:
                return np.float64(compensated_sum(X, None))
            return compensated_sum(X, axes[0]).reshape((-1, 1) if axes[0] else (1, -1))
        if self.fold is not ADD and axes == (0,) and (halves := side_by_side(X)):
            X = np.concatenate([self._of_dense(halves[0], axes).reshape(-1, X.shape[1]), halves[1]])
        # Along an outer axis NumPy adds one by one, which single precision cannot bear.
        wide = np.result_type(X.dtype, FLOAT64) if self.fold is ADD and X.dtype.kind in "fc" else X.dtype
        with np.errstate(all="ignore"):
            result = UFUNCS[self.fold].reduce(
                X, axes, wide, keepdims=True, initial=neutral(self.fold, X.dtype)
            )
            return np.ascontiguousarray(result, X.dtype)

    def _of_sparse(self, X: Any) -> Any:
        if self.axis not in (Axis.ROW, Axis.COL):
            stored = self._of_dense(X.data, None)
            return self.fold.on_arrays(stored, X.dtype.type(0)) if X.nnz < self.count(X.shape) else stored
        groups, size = (X.row_of_each(), X.shape[0]) if self.axis is Axis.ROW else (X.indices, X.shape[1])
        if self.fold is ADD and X.dtype.kind == "f":
            return sum_by_group(X.data.astype(FLOAT64, copy=False), groups, size).astype(X.dtype, copy=False)
        result = np.full(size, neutral(self.fold, X.dtype), X.dtype)
        result[np.bincount(groups, minlength=size) < self.count(X.shape)] = 0
        with np.errstate(invalid="ignore"):
            UFUNCS[self.fold].at(result, groups, X.data)
        return result


AGGREGATES: dict[tuple[Cellwise, Axis], Reduce] = {
    (fold, axis): Reduce(fold, axis.value) for fold in UFUNCS for axis in Axis
}
SUM = AGGREGATES[ADD, Axis.ALL].called("sum", "The compensated sum of all cells.")
ROW_SUMS = AGGREGATES[ADD, Axis.ROW].called("rowSums", "The sum of each row, as a column.")
COL_SUMS = AGGREGATES[ADD, Axis.COL].called("colSums", "The sum of each column, as a row.")
MIN = AGGREGATES[MINIMUM, Axis.ALL].called("min", "The smallest cell; NaN if any is.")
ROW_MINS = AGGREGATES[MINIMUM, Axis.ROW].called("rowMins", "The smallest cell of each row.")
COL_MINS = AGGREGATES[MINIMUM, Axis.COL].called("colMins", "The smallest cell of each column.")
MAX = AGGREGATES[MAXIMUM, Axis.ALL].called("max", "The largest cell; NaN if any is.")
ROW_MAXS = AGGREGATES[MAXIMUM, Axis.ROW].called("rowMaxs", "The largest cell of each row.")
COL_MAXS = AGGREGATES[MAXIMUM, Axis.COL].called("colMaxs", "The largest cell of each column.")
