"""What the linear models share: their data, and coefficients to and from DML's layout."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from matfuse.sklearn import _inputs
from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._dml import collected


class LinearOnMatfuse(OnMatfuse):
    """DML holds a model as a matrix with a column for each target or class, and the intercepts last."""

    coef_: Any
    intercept_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def _features(self, X: Any) -> Any:
        return _inputs.features(self, X, ensure_all_finite=False)  # DML's first pass finds NaN

    def _start(self, features: int, columns: int) -> Any:
        """The last fit's model under `warm_start`, and otherwise None."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        slopes = np.atleast_2d(collected(self.coef_))
        if slopes.shape != (columns, features):
            raise ValueError(
                f"warm_start needs coef_ of shape {(columns, features)}, but it has shape {slopes.shape}"
            )
        return np.vstack([slopes.T, np.broadcast_to(self.intercept_, columns) * self.fit_intercept])

    def _keep(self, model: Any, dtype: Any, *, flat: bool = False) -> None:
        """`flat` is for a model of a single vector of targets."""
        model = collected(model).astype(np.float32 if dtype == np.float32 else np.float64)
        slopes, intercepts = np.ascontiguousarray(model[:-1].T), model[-1]
        self.coef_, self.intercept_ = (slopes[0], intercepts[0]) if flat else (slopes, intercepts)


def weighted_rows(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The rows that count, and their weights. An outlier of weight 0 must not cost the others any digits."""
    if weights is None:
        return X, y, np.ones(len(y))
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if weights.all():
        return X, y, weights
    kept = np.flatnonzero(weights)
    return (X.tocsr() if sparse.issparse(X) else X)[kept], y[kept], weights[kept]
