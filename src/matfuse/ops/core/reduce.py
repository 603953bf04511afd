"""Sums, means, minima and maxima over all cells, each row or each column. Kernels fuse these."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from matfuse.ir import Builder, Facts, Node
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MAXIMUM, MINIMUM
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.summation import compensated_sum, sum_by_group
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import Parameter, facts_of
from matfuse.values import Dense, Matrix, Sparse, Value
from matfuse.values.memory import require_dense


class Axis(Enum):
    """What is left: one number, one for each row, or one for each column. The value is NumPy's `axis`."""

    ALL = None
    ROW = 1
    COL = 0


NEUTRAL = {ADD: 0.0, MINIMUM: math.inf, MAXIMUM: -math.inf}


class Aggregate(Builtin):
    """The cells of a matrix folded with `+`, `min` or `max`."""

    parameters = (Parameter.of("target", Matrix),)

    def __init__(self, name: str, fold: Cellwise, axis: Axis, doc: str) -> None:
        self.name, self.fold, self.axis, self.doc = name, fold, axis, doc
        self.register([name])

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        if self.axis is Axis.ALL:
            return Facts.scalar(float)
        return Facts.matrix(inputs[0].rows, 1) if self.axis is Axis.ROW else Facts.matrix(1, inputs[0].cols)

    def count(self, shape: tuple[int, int]) -> int:
        """How many cells each result folds."""
        return shape[0] * shape[1] if self.axis.value is None else int(shape[self.axis.value])

    def reference(self, *values: Value) -> Value:
        self.check_kinds([facts_of(values[0])])
        return self.compute(values[0])

    def bind(self, *inputs: Facts) -> Callable[..., Value]:
        return self.compute if inputs[0].is_matrix else self.reference

    def compute(self, X: Matrix) -> Any:
        if self.axis is not Axis.ALL and (isinstance(X, Sparse) or not X.size):  # the result may outweigh `X`
            require_dense(*self.facts(facts_of(X)).shape)
        if 0 in X.shape:
            return NEUTRAL[self.fold] if self.axis is Axis.ALL else np.zeros(self.facts(facts_of(X)).shape)
        result = self._of_sparse(X) if isinstance(X, Sparse) else self._of_dense(X, self.axis.value)
        if self.axis is Axis.ALL:
            return float(result)
        return result.reshape(-1, 1) if self.axis is Axis.ROW else result.reshape(1, -1)

    def _of_dense(self, X: Dense, axis: int | None) -> Any:
        if self.fold is ADD:
            return compensated_sum(X, axis)
        return self._extreme.reduce(X, axis, initial=NEUTRAL[self.fold])

    def _of_sparse(self, X: Sparse) -> Any:
        if self.axis is Axis.ALL:
            stored = self._of_dense(X.data, None)
            return self.fold.on_arrays(stored, 0.0) if X.nnz < self.count(X.shape) else stored
        groups, size = (X.row_of_each(), X.shape[0]) if self.axis is Axis.ROW else (X.indices, X.shape[1])
        if self.fold is ADD:
            return sum_by_group(X.data, groups, size)
        has_zero = np.bincount(groups, minlength=size) < self.count(X.shape)
        result = np.where(has_zero, 0.0, NEUTRAL[self.fold])
        with np.errstate(invalid="ignore"):
            self._extreme.at(result, groups, X.data)
        return result

    @property
    def _extreme(self) -> np.ufunc:
        return np.minimum if self.fold is MINIMUM else np.maximum


class Mean(Builtin):
    parameters = Aggregate.parameters

    def __init__(self, names: list[str], total: Aggregate, doc: str) -> None:
        self.name, self.total, self.doc = names[0], total, doc
        self.register(names)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        return self.total.facts(*inputs)

    def reference(self, *values: Value) -> Value:
        self.check_kinds([facts_of(values[0])])
        return DIVIDE.reference(self.total.compute(values[0]), self._divisor(values[0].shape))

    def expand(self, build: Builder, *inputs: Node) -> Node:
        total = build.add(self.total, *inputs)
        return build.add(DIVIDE, total, build.literal(self._divisor(inputs[0].shape)))

    def _divisor(self, shape: tuple[int, int]) -> float:
        # The mean of no cells is NaN, but that of an empty row or column is 0.
        return float(self.total.count(shape) or self.total.axis is not Axis.ALL)


SUM = Aggregate("sum", ADD, Axis.ALL, "The compensated sum of all cells.")
ROW_SUMS = Aggregate("rowSums", ADD, Axis.ROW, "The sum of each row, as a column.")
COL_SUMS = Aggregate("colSums", ADD, Axis.COL, "The sum of each column, as a row.")
MIN = Aggregate("min", MINIMUM, Axis.ALL, "The smallest cell; NaN if any is.")
ROW_MINS = Aggregate("rowMins", MINIMUM, Axis.ROW, "The smallest cell of each row.")
COL_MINS = Aggregate("colMins", MINIMUM, Axis.COL, "The smallest cell of each column.")
MAX = Aggregate("max", MAXIMUM, Axis.ALL, "The largest cell; NaN if any is.")
ROW_MAXS = Aggregate("rowMaxs", MAXIMUM, Axis.ROW, "The largest cell of each row.")
COL_MAXS = Aggregate("colMaxs", MAXIMUM, Axis.COL, "The largest cell of each column.")
MEAN = Mean(["mean", "avg"], SUM, "The mean of all cells.")
ROW_MEANS = Mean(["rowMeans"], ROW_SUMS, "The mean of each row.")
COL_MEANS = Mean(["colMeans"], COL_SUMS, "The mean of each column.")

AGGREGATES = {
    (op.fold, op.axis): op
    for op in (SUM, ROW_SUMS, COL_SUMS, MIN, ROW_MINS, COL_MINS, MAX, ROW_MAXS, COL_MAXS)
}
