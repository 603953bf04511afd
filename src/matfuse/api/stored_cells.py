"""A gradient by a SciPy sparse array has a cell for each one that is stored there, in the same order.

The runtime stores no zeros, whether they are the argument's or the gradient's.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.values import Sparse

ORDERED_FORMATS = ("csr", "csc", "coo")


def is_sparse_matrix(value: Any) -> bool:
    return Sparse.is_scipy(value) and value.ndim == 2


def pattern_beyond_nonzeros(X: Any) -> Any:
    """Ones at the stored cells of an argument, or None if those are surely just its non-zeros."""
    if not is_sparse_matrix(X) or (X.format in ORDERED_FORMATS and X.has_canonical_format and X.data.all()):
        return None
    stored = X.tocoo()
    return type(stored)((np.ones(stored.nnz), stored.coords), shape=X.shape).tocsr()


def stored_like(X: Any, gradient: Any) -> Any:
    """Of the type of `X`, so that `X.data -= rate * gradient.data` is a step."""
    if not is_sparse_matrix(X):
        return gradient
    if X.format not in ORDERED_FORMATS:
        return type(X)(gradient)
    if X.format == "csr" and gradient.nnz == X.nnz and np.array_equal(gradient.indices, X.indices):
        return type(X)(gradient)
    result = X.copy()
    if X.nnz:
        result.data = gradient[X.tocoo(copy=False).coords].astype(X.dtype, copy=False)
    return result
