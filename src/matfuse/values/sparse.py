"""Sparse matrices: canonical compressed rows, which SciPy can view without a copy."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matfuse.support.errors import LimitError
from matfuse.values.kinds import Structured
from matfuse.values.memory import require_dense, require_sparse

Indices = NDArray[np.signedinteger[Any]]
Doubles = NDArray[np.float64]
Cells = NDArray[Any]
Dtype = np.dtype[Any]

FLOAT64 = np.dtype(np.float64)


def index_type(*sizes: int) -> type[np.signedinteger[Any]]:
    return np.int32 if max(sizes) < 2**31 else np.int64


def _require_positions(rows: int, cols: int) -> None:
    if rows * cols >= 2**63:
        raise LimitError(f"this needs a matrix of fewer than 2^63 cells, not a {rows} x {cols} one")


class Sparse(Structured):
    """Each row's columns ascend without repeats, and no stored cell is zero.

    The constructor trusts its arrays, and so may share them: matrices with one pattern hold the same
    `indptr` and `indices`. The `from_` methods make anything else canonical. Cells are converted to `dtype`.
    """

    kind = "matrix"

    def __init__(
        self, shape: tuple[int, int], indptr: Indices, indices: Indices, data: Cells, dtype: Dtype = FLOAT64
    ) -> None:
        index = index_type(*shape, len(data))
        self.shape = (int(shape[0]), int(shape[1]))
        self.indptr = np.ascontiguousarray(indptr, index)
        self.indices = np.ascontiguousarray(indices, index)
        self.data = np.ascontiguousarray(data, dtype)
        self.dtype = dtype
        self.derived: dict[object, Any] = {}  # what kernels work out once and keep while the matrix lives

    @staticmethod
    def zeros(rows: int, cols: int, dtype: Dtype = FLOAT64) -> Sparse:
        require_sparse(rows)
        index = index_type(rows, cols)
        return Sparse((rows, cols), np.zeros(rows + 1, index), np.empty(0, index), np.empty(0), dtype)

    @staticmethod
    def from_dense(array: Cells) -> Sparse:
        at = np.flatnonzero(array != 0)
        return Sparse.from_positions((array.shape[0], array.shape[1]), at, array.reshape(-1)[at], array.dtype)

    @staticmethod
    def from_positions(
        shape: tuple[int, int], positions: Indices, data: Cells, dtype: Dtype = FLOAT64
    ) -> Sparse:
        """From ascending, distinct `row * cols + col` positions."""
        rows, cols = shape
        if not len(positions):
            return Sparse.zeros(rows, cols, dtype)
        require_sparse(rows)
        _require_positions(rows, cols)
        indptr = np.searchsorted(positions, np.arange(rows + 1, dtype=np.int64) * cols)
        return Sparse(shape, indptr, positions % max(cols, 1), data, dtype).without_zeros()

    @staticmethod
    def from_cells(
        shape: tuple[int, int], rows: Indices, cols: Indices, data: Cells, dtype: Dtype = FLOAT64
    ) -> Sparse:
        """From cells in any order, counting from 0. Those in one place add up."""
        import scipy.sparse

        require_sparse(shape[0])
        return Sparse.from_scipy(scipy.sparse.coo_array((data, (rows, cols)), shape=shape), dtype)

    @staticmethod
    def from_scipy(matrix: Any, dtype: Dtype = FLOAT64) -> Sparse:
        """From any SciPy format. A canonical CSR's arrays are shared, and nothing of the caller's changes."""
        csr = matrix.tocsr()
        # A view of our own, since SciPy remembers that a matrix is canonical even after edits to its arrays.
        view = type(csr)((csr.data.astype(dtype, copy=False), csr.indices, csr.indptr), shape=csr.shape)
        if not view.has_canonical_format:
            view = view.copy() if csr is matrix else view
            view.sum_duplicates()
            view.data = (view.data != 0).astype(dtype) if csr.dtype == bool else view.data
        return Sparse(view.shape, view.indptr, view.indices, view.data, dtype).without_zeros()

    @staticmethod
    def is_scipy(value: object) -> bool:
        module = sys.modules.get("scipy.sparse")
        return module is not None and bool(module.issparse(value))

    @property
    def nnz(self) -> int:
        return len(self.data)

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def density(self) -> float:
        return self.nnz / max(self.shape[0] * self.shape[1], 1)

    def scipy(self) -> Any:
        """A `csr_array` on the same memory. Do not change it."""
        import scipy.sparse

        view = scipy.sparse.csr_array((self.data, self.indices, self.indptr), shape=self.shape)
        view.has_canonical_format = True
        return view

    def to_dense(self) -> Cells:
        require_dense(*self.shape, dtype=self.dtype)
        array = np.zeros(self.shape, self.dtype)
        array.reshape(-1)[self.positions()] = self.data
        return array

    def row_of_each(self) -> Indices:
        """The row of each stored cell."""
        return np.repeat(np.arange(self.shape[0], dtype=self.indices.dtype), np.diff(self.indptr))

    def positions(self) -> Indices:
        """`row * cols + col` for each stored cell; they ascend."""
        if self.nnz:
            _require_positions(*self.shape)
        starts = np.arange(self.shape[0], dtype=np.int64) * self.shape[1]
        positions: Indices = np.repeat(starts, np.diff(self.indptr)) + self.indices
        return positions

    def row_range(self, start: int, stop: int) -> Sparse:
        """Rows `start` to `stop - 1`, sharing their cells."""
        first, last = self.indptr[start], self.indptr[stop]
        indptr = self.indptr[start : stop + 1] - first
        return Sparse(
            (stop - start, self.shape[1]), indptr, self.indices[first:last], self.data[first:last], self.dtype
        )

    def has_pattern_of(self, other: Sparse) -> bool:
        """Whether the two are known, without looking at the cells, to store the same ones."""
        return self.indices is other.indices and self.indptr is other.indptr

    def with_data(self, data: Cells, dtype: Dtype = FLOAT64) -> Sparse:
        """Other values in the same cells. The pattern is shared unless some are zero."""
        return Sparse(self.shape, self.indptr, self.indices, data, dtype).without_zeros()

    def without_zeros(self) -> Sparse:
        return self if self.data.all() else self.keeping(self.data)

    def keeping(self, is_kept: Cells) -> Sparse:
        """With only some of its stored cells."""
        kept = np.flatnonzero(is_kept)
        return Sparse(
            self.shape, np.searchsorted(kept, self.indptr), self.indices[kept], self.data[kept], self.dtype
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Sparse, (self.shape, self.indptr, self.indices, self.data, self.dtype)

    def __repr__(self) -> str:
        return f"<{self.shape[0]} x {self.shape[1]} sparse matrix with {self.nnz} non-zeros>"
