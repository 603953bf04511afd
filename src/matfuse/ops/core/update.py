"""The update: a tensor with one window replaced, in place where nothing else holds the tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Kind, Node, NodeBuilder
from matfuse.ir.facts import Size, known_unequal
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.view import (
    BROADCAST,
    OPERAND,
    SIZE,
    whole_axes_omitted,
    window_key,
    window_letters,
    window_sizes,
    window_text,
)
from matfuse.ops.signature import Parameter, facts_of
from matfuse.support import settings
from matfuse.support.errors import ShapeError
from matfuse.values import Number, Sparse, Tensor, as_dense, as_sparse
from matfuse.values.sparse import Cells

SHARE_OF_MEMORY_FOR_WRITING = 1 / 8


class Update(Primitive):
    """`Update(steps)(X, value, start, count, ...)`, with a window as for `Slice`. A scalar fills it."""

    name = "update"
    distributed = "rectangles.update"
    reads_part = cannot_grow = True
    parameters = (OPERAND, Parameter.of("value", Tensor | Number), SIZE)

    def __init__(self, steps: tuple[int, ...]) -> None:
        self.steps = steps

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, value, *window = inputs
        if value.is_tensor:
            require_fit(value, window_sizes(X, window))
        return updated(X, value)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        _, value, *window = inputs
        letters = window_letters(window)
        return IndexMaps((letters, letters[: value.rank], *[""] * len(window)), letters)

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        X, value, *window = inputs
        plain = whole_axes_omitted(build, X, window, self.steps)
        return None if plain == window else build.add(self, X, value, *plain)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return result.stored if result.sparse else inputs[1].cells

    def reference(self, *values: Any) -> Tensor:
        X, value, *window = values
        if not isinstance(X, Sparse):
            return self.overwrite(X.copy(), value, *window)
        if not self.facts(*map(facts_of, values)).sparse:
            return self.overwrite(X.to_dense(), value, *window)
        rows, cols = (range(size)[part] for size, part in zip(X.shape, window_key(window, self.steps)))
        if not isinstance(value, Sparse | np.ndarray):
            value = BROADCAST(value, len(rows), len(cols))
        return sparse_replace(X, as_sparse(value), rows, cols) if rows and cols else X

    def bind_in_place(self) -> Callable[..., Any]:
        return self.overwrite

    def overwrite(self, X: Cells, value: Any, *window: Any) -> Cells:
        place = X[window_key(window, self.steps)]
        if (shape := getattr(value, "shape", ())) and shape != place.shape:
            require_fit(facts_of(value), place.shape)
        place[...] = as_dense(value)
        return X

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        return f"({texts[inputs[0]]}[{window_text(inputs[2:], self.steps, texts)}] <- {texts[inputs[1]]})"


def updated(X: Facts, value: Facts) -> Facts:
    """A matrix that is written piece by piece is dense if it fits, since a sparse write copies every row."""
    is_vast = X.dtype.itemsize * X.cells > SHARE_OF_MEMORY_FOR_WRITING * settings.current().memory
    sparse = X.sparse and (None if X.is_opaque else is_vast)
    return Facts.tensor(X.sizes or (None, None), X.dtype, sparse, X.density + value.stored / max(X.cells, 1))


def require_fit(value: Facts, sizes: tuple[Size, ...]) -> None:
    if any(map(known_unequal, value.sizes or (1, 1), sizes)):
        window = Facts(Kind.TENSOR, sizes)
        what = "a scalar" if value.is_scalar else f"a {value.size_text} matrix"
        place = f"a {window.size_text} range"
        if None in (window.rows, window.cols):
            place = (
                f"a range of {window.cols} columns"
                if window.rows is None
                else f"a range of {window.rows} rows"
            )
        raise ShapeError(
            f"cannot assign {what} to {place}",
            hint="matrix(value, rows, cols) fills a range" if value.is_scalar else None,
        )


def sparse_replace(X: Sparse, value: Sparse, rows: range, cols: range) -> Sparse:
    """Only the run of rows from the first to the last of the window is merged."""
    r0, r1 = min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1
    old = X.row_range(r0, r1)
    kept = ~(_are_in(old.row_of_each() + r0, rows) & _are_in(old.indices, cols))
    down = value.row_of_each().astype(np.int64) * rows.step + (rows.start - r0)
    placed = down * X.shape[1] + value.indices.astype(np.int64) * cols.step + cols.start
    positions = np.concatenate([old.positions()[kept], placed])
    order = np.argsort(positions, kind="stable")
    cells = np.concatenate([old.data[kept], value.data])[order]
    new = Sparse.from_positions(old.shape, positions[order], cells, X.dtype)
    first, last = int(X.indptr[r0]), int(X.indptr[r1])
    indptr = X.indptr.astype(np.int64)
    indptr[r0 : r1 + 1] = new.indptr.astype(np.int64) + first
    indptr[r1 + 1 :] += new.nnz - old.nnz
    indices = np.concatenate([X.indices[:first], new.indices, X.indices[last:]])
    return Sparse(
        X.shape, indptr, indices, np.concatenate([X.data[:first], new.data, X.data[last:]]), X.dtype
    )


def _are_in(indices: Any, run: range) -> Any:
    low, high = sorted((run[0], run[-1]))
    inside = (indices >= low) & (indices <= high)
    return inside if run.step == 1 else inside & ((indices - low) % run.step == 0)


UPDATE: Update = Update((1, 1))
