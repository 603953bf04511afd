"""Lazy arrays: making them, and computing them."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.api import options
from matfuse.api.array import Array, as_array
from matfuse.api.computation import Computation
from matfuse.api.exchange import Intake, borrow, own_dtype
from matfuse.api.recorders import leaf_holding, recording
from matfuse.api.results import Results, require_untraced
from matfuse.api.trees import map_tree
from matfuse.frontends.numpy.nodes import cast
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.ir.facts import FLOAT64
from matfuse.support import settings
from matfuse.values import Sparse, Value
from matfuse.values.compressed import Compressed


def matrix(data: Any, *, copy: bool = False, compress: bool = False) -> Array:
    """A lazy array of `data`: an ndarray, a SciPy sparse array, a table of numbers, a list or a Dask array.

    The data is borrowed: it is read whenever something is computed from it, and never changed. With
    `copy=True` the array owns a copy, and so keeps what it works out about it from one call to the next.
    With `compress=True` that copy is compressed, if it is dense and that halves its bytes.
    """
    with recording():
        array = as_array(data)
        tensor = array._tensor
        if not (copy or compress) or tensor.node.trace:
            return Array(tensor.__copy__(), array._origins)
        if compress and (packed := _compressed(tensor)):
            return Array(Tensor(leaf_holding(packed), *tensor.form))
        computation = Computation([tensor.node if tensor.is_sparse else cast(tensor.node, tensor.dtype)])
        inputs = computation.inputs()
        value = _unshared(computation.run(inputs)[0], inputs)
        return Array(Tensor(leaf_holding(value), *tensor.form))


def _compressed(tensor: Tensor) -> Compressed | None:
    """Dictionaries hold doubles, and so any real number but an int beyond 2**53."""
    from matfuse.compiler.compressing import compressed_if_it_pays

    if tensor.is_sparse or not tensor.node.facts.is_matrix or tensor.dtype.kind == "c":
        return None
    computation = Computation([cast(tensor.node, FLOAT64)])
    (cells,) = computation.run(computation.inputs())
    if isinstance(cells, np.ndarray):
        with settings.use(options.chosen()):
            cells = compressed_if_it_pays(cells)
    if not isinstance(cells, Compressed):
        return None
    is_exact = tensor.dtype.kind == "f" or all(abs(group.dictionary).max() < 2**53 for group in cells.groups)
    return cells if is_exact else None


def _unshared(value: Value, inputs: list[Value]) -> Value:
    if isinstance(value, np.ndarray):
        is_shared = any(isinstance(x, np.ndarray) and np.may_share_memory(value, x) for x in inputs)
        return value.copy() if is_shared else value
    if not isinstance(value, Sparse):
        return value
    # Counts and ratings mostly meet floats, and a cast at each call would lose what kernels derive from them.
    are_exact_floats = value.dtype.kind == "i" and np.abs(value.data, dtype=FLOAT64).max(initial=0) < 2**53
    cells = value.data.astype(FLOAT64 if are_exact_floats else value.dtype)
    return Sparse(value.shape, value.indptr.copy(), value.indices.copy(), cells, cells.dtype)


def data_of(array: Array) -> tuple[Intake, Any]:
    """What `borrow` gives for a caller's array. Owned data stays as it is, with all that is known of it."""
    return Intake.of_node(array._tensor.node, array._tensor.form) or borrow(array.compute(), own_dtype)


def compute(*arrays: Any) -> Any:
    """The values of lazy arrays, or of tuples, lists and dicts of them, with common work done once.

    One argument gives one value, and several give a tuple.
    """
    with recording():
        return Results(map_tree(require_untraced, arrays[0] if len(arrays) == 1 else arrays)).compute()
