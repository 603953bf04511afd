"""Views: the same cells under an affine index map. On a dense tensor that is only an offset and strides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import add
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Kind, Node, NodeBuilder, Routine
from matfuse.ir.facts import FLOAT64, Size, combine_sizes
from matfuse.ir.index_maps import LETTERS, word
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.runs import take_rows
from matfuse.ops.signature import Parameter, facts_of
from matfuse.support.errors import ShapeError
from matfuse.values import Number, Sparse, Tensor, as_dense, as_sparse, prefers_sparse
from matfuse.values.memory import require_dense, require_sparse
from matfuse.values.sparse import Cells

TRANSPOSE_TILE = 256
OPERAND = Parameter.of("X", Tensor)
SIZE = Parameter.of("size", int | None)


class View(Primitive):
    """`reference` gives a C-ordered tensor. A plan uses `strided` instead where the readers take strides."""

    parameters: tuple[Parameter, ...] = (OPERAND, SIZE)
    reads_strides = cannot_grow = True
    gives_strides = True  # or else `strided` gives what only a map in a kernel can read

    def of_dense(self, X: Cells, *numbers: Any) -> Cells:
        """With no copy."""
        raise NotImplementedError

    def of_sparse(self, X: Sparse, *numbers: Any) -> Tensor:
        raise NotImplementedError

    def keeps_order(self, result: Facts, X: Facts) -> bool:
        """Whether the view of a C-ordered tensor is surely one too."""
        return True

    def reference(self, *values: Any) -> Any:
        self.facts(*map(facts_of, values))
        return self(*values)

    def bind(self, *inputs: Facts) -> Callable[..., Any]:
        return self.reference if any(facts.is_opaque for facts in inputs) else self.__call__

    def __call__(self, X: Any, *numbers: Any) -> Any:
        """`reference` with no checks."""
        view = self.strided(X, *numbers)
        return view if isinstance(view, Sparse) or view.flags.c_contiguous else _compact(view)

    def strided(self, X: Any, *numbers: Any) -> Tensor:
        return self.of_sparse(X, *numbers) if isinstance(X, Sparse) else self.of_dense(X, *numbers)

    def sharing(self, X: Any, *numbers: Any) -> Any:
        """For a tensor that will outlive the result unchanged: only what is out of order is copied."""
        return View.__call__(self, X, *numbers)


def _compact(view: Cells) -> Cells:
    require_dense(*view.shape, dtype=view.dtype)
    if view.ndim > 2 or view.shape[1] <= TRANSPOSE_TILE or view.strides[1] <= view.strides[0]:
        return view.copy()
    result = np.empty(view.shape, view.dtype)
    for start in range(0, view.shape[1], TRANSPOSE_TILE):  # so that the strided side stays in cache
        result[:, start : start + TRANSPOSE_TILE] = view[:, start : start + TRANSPOSE_TILE]
    return result


def _transpose_nanoseconds(result: Facts, X: Facts) -> float:
    return 0.8 if X.sparse else 1.5 * (min(X.shape) > 1)


class Transpose(View):
    """Axis `a` of the result is axis `order[a]` of the operand."""

    doc = "The transpose."
    parameters = (OPERAND,)

    def __init__(self, order: tuple[int, ...]) -> None:
        self.order, self.name = order, "t" if order == (1, 0) else f"t{list(order)}"
        if order == (1, 0):
            self.routine = Routine("copying.transpose", _transpose_nanoseconds, 1 << 16, spares_scipy=True)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        (X,) = inputs
        sizes = X.sizes or (None, None)
        return Facts.tensor(tuple([sizes[axis] for axis in self.order]), X.dtype, X.sparse, X.density)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return IndexMaps((LETTERS[: len(self.order)],), "".join([LETTERS[axis] for axis in self.order]))

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        (X,) = inputs
        if self.order == tuple(range(len(self.order))):
            return X
        if isinstance(X.op, Transpose) and len(self.order) > 2:
            return build.add(Transpose(tuple([X.op.order[axis] for axis in self.order])), *X.inputs)
        return None

    def work(self, result: Facts, *inputs: Facts) -> float:
        (X,) = inputs
        return (
            12 * X.stored if X.sparse else 0 if X.is_tensor and self.keeps_order(result, X) else 2 * X.cells
        )

    def keeps_order(self, result: Facts, X: Facts) -> bool:
        long = [axis for axis in self.order if X.sizes[axis] != 1]
        return long == sorted(long)

    def of_dense(self, X: Cells, *numbers: Any) -> Cells:
        return X.transpose(self.order)

    def of_sparse(self, X: Sparse, *numbers: Any) -> Tensor:
        if self.order == (0, 1):
            return X
        require_sparse(X.shape[1], X.nnz)
        by_columns = X.scipy().tocsc()
        return Sparse(X.shape[::-1], by_columns.indptr, by_columns.indices, by_columns.data, X.dtype)


class Slice(View):
    """`Slice(steps)(X, start, count, ...)`, with a pair for each axis; `None, None` takes all of it.

    Front ends check the bounds, each in its own words.
    """

    name = "slice"
    distributed = "rectangles.slice_"
    reads_part, working_copies = True, 0

    def __init__(self, steps: tuple[int, ...]) -> None:
        self.steps = steps

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, *window = inputs
        return part_of(X, window_sizes(X, window))

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        _, *window = inputs
        letters = window_letters(window)
        return IndexMaps((letters, *[""] * len(window)), letters)

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        X, *window = inputs
        plain = whole_axes_omitted(build, X, window, self.steps)
        if all(node.facts.kind is Kind.NOTHING for node in plain):
            return X
        return None if plain == window else build.add(self, X, *plain)

    def work(self, result: Facts, *inputs: Facts) -> float:
        X = inputs[0]
        if X.sparse:
            return X.stored * result.shape[0] / max(X.shape[0], 1)
        return 0 if self.keeps_order(result, X) and _is_worth_sharing(result.cells, X.cells) else result.cells

    def keeps_order(self, result: Facts, X: Facts) -> bool:
        """It takes one index of the leading axes, a run of the next, and all of the rest."""
        first = next((axis for axis, size in enumerate(result.sizes) if size != 1), result.rank)
        return result.sizes[first + 1 :] == X.sizes[first + 1 :] and set(self.steps[first:]) <= {1}

    def __call__(self, X: Any, *numbers: Any) -> Any:
        view = self.strided(X, *numbers)
        if isinstance(X, Sparse) or isinstance(view, Sparse):
            return view
        return view if view.flags.c_contiguous and _is_worth_sharing(view.size, X.size) else view.copy()

    def of_dense(self, X: Cells, *numbers: Any) -> Cells:
        return X[window_key(numbers, self.steps)]

    def of_sparse(self, X: Sparse, *numbers: Any) -> Tensor:
        rows, cols = (range(size)[part] for size, part in zip(X.shape, window_key(numbers, self.steps)))
        if cols.step > 0:
            part = _sparse_columns(_sparse_rows(X, rows), cols)
        else:
            part = _turned_over(_sparse_columns(_sparse_rows(X, rows[::-1]), cols[::-1]))
        return part if prefers_sparse(*part.shape, 0) else part.to_dense()

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        return f"{texts[inputs[0]]}[{window_text(inputs[1:], self.steps, texts)}]"


def part_of(X: Facts, sizes: tuple[Size, ...]) -> Facts:
    """The facts of a window of these sizes."""
    part = Facts.tensor(sizes, X.dtype, X.sparse, X.density)
    if not X.sparse:
        return part
    return Facts.tensor(
        sizes, X.dtype, None if part.is_opaque else prefers_sparse(part.shape[0], part.shape[1], 0), X.density
    )


def window_sizes(X: Facts, window: Sequence[Facts]) -> tuple[Size, ...]:
    sizes = X.sizes or (None, None)
    return tuple(
        [size if count.kind is Kind.NOTHING else size_of(count) for size, count in zip(sizes, window[1::2])]
    )


def window_letters(window: Sequence[Facts]) -> str:
    cut = [axis for axis, count in enumerate(window[1::2]) if count.kind is not Kind.NOTHING]
    return word(len(window) // 2, whole=cut)


def window_key(numbers: Sequence[Any], steps: Sequence[int]) -> tuple[slice, ...]:
    """The window as NumPy indexes it."""
    if steps == (1, 1):  # a loop may take a rectangle at every step
        top, rows, left, cols = numbers
        return slice(top, rows and top + rows), slice(left, cols and left + cols)
    key = []
    for start, count, step in zip(numbers[::2], numbers[1::2], steps):
        if not count:
            key.append(slice(count))
        else:
            stop = start + count * step
            key.append(slice(start, stop if stop >= 0 else None, step))
    return tuple(key)


def whole_axes_omitted(
    build: NodeBuilder, X: Node, window: Sequence[Node], steps: Sequence[int]
) -> list[Node]:
    """The window, with None for each axis that it takes whole, which index maps can then follow."""
    plain = list(window)
    for axis, step in enumerate(steps):
        if (window[2 * axis].value, window[2 * axis + 1].value, step) == (0, X.shape[axis], 1):
            plain[2 * axis : 2 * axis + 2] = [build.literal(None)] * 2
    return plain


def window_text(window: Sequence[Node], steps: Sequence[int], texts: Mapping[Node, str]) -> str:
    """As DML writes it: counting from 1, with both ends."""
    ranges = []
    for start, count, step in zip(window[::2], window[1::2], steps):
        if count.facts.kind is Kind.NOTHING:
            ranges.append("")
        elif start.is_literal and count.is_literal:
            first, last = start.value + 1, start.value + 1 + (count.value - 1) * step
            ranges.append(f"{first}" + f":{last}" * int(count.value != 1) + f" by {step}" * (step != 1))
        else:
            first = (
                texts[start].removesuffix(" - 1") if texts[start].endswith(" - 1") else f"{texts[start]} + 1"
            )
            ranges.append(
                first if count.value == 1 else f"{texts[count]} from {first}" + f" by {step}" * (step != 1)
            )
    return ", ".join(ranges)


def size_of(number: Facts) -> Size:
    """A scalar input as a size."""
    return combine_sizes(add, number.symbolic, 0) if number.value is None else int(SIZE.convert(number.value))


def _is_worth_sharing(cells: int, all_cells: int) -> bool:
    """A view keeps all of its tensor alive and bars writes to it, so only large parts are shared."""
    return 4 * cells >= all_cells


def _sparse_rows(X: Sparse, rows: range) -> Sparse:
    if rows.step == 1 and rows:
        return X.row_range(rows.start, rows.stop)
    return as_sparse(take_rows(X, np.arange(rows.start, rows.stop, rows.step)))


def _sparse_columns(X: Sparse, cols: range) -> Sparse:
    """They ascend."""
    if len(cols) == X.shape[1]:
        return X
    kept = np.flatnonzero((X.indices >= cols.start) & (X.indices < cols.stop))
    indices = X.indices[kept] - cols.start
    if (step := min(cols.step, X.shape[1])) > 1:
        on_step = np.flatnonzero(indices // step * step == indices)
        kept, indices = kept[on_step], indices[on_step] // step
    return Sparse((X.shape[0], len(cols)), np.searchsorted(kept, X.indptr), indices, X.data[kept], X.dtype)


def _turned_over(X: Sparse) -> Sparse:
    """With its rows and its columns both in the opposite order."""
    return Sparse(X.shape, X.nnz - X.indptr[::-1], X.shape[1] - 1 - X.indices[::-1], X.data[::-1], X.dtype)


class Broadcast(View):
    """`BROADCAST(x, *sizes)`: a scalar in every cell, or a tensor repeated along its axes of size 1."""

    name = "broadcast"
    distributed = "sources.broadcast"
    cannot_grow = False
    parameters = (Parameter.of("x", Tensor | Number), SIZE)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        x, sizes = inputs[0], tuple(map(size_of, inputs[1:]))
        if (least := min([size for size in sizes if isinstance(size, int)], default=0)) < 0:
            raise ShapeError(f"a matrix cannot have {least} rows or columns")
        dense = Facts.tensor(sizes, x.dtype)
        if x.value != 0:
            return dense
        return Facts.tensor(sizes, x.dtype, None if dense.is_opaque else _are_sparse_zeros(dense.shape), 0.0)

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        x, *sizes = inputs
        return x if x.facts.sizes == tuple([size_of(size.facts) for size in sizes]) else None

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0 if inputs[0].value == 0 else result.cells  # untouched zeros cost nothing

    def keeps_order(self, result: Facts, X: Facts) -> bool:
        return result.cells == X.cells

    def bind(self, *inputs: Facts) -> Callable[..., Any]:
        return self.__call__ if all(size.value is not None for size in inputs[1:]) else self.reference

    def reference(self, *values: Any) -> Any:
        self.check_kinds([*map(facts_of, values)])
        return super().reference(values[0], *map(SIZE.convert, values[1:]))

    def __call__(self, X: Any, *numbers: Any) -> Any:
        shape, cells = tuple(map(int, numbers)), _cells(X)
        if isinstance(X, Sparse | np.ndarray) or X != 0:
            require_dense(*shape, dtype=cells.dtype)
            return np.full(shape, cells)
        if _are_sparse_zeros(shape):
            return Sparse.zeros(shape[0], shape[1], cells.dtype)
        require_dense(*shape, dtype=cells.dtype)
        return np.zeros(shape, cells.dtype)

    sharing = __call__

    def strided(self, X: Any, *numbers: Any) -> Tensor:
        return np.broadcast_to(_cells(X), tuple(map(int, numbers)))


def _cells(x: Any) -> Cells:
    return np.asarray(as_dense(x), getattr(x, "dtype", FLOAT64))


def _are_sparse_zeros(shape: tuple[int, ...]) -> bool:
    # Untouched zeros cost no memory, and most are about to be written or added to: only vast ones are sparse.
    return len(shape) == 2 and shape[0] * shape[1] > 1 << 24 and shape[1] > 64


class Compact(View):
    """The same cells in C order. No other operator may read a variable that has other strides."""

    name = "compact"
    parameters = (OPERAND,)

    def facts(self, *inputs: Facts) -> Facts:
        return inputs[0]._replace(remote=False)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return IndexMaps((LETTERS[: result.rank],), LETTERS[: result.rank])

    def keeps_order(self, result: Facts, X: Facts) -> bool:
        return False

    def strided(self, X: Any, *numbers: Any) -> Any:
        return X


TRANSPOSE: Transpose = Transpose((1, 0))
TRANSPOSE.register(["t"])
SLICE: Slice = Slice((1, 1))
BROADCAST: Broadcast = Broadcast()
COMPACT: Compact = Compact()
