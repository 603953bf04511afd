"""Non-negative matrix factorisation, by the library's `shared/nmf.dml`."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn import decomposition
from sklearn.utils import check_array, gen_batches
from sklearn.utils.validation import check_is_fitted

from matfuse.api.exchange import is_dask
from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._dml import collected, dml, float_dtype, seed_from
from matfuse.sklearn._inputs import features, weights

FILE = "shared/nmf"
POISSON = ("kullback-leibler", 1)
ROWS_IN_CACHE = 16_384  # of W, which a sweep reads once for each component


class NMF(OnMatfuse, decomposition.NMF):
    """scikit-learn's `NMF`, which also takes `sample_weight`.

    `beta_loss` is "frobenius" or "kullback-leibler". A seed draws other starts than scikit-learn's.
    `transform` takes 16,384 rows at a time, and applies `tol` to each such batch.
    """

    _takes = (
        "n_components", "init", "solver", "tol", "max_iter", "random_state", "alpha_W", "alpha_H", "l1_ratio",
        "verbose",
    )  # fmt: skip
    _takes_only: ClassVar = {"beta_loss": (2, *POISSON)}

    def fit(self, X: Any, y: Any = None, W: Any = None, H: Any = None, sample_weight: Any = None) -> NMF:
        self._factorise(X, W, H, sample_weight)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, W: Any = None, H: Any = None, sample_weight: Any = None
    ) -> Any:
        W = self._factorise(X, W, H, sample_weight)
        return (W if is_dask(W) else collected(W)).astype(self.components_.dtype, copy=False)

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        H = self.components_
        level = np.sqrt(X.mean() / len(H)) if self.solver == "mu" else 0.0  # an update cannot leave zero
        X = X.tocsr() if hasattr(X, "tocsr") else X
        W = np.empty((X.shape[0], len(H)), float_dtype(X))
        for rows in gen_batches(len(W), ROWS_IN_CACHE):
            W[rows] = collected(self._improved(X[rows], np.full(W[rows].shape, level), H, fits_H=False)[0])
        return W

    def _checked(self, X: Any, reset: bool) -> Any:
        X = features(self, X, reset=reset, ensure_all_finite=False)
        dml(FILE, "checkData")("NMF", X)
        return X

    def _factorise(self, X: Any, W: Any, H: Any, sample_weight: Any) -> Any:
        self._check_parameters()
        if self.solver == "cd" and self.beta_loss in POISSON:
            raise ValueError(f"beta_loss={self.beta_loss!r} needs solver='mu'")
        if self.solver == "mu" and self.init == "nndsvd":
            warnings.warn("solver='mu' never changes the zeros of init='nndsvd'; try 'nndsvda'", stacklevel=3)
        if self.init != "custom" and not (W is None and H is None):
            warnings.warn("NMF starts from W and H only if init='custom'", RuntimeWarning, stacklevel=3)
        X = self._checked(X, reset=True)
        w = weights(sample_weight, X)
        W, H = self._given_start(X, W, H) if self.init == "custom" else self._start(X, w)
        W, H, self.n_iter_ = self._improved(X, W, H, fits_H=True, w=w)
        self.reconstruction_err_ = dml(FILE, "misfit")(X, W, H, self.beta_loss in POISSON, w)
        self.components_ = collected(H).astype(float_dtype(X), copy=False)
        self.n_components_ = len(self.components_)
        return W

    def _rank(self, X: Any) -> int:
        return int(X.shape[1] if self.n_components in (None, "auto") else self.n_components)

    def _start(self, X: Any, w: Any) -> Any:
        k, seed = self._rank(X), seed_from(self.random_state)
        init = self.init or ("nndsvda" if k <= min(X.shape) else "random")
        if init == "random":
            return dml(FILE, "randomStart")(X, k, seed)
        if k > min(X.shape):
            raise ValueError(f"init={init!r} needs n_components <= min(n_samples, n_features)={min(X.shape)}")
        return dml(FILE, "singularStart")("NMF", X, k, init, _total_weight(X, w), seed, w)

    def _given_start(self, X: Any, W: Any, H: Any) -> tuple[Any, Any]:
        if W is None or H is None:
            raise ValueError("init='custom' needs both W and H")
        W = check_array(W, dtype=np.float64, ensure_non_negative=True, input_name="W")
        H = check_array(H, dtype=np.float64, ensure_non_negative=True, input_name="H")
        k = len(H) if self.n_components == "auto" else self._rank(X)
        for name, factor, shape in (("W", W, (X.shape[0], k)), ("H", H, (k, X.shape[1]))):
            if factor.shape != shape:
                raise ValueError(f"{name} must have the shape {shape}, not {factor.shape}")
            if not factor.any():
                raise ValueError(f"{name} holds only zeros")
        return W, H

    def _improved(self, X: Any, W: Any, H: Any, fits_H: bool, w: Any = None) -> tuple[Any, Any, int]:
        l1_and_l2 = np.array([[self.l1_ratio, 1 - self.l1_ratio]])
        on_W = self.alpha_W * X.shape[1] * l1_and_l2
        on_H = (self.alpha_W if self.alpha_H == "same" else self.alpha_H) * _total_weight(X, w) * l1_and_l2
        given = (X, W, H, on_W, on_H, fits_H, self.max_iter, self.tol, bool(self.verbose))
        if self.solver == "cd":
            W, H, iterations, converged = dml(FILE, "descend")(*given, w)
        else:
            W, H, iterations, converged = dml(FILE, "multiply")(*given, self.beta_loss in POISSON, w)
        self._warn_unless(converged or self.tol == 0)
        return W, H, iterations


def _total_weight(X: Any, w: Any) -> float:
    return float(X.shape[0] if w is None else w.sum())
