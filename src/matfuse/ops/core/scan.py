"""The scan: running sums, products and extremes along one axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Routine
from matfuse.ir.facts import FLOAT64
from matfuse.ir.index_maps import word
from matfuse.ops.core.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.sparse_scan import running_along_rows
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.runs import tiles
from matfuse.ops.signature import Parameter, facts_of
from matfuse.values import Dense, Sparse, Tensor
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

CELLS_IN_TILE = 1 << 14
DENSEST_SCANNED_SPARSE = 1 / 128  # a stored cell costs about as much there as 128 dense ones
WIDE = 256  # from here on, one NumPy call for each row beats its strided `accumulate`

STEPS: dict[Cellwise, tuple[str, np.ufunc]] = {
    ADD: ("cumsum", np.add),
    MULTIPLY: ("cumprod", np.multiply),
    MINIMUM: ("cummin", np.minimum),
    MAXIMUM: ("cummax", np.maximum),
}


class Scan(Primitive):
    """Each cell folded with all before it along `axis`. The sums of a float64 matrix are compensated."""

    parameters = (Parameter.of("X", Tensor),)

    def __init__(self, fold: Cellwise, axis: int) -> None:
        self.fold, self.axis = fold, axis
        name, self.step = STEPS[fold]
        self.name = f"{name}[{axis}]"
        if axis == 0:
            self.routine = Routine("scans.down_columns", 1.5 if fold is ADD else 5)
            self.distributed = "scans.cumulative"
        elif fold is ADD:
            self.routine = Routine("scans.sums_along_rows", 2.5)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        (X,) = inputs
        may_be_sparse = X.sparse is None or _is_very_sparse(X)
        return Facts.tensor(X.sizes or (None, None), X.dtype, None if may_be_sparse else False)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        letters = word(result.rank, whole=[self.axis])
        return IndexMaps((letters,), letters)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 8 * result.cells if self.fold is ADD else result.stored

    def reference(self, *values: Any) -> Tensor:
        self.check_kinds([facts_of(values[0])])
        return self.compute(values[0])

    def bind(self, *inputs: Facts) -> Callable[..., Tensor]:
        return self.compute if inputs[0].is_tensor else self.reference

    def compute(self, X: Tensor) -> Tensor:
        if isinstance(X, Sparse) and _is_very_sparse(facts_of(X)) and (sparse := self._of_sparse(X)):
            return sparse
        require_dense(*X.shape, dtype=X.dtype)
        result = np.empty(X.shape, X.dtype)
        with np.errstate(all="ignore"):
            if not isinstance(X, Sparse) and X.ndim != 2:
                self.step.accumulate(X, self.axis, X.dtype, result)
            elif result.size and self.fold is ADD and X.dtype == FLOAT64:
                self._add_compensated(X, result)
            elif result.size:
                self._fold(X, result)
        return result

    def _of_sparse(self, X: Sparse) -> Sparse | None:
        """None unless the result is sparse too."""
        if self.axis == 1:
            return running_along_rows(self.step, X)
        along = running_along_rows(self.step, TRANSPOSE(X))
        return along and TRANSPOSE(along)

    def _add_compensated(self, X: Tensor, result: Dense) -> None:
        carry: tuple[Dense | float, Dense | float] = (0.0, 0.0)
        for terms, out in _dense_tiles(X, result):
            if self.axis == 0:
                carry = _add_down(terms, *carry, out)
            else:
                _add_down(terms.T, 0.0, 0.0, out.T)

    def _fold(self, X: Tensor, result: Cells) -> None:
        above = None
        for terms, out in _dense_tiles(X, result):
            if self.axis == 1:
                self.step.accumulate(terms, 1, X.dtype, out)
            elif above is None:
                out[:] = _carry_down(self.step, terms[0], terms[1:])
            else:
                out[:] = _carry_down(self.step, above, terms)[1:]
            if X.dtype == FLOAT64:
                out += 0.0  # leaves no negative zero, which sparse storage could not hold
            above = out[-1]


def _dense_tiles(X: Tensor, result: Cells) -> Iterator[tuple[Cells, Cells]]:
    for some in tiles(X.shape[0], X.shape[1], CELLS_IN_TILE):
        terms = X.row_range(some.start, some.stop).to_dense() if isinstance(X, Sparse) else X[some]
        yield terms, result[some]


def _carry_down(step: np.ufunc, start: Cells | float, terms: Cells) -> Cells:
    """`start`, and below it the running results."""
    running = np.empty((len(terms) + 1, terms.shape[1]), terms.dtype)
    running[0] = start
    if terms.shape[1] >= WIDE and terms.flags.c_contiguous:
        for i, row in enumerate(terms):
            step(running[i], row, out=running[i + 1])
        return running
    running[1:] = terms
    step.accumulate(running, 0, terms.dtype, running)
    return running


def _add_down(terms: Dense, total: Dense | float, error: Dense | float, out: Dense) -> tuple[Dense, Dense]:
    """Compensated running sums: Knuth's two-sum recovers what each addition lost. Returns the carry."""
    sums = _carry_down(np.add, total, terms)
    before, after = sums[:-1], sums[1:]
    added = after - before
    lost = (before - (after - added)) + (terms - added)
    if not np.isfinite(after[-1]).all():
        lost[~np.isfinite(lost)] = 0
    errors = _carry_down(np.add, error, lost) if lost.any() else None
    np.add(after, error if errors is None else errors[1:], out=out)
    return sums[-1], np.asarray(error) if errors is None else errors[-1]


def _is_very_sparse(X: Facts) -> bool:
    return bool(X.sparse) and X.density < DENSEST_SCANNED_SPARSE


CUMSUM = Scan(ADD, 0).called("cumsum", "The compensated running sum down each column.")
ROW_CUMSUM = Scan(ADD, 1).called("rowcumsum", "The compensated running sum along each row.")
CUMPROD = Scan(MULTIPLY, 0).called("cumprod", "The running product down each column.")
CUMMIN = Scan(MINIMUM, 0).called("cummin", "The smallest so far, down each column.")
CUMMAX = Scan(MAXIMUM, 0).called("cummax", "The largest so far, down each column.")
