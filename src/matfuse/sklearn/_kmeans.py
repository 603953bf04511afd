"""k-means, by the library's `shared/clusters.dml`."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._dml import collected, dml, float_dtype, seed_from
from matfuse.sklearn._inputs import features, weights

FILE = "shared/clusters"
RANDOM_RUNS = 10  # what n_init="auto" means for a start that is worse than k-means++


class KMeans(OnMatfuse, cluster.KMeans):
    """scikit-learn's `KMeans`, by Lloyd's iterations.

    With `init="k-means++"` the iterations have momentum. If there are many rows, the first of them run on a
    weighted sample, and `n_iter_` counts only those on all rows. A seed draws other starts than
    scikit-learn's. During the fit, a row that is equally near to several centres is shared among them.
    """

    _takes = ("n_clusters", "init", "n_init", "max_iter", "tol", "verbose", "random_state")
    _takes_only: ClassVar = {"copy_x": (False,)}  # X is never changed

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> KMeans:
        self._check_parameters()
        X = features(self, X, ensure_all_finite=False)
        k, w, random = self.n_clusters, weights(sample_weight, X), check_random_state(self.random_state)
        if X.shape[0] < k:
            raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={k}.")
        is_named, runs = isinstance(self.init, str), self._runs()
        starts = None if is_named else np.vstack([self._start(X, random) for _ in range(runs)])
        centres, labels, self.inertia_, self.n_iter_ = dml(FILE, "fit")(
            "KMeans", X, k, self.init if is_named else "given", runs, self.max_iter, self.tol,
            seed_from(random), bool(self.verbose), starts, w,
        )  # fmt: skip
        self.cluster_centers_ = collected(centres).astype(float_dtype(X), copy=False)
        self.labels_ = collected(labels).ravel().astype(np.int32)
        self._n_features_out = k
        if (found := np.count_nonzero(np.bincount(self.labels_))) < k:
            message = f"KMeans found only {found} distinct clusters of {k}; X may have too few distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        X = self._new_rows(X)
        # The library takes the last of equally near centres, and scikit-learn the first.
        from_the_end = collected(dml(FILE, "nearest")("KMeans", X, self.cluster_centers_[::-1]))
        return len(self.cluster_centers_) - from_the_end.ravel().astype(np.int32)

    def transform(self, X: Any) -> Any:
        X = self._new_rows(X)
        distances = dml(FILE, "distancesTo")("KMeans", X, self.cluster_centers_)
        return collected(distances).astype(float_dtype(X), copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        X = self._new_rows(X)
        return -float(dml(FILE, "inertia")("KMeans", X, self.cluster_centers_, weights(sample_weight, X)))

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return features(self, X, reset=False, ensure_all_finite=False)

    def _runs(self) -> int:
        if isinstance(self.init, str) or callable(self.init):
            return int(
                (1 if self.init == "k-means++" else RANDOM_RUNS) if self.n_init == "auto" else self.n_init
            )
        if self.n_init not in ("auto", 1):
            message = f"KMeans makes one run from the centres in init, and not n_init={self.n_init}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return 1

    def _start(self, X: Any, random: np.random.RandomState) -> Any:
        given = self.init(X, self.n_clusters, random_state=random) if callable(self.init) else self.init
        centres = collected(check_array(given, accept_sparse=True, dtype=np.float64, input_name="init"))
        if centres.shape != (wanted := (self.n_clusters, X.shape[1])):
            raise ValueError(f"init must give centres of shape {wanted}, not {centres.shape}")
        return centres
