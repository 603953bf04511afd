"""Density-based clustering."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn import cluster

from matfuse.api.options import configure
from matfuse.sklearn._base import OnMatfuse
from matfuse.sklearn._dml import collected, dml
from matfuse.sklearn._inputs import features, weights


class DBSCAN(OnMatfuse, cluster.DBSCAN):
    """scikit-learn's `DBSCAN` for Euclidean distances, in memory that does not grow with `eps`.

    Weights must not be negative. For a Dask array, `components_` is one too.
    """

    _takes: ClassVar[Collection[str]] = ("eps", "min_samples", "n_jobs")
    _takes_only: ClassVar[Mapping[str, Collection[Any]]] = {"metric": ("l2", "minkowski"), "p": (2,)}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters, and number them in the order of their first core points."""
        self._check_parameters()
        X = features(self, X, accept_sparse="csr", dtype="numeric", ensure_all_finite=False)
        rows, weight = X.shape[0], weights(sample_weight, X)
        with nullcontext() if self.n_jobs is None else configure(threads=effective_n_jobs(self.n_jobs)):
            dml("shared/checks", "squarable")("DBSCAN", "X", X)
            names, is_core = dml("shared/density", "clusters")(
                X,
                np.ones(rows) if weight is None else weight,
                float(self.eps) * float(self.eps),  # `**` raises on overflow
                self.min_samples,
                np.arange(rows, 0.0, -1),
            )
        names = collected(names).ravel().astype(np.intp)
        first = rows - names  # the first core of each point's cluster, or `rows` for noise
        self.labels_ = np.append(np.cumsum(first == np.arange(rows)) - 1, -1)[first]
        self.core_sample_indices_ = np.flatnonzero(collected(is_core))
        self.components_ = X[self.core_sample_indices_]
        return self
