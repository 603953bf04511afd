import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from clusters import inline_cluster

import matfuse as mf


@pytest.fixture(autouse=True)
def workers(tmp_path):
    with inline_cluster(tmp_path), mf.configure(mode="dask"):
        yield


@mf.jit
def summary(X, w):
    return X - X.mean(axis=0), X @ w > 1, X.std(0), X.argmax(1), np.cbrt(X[::2]) // 0.3, np.median(X), X.sum()


def test_a_dask_array_goes_in_and_partitioned_results_come_out(rng, assert_same):
    X, w = rng.random((2000, 4)), rng.random(4)
    results = summary(da.from_array(X, chunks=(750, 3)), da.from_array(w))
    assert isinstance(results[0], da.Array)
    assert_same(da.compute(*results, scheduler="synchronous"), summary.__wrapped__(X, w))


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_local_arrays_give_local_results_and_may_be_edited_between_calls(storage, rng, assert_same):
    cells, w = rng.random((600, 40)), rng.random(40)
    X = storage(cells)
    assert_same(summary(X, w), summary.__wrapped__(cells, w))
    X[0, 0] = cells[0, 0] = 50
    assert_same(summary(X, w), summary.__wrapped__(cells, w))


def test_scripts_and_lazy_arrays_take_dask_arrays():
    X = da.ones((50, 3), dtype=int, chunks=20)
    assert mf.run("s = sum(X)", {"X": X}, "s")["s"] == mf.matrix(X).sum().compute() == 150
    with pytest.raises(mf.ArgumentError, match="sizes must be known"):
        mf.matrix(X[X[:, 0] > 0])


def test_dask_arrays_keep_their_integers_and_may_have_more_dimensions(rng):
    K, T = 2**60 + rng.integers(100, size=(2000, 4)), rng.random((50, 3, 4)).astype(np.float32)
    f = mf.jit(lambda K, T: (K - K.min(0), (K % 7).argmax(1), K[::-1][[3, 5]], K[0] < K, T.max((0, 1))))
    results = f(da.from_array(K, chunks=(750, 4)), da.from_array(T))
    assert isinstance(results[0], da.Array)
    for ours, expected in zip(
        da.compute(*results, scheduler="synchronous"), f.__wrapped__(K, T.astype(float))
    ):
        np.testing.assert_array_equal(ours, expected, strict=True)
