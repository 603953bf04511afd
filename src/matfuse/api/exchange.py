"""Arrays on their way into the runtime and out of it."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from matfuse.api import options
from matfuse.api.errors import UnsupportedError
from matfuse.support import settings
from matfuse.support.errors import ArgumentError
from matfuse.values import Sparse, Value, as_dense, as_sparse

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
DTYPE_OF_KIND = {"b": BOOL, "i": INT, "u": INT, "f": FLOAT}

Shape = tuple[int, ...]
Dtype = np.dtype[Any]


class Form(NamedTuple):
    """What an array is to NumPy. To the runtime it is a float, a float64 column or a float64 matrix."""

    shape: Shape
    dtype: Dtype
    sparse: bool = False


class Origin:
    """Bits for the types that are taken as plain arrays, although their own operators mean other things."""

    SPMATRIX, NP_MATRIX, TABLE = 1, 2, 4
    ANY_MATRIX = SPMATRIX | NP_MATRIX


class Owned:
    """A matrix that nobody can change, so that what the runtime keeps about it stays true."""

    def __init__(self, value: Value) -> None:
        self.value = value


def plane(shape: Shape) -> tuple[int, int]:
    """The rows and columns of the matrix that holds an array."""
    rows, cols, *_ = *shape, 1, 1
    return rows, cols


def dtype_for(given: Any) -> Dtype:
    """Which of our three types stands for a NumPy type."""
    dtype = DTYPE_OF_KIND.get(np.dtype(given).kind)
    if dtype is None:
        raise UnsupportedError(f"arrays hold real numbers or booleans, not {np.dtype(given)}")
    return dtype


def require_dimensions(shape: Shape) -> None:
    if len(shape) > 2:
        raise UnsupportedError(
            f"arrays have at most 2 dimensions, and this one would have shape {shape}",
            hint="a sum over a third axis is often a product, as in |x - c|^2 = x.x - 2 x.c + c.c",
        )


def is_dask(value: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)


def is_labelled(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def holds_text(value: Any) -> bool:
    """Whether it is a table or a pandas column that no matrix could hold."""
    try:
        return (is_table(value) or is_labelled(value)) and _as_ndarray(value).dtype.kind not in DTYPE_OF_KIND
    except ArgumentError:
        return True


def origin_of(value: object) -> int:
    sparse = sys.modules.get("scipy.sparse")
    if sparse is not None and isinstance(value, sparse.spmatrix):
        return Origin.SPMATRIX
    return Origin.NP_MATRIX if isinstance(value, np.matrix) else Origin.TABLE * is_labelled(value)


def is_table(value: object) -> bool:
    """Whether it is a pandas DataFrame, or an Arrow table or record batch."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    return (pandas is not None and isinstance(value, pandas.DataFrame)) or (
        arrow is not None and isinstance(value, arrow.Table | arrow.RecordBatch)
    )


def borrow(array: Any) -> tuple[Form, Any, bool]:
    """A caller's array as (its form, data for `to_value`, whether that value is its transpose).

    Column-ordered and CSC matrices are the transposes of ones that can be used in place.
    """
    if type(array) is not np.ndarray:
        if Sparse.is_scipy(array) and array.ndim > 1:
            require_dimensions(array.shape)
            return Form(array.shape, dtype_for(array.dtype), True), array, array.format == "csc"
        if is_dask(array) and array.ndim:
            require_dimensions(array.shape)
            if np.isnan(array.shape).any():
                raise ArgumentError("a Dask array's sizes must be known", hint="call compute_chunk_sizes()")
            return Form(array.shape, dtype_for(array.dtype)), array, False
        array = _as_ndarray(array)
    elif array.dtype == object:
        array = _as_ndarray(array)
    require_dimensions(array.shape)
    flipped = not array.flags.c_contiguous and array.flags.f_contiguous
    dtype = FLOAT if array.dtype is FLOAT else dtype_for(array.dtype)
    return Form(array.shape, dtype), array.T if flipped else array, flipped


def _as_ndarray(value: Any) -> np.ndarray[Any, Any]:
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


def to_value(data: Any) -> Value:
    """Data as the runtime holds it, on the same memory if that can be.

    Borrowed data gives a new object each time, since the runtime remembers matrices by their identity.
    """
    kind = type(data)
    if kind is np.ndarray:
        flags = data.flags
        if not (data.dtype is FLOAT and flags.c_contiguous and flags.aligned):
            data = np.require(data, np.float64, ["C", "A"])
        return data.view() if data.ndim == 2 else data[:, None]
    if kind is float or kind is Owned:
        return data if kind is float else data.value
    if is_dask(data):
        from matfuse.backends.distributed.dask_arrays import from_dask_array

        with settings.use(options.chosen()):
            return from_dask_array(data)
    return Sparse.from_scipy(data.T if data.format == "csc" else data)


def to_python(value: Value, form: Form, taken: list[Value]) -> Any:
    """A result in the form that was promised, on memory of its own.

    `taken` are the values that someone else holds, and this one joins them.
    """
    if not form.shape:
        return np.float64(value) if form.dtype is FLOAT else np.float64(value).astype(form.dtype)
    if type(value) is not np.ndarray and value.is_remote:
        from matfuse.backends.distributed.dask_arrays import hand_over

        was_given_one = any(getattr(other, "is_remote", False) for other in taken)
        with settings.use(options.chosen()):
            value = hand_over(value, lazily=was_given_one and not form.sparse)
        if is_dask(value):
            return (value.squeeze(int(value.shape[1] == 1)) if len(form.shape) == 1 else value).astype(
                form.dtype
            )
    if form.sparse:
        return _to_scipy(as_sparse(value), form.dtype, taken)
    cells = as_dense(value)
    array = _unshared(cells, taken) if form.dtype is FLOAT else cells.astype(form.dtype)
    taken.append(array)
    return array if len(form.shape) == 2 else array.reshape(-1)


def _to_scipy(matrix: Sparse, dtype: Dtype, taken: list[Value]) -> Any:
    import scipy.sparse

    arrays = (matrix.data.astype(dtype, copy=False), matrix.indices, matrix.indptr)
    # What kernels derive from an input, its transpose for one, stays with that input.
    may_be_kept = any(isinstance(value, Sparse) and value.derived for value in taken)
    own = tuple(array.copy() if may_be_kept else _unshared(array, taken) for array in arrays)
    taken.extend(own)
    return scipy.sparse.csr_array(own, shape=matrix.shape)


def _unshared(array: np.ndarray[Any, Any], taken: list[Value]) -> np.ndarray[Any, Any]:
    for value in taken:
        if type(value) is np.ndarray:
            if np.may_share_memory(array, value):
                return array.copy()
        elif isinstance(value, Sparse) and any(
            np.may_share_memory(array, part) for part in (value.data, value.indices, value.indptr)
        ):
            return array.copy()
    return array if array.flags.writeable else array.copy()
