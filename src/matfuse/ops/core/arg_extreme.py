"""Where along an axis the largest or smallest cell is."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps
from matfuse.ir.facts import INT64
from matfuse.ir.index_maps import word
from matfuse.ops.core.arithmetic import MAXIMUM
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.reduce import UFUNCS
from matfuse.ops.core.view import TRANSPOSE
from matfuse.values import Sparse, as_dense
from matfuse.values.sparse import Cells


class ArgExtreme(Primitive):
    """Along an axis, which stays with size 1: the place of the first NaN, or else of the first extreme."""

    def __init__(self, fold: Cellwise, axis: int) -> None:
        self.fold, self.axis, self.name = fold, axis, f"arg{fold.name}[{axis}]"

    def facts(self, *inputs: Facts) -> Facts:
        sizes = [1 if axis == self.axis else size for axis, size in enumerate(inputs[0].sizes)]
        return Facts.tensor(tuple(sizes), INT64)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        letters = word(result.rank, whole=[self.axis])
        return IndexMaps((letters,), letters)

    def reference(self, *values: Any) -> Cells:
        (X,) = values
        if isinstance(X, Sparse) and X.dtype.kind != "c":
            return self._of_rows(X)[:, None] if self.axis else self._of_rows(TRANSPOSE(X))[None]
        find = np.argmax if self.fold is MAXIMUM else np.argmin
        return np.ascontiguousarray(find(as_dense(X), self.axis, keepdims=True), INT64)

    def _of_rows(self, X: Sparse) -> Cells:
        counts, step = np.diff(X.indptr), UFUNCS[self.fold]
        filled, places = np.flatnonzero(counts), np.zeros(X.shape[0], INT64)
        extremes = np.zeros(X.shape[0], X.dtype)
        extremes[filled] = step.reduceat(X.data, X.indptr[filled])
        wins = X.data == np.repeat(extremes, counts)
        winners = np.flatnonzero(wins | (X.data != X.data) if np.isnan(extremes).any() else wins)
        places[filled] = X.indices[winners[np.searchsorted(winners, X.indptr[filled])]]
        zero_wins = (counts < X.shape[1]) & (step(extremes, X.dtype.type(0)) == 0)
        if zero_wins.any():
            # A row's first zero comes just after the cells that are stored without a gap from column 0.
            gapless = np.flatnonzero(X.indices == np.arange(X.nnz) - np.repeat(X.indptr[:-1], counts))
            places[zero_wins] = np.diff(np.searchsorted(gapless, X.indptr))[zero_wins]
        return places
