"""An estimator's data, checked as scikit-learn checks it. Of a Dask X, only the shape is looked at."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_array, column_or_1d, validate_data

from matfuse.api.exchange import is_dask


def features(estimator: Any, X: Any, *, reset: bool = True, **checks: Any) -> Any:
    """X as DML takes it. A fit records its columns, and with `reset=False` they are compared with those.

    `checks` are `check_array`'s. Where DML refuses NaN itself, `ensure_all_finite=False` saves a pass.
    """
    if not is_dask(X):
        usual = {"accept_sparse": ("csr", "csc"), "dtype": (np.float64, np.float32)}
        return validate_data(estimator, X, reset=reset, **usual | checks)
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, but has {X.ndim}")
    if sparse.issparse(X._meta):
        raise ValueError(
            "X is a Dask array of sparse blocks, which is not supported; "
            "pass X.compute(), or X.map_blocks(lambda block: block.toarray(), dtype=X.dtype)"
        )
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    return validate_data(estimator, X, reset=reset, skip_check_array=True)


def targets(estimator: Any, y: Any, X: Any, *, several: bool = False, dtype: Any = np.float64) -> Any:
    """An ndarray with a value for each row of X or, if it may hold `several`, perhaps a row."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    y = check_array(_here(y), ensure_2d=False, dtype=dtype, input_name="y", estimator=estimator)
    if len(y) != X.shape[0]:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[X.shape[0], len(y)]}"
        )
    return y if several else column_or_1d(y, warn=True)


def labels(estimator: Any, y: Any, X: Any) -> tuple[Any, Any]:
    """The classes in order, and each row's place among them, from 0."""
    y = targets(estimator, y, X, dtype=None)
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)


def weights(sample_weight: Any, X: Any) -> Any:
    """A weight for each row of X, in the caller's own array if that will do. None stands for ones."""
    if sample_weight is None:
        return None
    rows = np.empty((X.shape[0], 0))
    return _check_sample_weight(_here(sample_weight), rows, dtype=np.float64, ensure_non_negative=True)


def _here(values: Any) -> Any:
    return values.compute() if is_dask(values) else values
