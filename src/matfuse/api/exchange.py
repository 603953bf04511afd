"""Arrays on their way into the runtime and out of it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matfuse.api import options
from matfuse.api.places import warn
from matfuse.frontends.numpy.dtypes import FLOAT16, UINT64, for_arithmetic, holds_all, native, widest
from matfuse.frontends.numpy.errors import UnsupportedError
from matfuse.frontends.numpy.layout import Form, held_sizes
from matfuse.frontends.numpy.nodes import Recorded, apply, scalar_of, variable
from matfuse.frontends.numpy.operators import CheckedCast
from matfuse.ir import Facts
from matfuse.ir.facts import BOOL, FLOAT64, INT64, Dtype
from matfuse.ops.core.view import COMPACT, TRANSPOSE, Transpose
from matfuse.plan import placement
from matfuse.support import settings
from matfuse.support.errors import ArgumentError
from matfuse.values import Sparse, Value, as_dense, as_sparse
from matfuse.values.encoded import Encoded, decoded
from matfuse.values.sparse import Cells

Typing = Callable[[Any], Dtype]  # gives the dtype that a caller's array is taken to have


class Owned:
    """A tensor that nobody can change, so that what the runtime keeps about it stays true."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Intake(NamedTuple):
    """How a caller's array enters a graph. A trace serves all arrays with the same one."""

    form: Form
    stored: Facts  # of the variable, but for its density
    is_flipped: bool = False  # column order and CSC are the transposes of what can be used in place
    is_strided: bool = False

    def variable(self, data: Any) -> Recorded:
        matrix = data.value if isinstance(data, Owned) else data
        density = getattr(matrix, "nnz", math.inf) / max(self.stored.cells, 1)
        return variable(data, self.stored._replace(density=min(density, 1.0)))

    def reader(self, leaf: Recorded) -> Recorded:
        """The node that holds the array."""
        if self.is_flipped:
            return apply(Transpose(tuple(range(leaf.facts.rank))[::-1]), leaf)
        return apply(COMPACT, leaf) if self.is_strided else leaf

    @staticmethod
    def of_node(node: Recorded, form: Form) -> tuple[Intake, Any] | None:
        """With the data, if the node only reads that."""
        leaf = node.inputs[0] if node.op in (TRANSPOSE, COMPACT) else node
        if not leaf.is_variable or leaf.trace:
            return None
        stored = leaf.facts._replace(density=1.0)
        return Intake(form, stored, node.op is TRANSPOSE, node.op is COMPACT), leaf.data


def own_dtype(array: Any) -> Dtype:
    return native(array.dtype)


def wide_dtype(array: Any) -> Dtype:
    may_overflow = array.dtype.kind == "u" and array.dtype.itemsize == 8 and 0 not in array.shape
    if may_overflow and int((array.tocsr() if Sparse.is_scipy(array) else array).max()) >= 2**63:
        warn('uint64 values of 2**63 or more are rounded to float64: `jit(dtypes="numpy")` keeps them')
        return FLOAT64
    return widest(array.dtype)


def is_dask(value: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)


def is_labelled(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def holds_text(value: Any) -> bool:
    """Whether it is a table or a pandas column that no matrix could hold."""
    try:
        return (is_table(value) or is_labelled(value)) and _as_ndarray(value).dtype.kind not in "biuf"
    except ArgumentError:
        return True


def is_table(value: object) -> bool:
    """Whether it is a pandas DataFrame, or an Arrow table or record batch."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    return (pandas is not None and isinstance(value, pandas.DataFrame)) or (
        arrow is not None and isinstance(value, arrow.Table | arrow.RecordBatch)
    )


def borrow(array: Any, typing: Typing) -> tuple[Intake, Any]:
    """A caller's array, with the data for `to_value`. A dense one is widened by a cast, not a copy."""
    if Sparse.is_scipy(array) and array.ndim == 2:
        form, is_flipped = Form(array.shape, typing(array), True), array.format == "csc"
        stored = FLOAT64 if form.dtype == BOOL else form.dtype  # as the masks of comparisons are held
        return Intake(
            form, Facts.tensor(form.shape[:: -1 if is_flipped else 1], stored, True), is_flipped
        ), array
    if is_dask(array) and array.ndim:
        if np.isnan(array.shape).any():
            raise ArgumentError("a Dask array's sizes must be known", hint="call compute_chunk_sizes()")
        form = Form(array.shape, typing(array))
        return Intake(form, Facts.tensor(held_sizes(form.shape), form.dtype)), array
    if type(array) is not np.ndarray or array.dtype == object:
        array = _as_ndarray(array)
    form, flags = Form(array.shape, typing(array)), array.flags
    if not form.shape:
        return Intake(form, Facts.tensor((), form.dtype)), scalar_of(array[()], form.dtype)
    is_kept = holds_all(form.dtype, array.dtype) and native(array.dtype) != FLOAT16
    is_flipped = flags.f_contiguous and not flags.c_contiguous
    sizes = held_sizes(form.shape)[:: -1 if is_flipped else 1]
    stored_facts = Facts.tensor(sizes, native(array.dtype) if is_kept else form.dtype)
    return Intake(form, stored_facts, is_flipped, not flags.forc), array.T if is_flipped else array


def _as_ndarray(value: Any) -> Cells:
    if Sparse.is_scipy(value):
        return np.asarray(value.toarray())
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise UnsupportedError("masked arrays are not supported", hint="X.filled(np.nan) is an ndarray")
    try:
        array = np.asarray(value)
        if array.dtype != object or value is None:
            return array
        # Tables of mixed or nullable types, and ints beyond 64 bits, arrive as objects.
        pandas = sys.modules.get("pandas")
        return (np.where(pandas.isna(array), np.nan, array) if pandas else array).astype(np.float64)
    except (TypeError, ValueError) as refusal:
        if isinstance(refusal, UnsupportedError) or hasattr(refusal, "span"):
            raise
        raise ArgumentError(
            f"cannot make an array of numbers from a {type(value).__name__}: {refusal}"
        ) from None


def to_value(data: Any, stored: Facts) -> Any:
    """Data as the runtime holds it, on the same memory if that can be.

    Borrowed data gives a new object each time, since the runtime remembers matrices by their identity.
    """
    kind = type(data)
    if kind is np.ndarray:
        if data.dtype is not stored.dtype or not data.flags.aligned:
            data = _converted(data, stored.dtype)
        if data.dtype is BOOL and data.view(np.uint8).max(initial=0) > 1:
            data = data.view(np.uint8) != 0  # kernels take True to be the byte 1, and Pillow's is 255
        return data.reshape(stored.sizes)
    if kind is Owned:
        is_plain = isinstance(data.value, Encoded) and not placement.uses_encodings(options.chosen())
        return decoded(data.value) if is_plain else data.value
    if not stored.sizes:
        return data
    if is_dask(data):
        from matfuse.backends.distributed.dask_arrays import from_dask_array

        data = data.astype(np.uint8) if data.dtype == BOOL else data  # so that each True becomes the byte 1
        with settings.use(options.chosen()):
            return from_dask_array(data if data.ndim <= 2 else data.reshape(stored.sizes), stored.dtype)
    if data.dtype == UINT64 and stored.dtype == INT64:
        return CheckedCast(INT64).reference(to_value(data, stored._replace(dtype=UINT64)))
    return Sparse.from_scipy(data.T if data.format == "csc" else data, stored.dtype)


def _converted(array: Cells, dtype: Dtype) -> Cells:
    if array.dtype == dtype and array.flags.aligned:
        return array.view(dtype)
    if array.dtype.kind == "u" and dtype == INT64:  # a lazy array's cells may have grown since it was made
        array = CheckedCast(INT64).reference(array)
    return np.array(array, dtype, order="C", copy=None if array.flags.aligned else True)


def to_python(value: Any, form: Form, taken: list[Value]) -> Any:
    """A result in the form that was promised, on memory of its own.

    `taken` are the values that someone else holds, and this one joins them.
    """
    if not form.shape:
        return form.dtype.type(value)
    if type(value) is not np.ndarray and value.is_remote:
        from matfuse.backends.distributed.dask_arrays import hand_over

        was_given_one = any(getattr(other, "is_remote", False) for other in taken)
        with settings.use(options.chosen()):
            value = hand_over(value, lazily=was_given_one and not form.sparse)
        if is_dask(value):
            is_vector = len(form.shape) == 1
            return value.squeeze(int(value.shape[1] == 1)) if is_vector else value.reshape(form.shape)
    if form.sparse:
        return _to_scipy(as_sparse(value), for_arithmetic(form.dtype), taken)  # SciPy has no float16
    array = _unshared(as_dense(value), taken)
    taken.append(array)
    return array if array.shape == form.shape else array.reshape(form.shape)


def _to_scipy(matrix: Sparse, dtype: Dtype, taken: list[Value]) -> Any:
    import scipy.sparse

    arrays = (matrix.data.astype(dtype, copy=False), matrix.indices, matrix.indptr)
    # What kernels derive from an input, its transpose for one, stays with that input.
    may_be_kept = any(isinstance(value, Sparse) and value.derived for value in taken)
    own = tuple(array.copy() if may_be_kept else _unshared(array, taken) for array in arrays)
    taken.extend(own)
    return scipy.sparse.csr_array(own, shape=matrix.shape)


def _unshared(array: Cells, taken: list[Value]) -> Cells:
    is_owner = array.base is None  # whose views all name it as their base, which is quicker to ask
    for value in taken:
        for part in (value.data, value.indices, value.indptr) if isinstance(value, Sparse) else (value,):
            if type(part) is np.ndarray and (
                part is array or part.base is array if is_owner else np.may_share_memory(array, part)
            ):
                return array.copy()
    return array if array.flags.writeable else array.copy()
