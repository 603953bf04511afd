"""Principal components, by the library's `shared/principal.dml`."""

from __future__ import annotations

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn import decomposition
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from matfuse.api.exchange import is_dask
from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._dml import collected, dml, float_dtype, seed_from
from matfuse.sklearn._inputs import features, weights


class PCA(OnMatfuse, decomposition.PCA):
    """scikit-learn's `PCA`, which also takes `sample_weight`: a weight of 2 counts as two copies of a row.

    A few components of hundreds of columns are found by iteration, to about 7 digits, and `random_state`
    decides only the later ones. Sparse rows may have all their components, or a share of the variance.
    `n_components="mle"` is refused.
    """

    _takes = ("n_components", "whiten", "random_state")
    _takes_only: ClassVar = {"copy": (False,)}  # X is never changed

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> PCA:
        self._fit_rows(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        X = self._fit_rows(X, sample_weight)
        return self.transform(X) if is_dask(X) else self._projected(X)

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._projected(features(self, X, reset=False, ensure_all_finite=False))

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        if is_dask(X) or not self.n_components_:
            return X @ (self.components_ * self._units()[:, None]) + self.mean_
        X = check_array(X, dtype=(np.float64, np.float32), ensure_all_finite=False)
        if X.shape[1] != self.n_components_:
            raise ValueError(f"X has {X.shape[1]} columns, but PCA has {self.n_components_} components")
        rows = dml("pcaInverse", "pcaInverse")(X, self.components_.T * self._units(), self.mean_[None])
        return collected(rows).astype(np.result_type(X, self.components_), copy=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def _fit_rows(self, X: Any, sample_weight: Any) -> Any:
        """Returns X as it was checked."""
        self._check_parameters()
        if self.n_components == "mle":
            raise ValueError("matfuse's PCA does not support n_components='mle'")
        X = features(self, X, ensure_min_samples=2, ensure_all_finite=False)
        w, most = weights(sample_weight, X), min(X.shape)
        if (n := X.shape[0] if w is None else w.sum()) < 2:
            raise ValueError(
                "sample_weight counts copies of the rows, so PCA needs it to add up to 2 or more"
            )
        is_count = isinstance(self.n_components, Integral)
        if (k := self.n_components if is_count else most) > most:
            raise ValueError(f"n_components={k} must be between 0 and min(n_samples, n_features)={most}")
        seed = 1 if self.random_state is None else seed_from(self.random_state)
        axes, squares, rest, mean = dml("shared/principal", "fit")("PCA", X, max(k, 1), n, seed, w=w)
        squares = collected(squares).ravel()
        shares = squares / (squares.sum() + rest or 1)
        if not (is_count or self.n_components is None):
            k = min(int(np.count_nonzero(shares.cumsum() <= self.n_components)) + 1, most)

        dtype = float_dtype(X)
        self.n_samples_, self.n_components_ = X.shape[0], k
        self.mean_ = collected(mean).ravel().astype(dtype)
        self.components_ = collected(axes).T[:k].astype(dtype, order="C")
        self.singular_values_ = np.sqrt(squares[:k]).astype(dtype)
        self.explained_variance_ = (squares[:k] / (n - 1)).astype(dtype)
        self.explained_variance_ratio_ = shares[:k].astype(dtype)
        self.noise_variance_ = dtype.type(
            (squares[k:].sum() + rest) / (n - 1) / (most - k) if k < most else 0
        )
        return X

    def _projected(self, X: Any) -> Any:
        dtype = np.result_type(float_dtype(X), self.components_)
        if not self.n_components_:
            return np.empty((X.shape[0], 0), dtype)
        scores = dml("pcaTransform", "pcaTransform")(X, self.components_.T / self._units(), self.mean_[None])
        return collected(scores).astype(dtype, copy=False)

    def _units(self) -> Any:
        """What each component's scores are divided by."""
        deviations = np.sqrt(self.explained_variance_)
        return (
            np.maximum(deviations, np.finfo(deviations.dtype).eps)
            if self.whiten
            else np.ones_like(deviations)
        )
