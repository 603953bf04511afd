"""Gaussian mixtures, by the library's `shared/mixtures.dml`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import mixture
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._dml import collected, dml, float_dtype, seed_from
from matfuse.sklearn._inputs import features, weights

FILE = "shared/mixtures"
MODELS = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}


class GaussianMixture(OnMatfuse, mixture.GaussianMixture):
    """scikit-learn's `GaussianMixture`, which also takes sparse rows and `sample_weight`.

    A seed draws other starts than scikit-learn's.
    """

    _takes = (
        "n_components", "covariance_type", "tol", "reg_covar", "max_iter", "n_init", "init_params",
        "weights_init", "means_init", "precisions_init", "random_state", "warm_start", "verbose",
        "verbose_interval",
    )  # fmt: skip

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> GaussianMixture:
        self._check_parameters()
        is_resumed = self.warm_start and hasattr(self, "converged_")
        X = features(self, X, reset=not is_resumed, ensure_min_samples=2, ensure_all_finite=False)
        (n, d), k, random = X.shape, self.n_components, check_random_state(self.random_state)
        if n < k:
            raise ValueError(f"n_components={k} is more than n_samples={n}")
        start = self._last_fit(d) if is_resumed else (-np.inf, *self._given_start(d))
        w, print_every = weights(sample_weight, X), self.verbose_interval * bool(self.verbose)
        runs = [
            dml(FILE, "fit")(
                "GaussianMixture", X, k, MODELS[self.covariance_type], self.init_params, self.max_iter,
                self.reg_covar, self.tol, seed_from(random), print_every, *start, w,
            )
            for _ in range(1 if is_resumed else self.n_init)
        ]  # fmt: skip
        *parts, bounds, self.converged_ = max(runs, key=lambda run: collected(run[4])[-1, 0])
        self._keep(float_dtype(X), *map(collected, parts))
        _, *self.lower_bounds_ = history = collected(bounds).ravel().tolist()
        self.lower_bound_, self.n_iter_ = history[-1], len(self.lower_bounds_)
        self._warn_unless(self.converged_ or self.max_iter == 0)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> Any:
        return self._expected(X)[0].argmax(axis=1)

    def predict_proba(self, X: Any) -> Any:
        return self._expected(X)[0]

    def score_samples(self, X: Any) -> Any:
        return self._expected(X)[1].ravel()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        densities = collected(self.score_samples(X))
        return float(np.average(densities, weights=weights(sample_weight, densities)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags

    def _expected(self, X: Any) -> list[Any]:
        check_is_fitted(self)
        X = features(self, X, reset=False, ensure_all_finite=False)
        results = dml(FILE, "predict")(
            "GaussianMixture", X, self.weights_[None], self.means_, _stacked(self.precisions_cholesky_),
            MODELS[self.covariance_type],
        )  # fmt: skip
        return [collected(result).astype(float_dtype(X), copy=False) for result in results]

    def _spread_shape(self, d: int) -> tuple[int, ...]:
        k = self.n_components
        return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[self.covariance_type]

    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def _last_fit(self, d: int) -> tuple[Any, ...]:
        if len(self.weights_) != self.n_components or self.precisions_cholesky_.shape != self._spread_shape(
            d
        ):
            raise ValueError("warm_start needs the n_components and covariance_type of the last fit")
        return self.lower_bound_, self.weights_[None], self.means_, _stacked(self.precisions_cholesky_)

    def _given_start(self, d: int) -> tuple[Any, Any, Any]:
        """The weights, means and factors as DML takes them, with None for any that was left out."""
        shares = self._given("weights_init", (self.n_components,))
        if shares is not None and (shares.min() < 0 or abs(shares.sum() - 1) > 1e-6):
            raise ValueError("weights_init must not be negative, and must add up to 1")
        precisions = self._given("precisions_init", self._spread_shape(d))
        return (
            None if shares is None else shares[None],
            self._given("means_init", (self.n_components, d)),
            None if precisions is None else _stacked(self._factors_of(precisions)),
        )

    def _given(self, name: str, shape: tuple[int, ...]) -> Any:
        if (given := getattr(self, name)) is None:
            return None
        array = check_array(given, dtype=np.float64, ensure_2d=False, allow_nd=True, input_name=name)
        if array.shape != shape:
            raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
        return array

    def _factors_of(self, precisions: Any) -> Any:
        if not self._has_matrices():
            if precisions.min() <= 0:
                raise ValueError("precisions_init must be positive")
            return np.sqrt(precisions)
        if (
            not np.allclose(precisions, precisions.swapaxes(-1, -2))
            or np.linalg.eigvalsh(precisions).min() <= 0
        ):
            raise ValueError("precisions_init must be symmetric and positive definite")
        return np.linalg.cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1]  # upper triangular

    def _keep(self, dtype: Any, shares: Any, means: Any, covariances: Any, factors: Any) -> None:
        factors = factors.reshape(self._spread_shape(means.shape[1]))
        precisions = factors @ factors.swapaxes(-1, -2) if self._has_matrices() else factors**2
        if self.max_iter == 0:  # the factors may be the caller's
            covariances = np.linalg.inv(precisions) if self._has_matrices() else 1 / precisions
        self.weights_, self.means_ = shares.ravel().astype(dtype), means.astype(dtype)
        self.covariances_ = covariances.reshape(factors.shape).astype(dtype)
        self.precisions_, self.precisions_cholesky_ = precisions.astype(dtype), factors.astype(dtype)


def _stacked(factors: Any) -> Any:
    return factors.reshape(-1, factors.shape[-1]) if factors.ndim == 3 else factors
