"""Gradients keep to the stored cells, and their plans are those that one would write by hand."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import matfuse as mf

# `X` is sparse, and `U @ V.T` has its shape.
MODELS = {
    "masked": lambda U, V, X: ((X != 0) * (X - U @ V.T) ** 2).sum(),
    "where": lambda U, V, X: np.where(X != 0, abs(X - U @ V.T), 0).sum(),
    "selected": lambda U, V, X: np.sqrt(np.mean((X[X != 0] - (U @ V.T)[X != 0]) ** 2)),
    "picked": lambda U, V, X: np.tanh((U @ V.T)[X.nonzero()]).sum(),
    "poisson": lambda U, V, X: (U @ V.T - X * np.log(U @ V.T + 1e-9)).sum(),
    "shared": lambda U, V, X: ((P := U @ V.T + 1e-9) - X * np.log(P)).sum(),
    "all cells": lambda U, V, X: np.log(((X - U @ V.T) ** 2).sum()),
    "scaled": lambda U, V, X: np.tanh((X * U[:, :1] * V[:, 1]) @ V).sum(),
    "sliced": lambda U, V, X: (((X * V[:, 0])[100:] @ V) ** 2).sum() + U.sum(),
    "batch": lambda U, V, X: (((X * V[:, 0])[np.arange(0, 1500, 2)] @ V) ** 2).sum() + U.sum(),
}


def problem(rows, cols, density, rng):
    X = sp.random_array((rows, cols), density=density, format="csr", rng=rng)
    return rng.uniform(0.1, 0.4, (rows, 4)), rng.uniform(0.1, 0.4, (cols, 4)), X


@pytest.mark.parametrize("name", MODELS)
def test_no_matrix_of_the_datas_shape_is_formed(name, rng, compiled, peak_bytes):
    loss, (U, V, X) = MODELS[name], problem(1500, 1200, 0.004, rng)
    places = (0, 1) if name == "picked" else (0, 1, 2)
    found = mf.value_and_grad(loss, places)
    assert peak_bytes(lambda: found(U, V, X)) < X.shape[0] * X.shape[1]  # an eighth of one
    assert all(
        step.share[node] < 0.1 or node.facts.sparse
        for step in compiled
        for node in step.nodes
        if node.shape == X.shape
    )
    with mf.configure(level=0):
        value, wanted = found(U, V, X.toarray())
    assert found(U, V, X)[0] == pytest.approx(value, rel=1e-11)
    for got, want in zip(found(U, V, X)[1], wanted):
        got, want = (got.data, want[X.nonzero()]) if sp.issparse(got) else (got, want)
        assert_allclose(got, want, rtol=1e-9, atol=1e-9 * abs(want).max())


def test_a_factorisation_takes_one_pass_over_the_non_zeros(rng):
    U, V, X = problem(3000, 2000, 0.003, rng)
    assert str(mf.value_and_grad(MODELS["masked"], (0, 1)).explain(U, V, X)).count("fused non-zeros") == 1


def test_nor_is_one_with_a_third_axis(rng, compiled, peak_bytes):
    U, V, X = problem(1500, 1200, 0.004, rng)
    found = mf.grad(lambda U, V, X: (X * ((U[:, None] - V) ** 2).sum(-1)).sum())
    assert peak_bytes(lambda: found(U, V, X)) < X.shape[0] * X.shape[1]
    assert_allclose(found(U, V, X), 2 * (X.sum(1)[:, None] * U - X @ V), atol=1e-12)


def test_a_hessian_product_stays_sparse_too(rng, compiled, peak_bytes):
    U, V, X = problem(1500, 1200, 0.004, rng)
    product = mf.hvp(MODELS["masked"], (0, 1))
    assert peak_bytes(lambda: product(U, V, (U, 0 * V), X)) < X.shape[0] * X.shape[1]
    assert_allclose(product(U, V, (U, 0 * V), X)[0], 2 * (X != 0).multiply(U @ V.T) @ V)


def test_cheap_values_are_not_stored(rng, compiled, peak_bytes):
    X, w = rng.normal(size=(200_000, 8)), rng.normal(size=8)
    found = mf.grad(lambda w, X: np.sqrt(np.logaddexp(0, np.tanh(X * w) @ w).sum()))
    assert peak_bytes(lambda: found(w, X)) < len(X) * 8  # less than one column


@pytest.mark.parametrize("shape", [(700,), (1, 40), (300, 37), (40, 6, 11)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_shifts_of_a_stencil_are_added_up_in_one_kernel(shape, dtype, rng, compiled):
    earlier, later = (tuple([part if size > 1 else slice(None) for size in shape]) for part in np.s_[:-2, 2:])
    u = rng.random(shape).astype(dtype)
    want, slope = np.zeros_like(u), np.cos(u[later] - 3 * u[earlier])
    want[later] += slope
    want[earlier] -= 3 * slope
    assert_allclose(mf.grad(lambda u: np.sin(u[later] - 3 * u[earlier]).sum())(u), want, atol=1e-5)
    assert [node.op.name for node in compiled[-1].inputs if node.facts.is_tensor] == ["pad", "pad"]


def test_a_large_stencil_before_its_kernel_is_compiled(rng, monkeypatch):
    monkeypatch.setattr("matfuse.backends.reference.unfused.Unfused._count_pieces", lambda *_: 7)
    monkeypatch.setattr("matfuse.compiler.fused._can_run_kernels", lambda: False)
    u, want = rng.random((20, 5)), np.zeros((20, 5))
    want[8:] += 2 * u[8:]
    want[:-9, 1:] += np.exp(u[:-9, 1:])
    with mf.configure(level=3):
        assert_allclose(mf.grad(lambda u: (u[8:] ** 2).sum() + np.exp(u[:-9, 1:]).sum())(u), want)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("stores_zeros", [False, True])
def test_a_gradient_has_the_stored_cells_of_its_argument(kind, stores_zeros, rng, level):
    X = kind(sp.random_array((30, 20), density=0.2, rng=rng))
    X.data[:: 3 if stores_zeros else X.nnz + 1] *= not stores_zeros
    weights = rng.integers(0, 3, X.shape).astype(float)  # so that some slopes are zero
    found = mf.grad(lambda X: np.multiply(X + 1, weights).sum())(X)
    assert type(found) is kind
    assert np.array_equal(found.tocoo().coords, X.tocoo().coords)
    assert np.array_equal(found.data, weights[X.tocoo().coords])


def test_cells_that_are_stored_twice_or_out_of_order():
    X = sp.coo_array(([1.0, 2.0, -1.0, 3.0], ([1, 0, 1, 0], [1, 1, 1, 0])), shape=(2, 2))
    assert mf.grad(lambda X: ((X + 1) ** 2).sum())(X).data.tolist() == [2, 6, 2, 8]


def test_the_pattern_holds_under_jit(rng):
    X = sp.random_array((30, 20), density=0.2, format="csr", rng=rng)
    stepped = mf.jit(lambda X: X - 0.1 * mf.grad(lambda X: np.exp(X).sum())(X))(X)
    assert_allclose(stepped.data, X.data - 0.1 * np.exp(X.data))
