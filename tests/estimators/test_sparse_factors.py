"""Clustering and factorising never make a sparse X dense."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from matfuse.sklearn import ALS, NMF, KMeans

ESTIMATORS = [
    KMeans(2, max_iter=2),
    NMF(2, init="random", max_iter=2),
    ALS(2, max_iter=2),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_a_weighted_fit_and_its_results_take_a_tenth_of_a_dense_copy(estimator):
    X = sparse.random_array(
        (15_000, 15_000), density=2e-4, format="csr", random_state=np.random.default_rng(0)
    )
    tracemalloc.start()
    try:
        model = estimator.set_params(random_state=0).fit(X, sample_weight=1 + np.arange(15_000) % 3)
        result = model.transform(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(result) == 15_000 and peak < 0.8 * 15_000**2
