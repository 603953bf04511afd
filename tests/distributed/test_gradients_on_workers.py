"""Gradients on partitions."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from clusters import inline_cluster, recording_collections

import matfuse as mf

rng = np.random.default_rng(0)
X, labels = rng.normal(size=(300, 12)), rng.integers(0, 3, 300)
S = sp.random_array((300, 80), density=0.05, format="csr", rng=rng)


def logistic(w, X, labels):
    return np.where(labels > 0, np.logaddexp(0, X @ w), 0).mean()


def factorisation(factors, S):
    return ((S != 0) * (S - factors[0] @ factors[1].T) ** 2).sum()


def stencil(u):
    return (
        np.sqrt((u[1:, :-1] - u[:-1, :-1]) ** 2 + (u[:-1, 1:] - u[:-1, :-1]) ** 2 + 0.1).sum() + u[5:9].max()
    )


def network(W, X, labels):
    Z = np.tanh(X @ W)
    Z = Z - Z.max(1, keepdims=True)
    return (np.logaddexp.reduce(Z, 1) - np.take_along_axis(Z, labels[:, None], 1)[:, 0]).mean()


def branching(w, X):
    r = X @ w
    while (r**2).mean() > 1:
        r = np.tanh(r)
    return np.cumsum(r)[::2].sum() + np.linalg.slogdet(X.T @ (X * r[:, None] ** 2))[1]


MODELS = {
    "logistic": (logistic, rng.normal(size=12), X, labels),
    "factorisation": (factorisation, (rng.random((300, 4)), rng.random((80, 4))), S),
    "stencil": (stencil, X),
    "network": (network, rng.normal(size=(12, 3)), X, labels),
    "branching": (branching, rng.normal(size=12), X),
}
DML = """
loss = function(matrix[double] w, matrix[double] X) return (double l) {
  l = sum(log(1 + exp(X %*% w)))
  if (l > 1) l = sqrt(l)
}
[l, dw] = valueAndGrad(loss(w, X))
R = rbind(as.matrix(l), dw, hvp(loss(w, X), w))
"""


def flattened(result):
    return np.concatenate([flattened(x) for x in result]) if isinstance(result, tuple) else np.ravel(result)


def check(compute, mode):
    """Gives the operators that fell back on the driver."""
    want = flattened(compute())
    with mf.configure(mode=mode, threads=2, memory=3 << 30), recording_collections() as collected:
        np.testing.assert_allclose(flattened(compute()), want, rtol=1e-9, atol=1e-11)
    return collected


@pytest.mark.parametrize("name", MODELS)
def test_on_many_blocks(name):
    loss, *arguments = MODELS[name]
    with inline_cluster() as cluster:
        collected = check(lambda: mf.value_and_grad(loss)(*arguments), "dask")
    assert cluster.metrics.tasks
    assert name == "branching" or not collected


def test_under_fuse_it_still_goes_to_the_workers():
    def train(w, X, labels):
        for _ in range(6):
            w = w - 0.1 * mf.grad(logistic)(w, X, labels)
        return w

    tasks = []
    for function in (train, mf.fuse(train, strict=True)):
        with inline_cluster() as cluster:
            check(lambda: function(*MODELS["logistic"][1:]), "dask")  # noqa: B023
        tasks.append(cluster.metrics.tasks)
    assert tasks[0] == tasks[1] > 0


def test_on_each_engine(cluster):
    mode, w = cluster.engine.name, MODELS["logistic"][1]
    for loss, *arguments in (MODELS["factorisation"], MODELS["stencil"]):
        before = cluster.metrics.tasks
        assert not check(lambda: mf.value_and_grad(loss)(*arguments), mode)  # noqa: B023
        assert cluster.metrics.tasks > before
    assert not check(lambda: mf.run(DML, inputs={"X": X, "w": w}, outputs=["R"])["R"], mode)


def test_a_dask_array_is_an_argument_like_any_other(cluster):
    if cluster.engine.name != "dask":
        pytest.skip("its chunks live on Dask's workers")
    w = MODELS["logistic"][1]
    with mf.configure(threads=2, memory=3 << 30):
        found = mf.grad(logistic)(w, da.from_array(X, chunks=(100, 12)), labels)
    np.testing.assert_allclose(np.asarray(found), mf.grad(logistic)(w, X, labels))
