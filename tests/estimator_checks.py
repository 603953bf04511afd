"""What the tests of every family of estimators share."""

import contextlib
import warnings

import dask.array as da
from clusters import inline_cluster
from sklearn.utils.estimator_checks import check_estimator

import matfuse as mf


def assert_passes_checks(estimator, expected_failures=None):
    """`expected_failures` gives the reason for each, by the check's name. Each must really fail."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(estimator, on_skip=None, on_fail=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    assert sum(each["status"] == "passed" for each in results) > 25
    assert failed.keys() == (expected_failures or {}).keys(), failed


@contextlib.contextmanager
def larger_than_memory(X):
    """Gives X as a Dask array, under a budget of half its bytes. So the driver cannot collect it."""
    with inline_cluster() as cluster, mf.configure(memory=X.nbytes // 2, block_size=X.nbytes // 4):
        yield da.from_array(X, chunks=(len(X) // 3, -1))
    assert cluster.metrics.tasks > 0
