"""Each template against the reference path, over shapes, storages, vector widths and thread counts."""

import tracemalloc

import numpy as np
import pytest
from guarded import guard_pages
from support import dml_values

from matfuse.backends.cpu import jit
from matfuse.backends.reference import unfused
from matfuse.backends.reference.unfused import Unfused
from matfuse.plan import Fused
from matfuse.runtime import Observer
from matfuse.values import Sparse, as_dense

# A, B dense and S, T, Q sparse, all m x n; u is m x 1, r is 1 x n, w is n x 1; U is m x k and V is n x k.
FORMS = {
    "cells": "R = A * B + exp(A - u) / (r + 2); s = sum(R); q = colSums(log(1 + A)); p = rowMaxs(R * u)",
    "outer": "R = outer(u, r, '+') * A; s = min(R); q = colMaxs(R); p = rowMins(R - r)",
    "softmax": "E = exp(A %*% V - rowMaxs(A %*% V)); R = t(A) %*% (E / rowSums(E) - U); q = colSums(E)",
    "vectors": "R = t(A) %*% (u * (A %*% w)); s = sum(u ^ 2); q = colSums(u * 3); p = rowSums(u + 1)",
    "both_sides": "R = t(U * u) %*% A; q = t(u) %*% (A * B); p = t(U) %*% U; s = as.scalar(t(u) %*% u)",
    "low_rank": "R = rowSums((U %*% t(V) - A) ^ 2); s = max(tanh(U %*% t(V)))",
    "slices": "R = A[, 1:k2] * 2 + B[, (n - k2 + 1):n]; s = sum(A[, n] * u); p = exp(B[1:nrow(B), 1])",
    "weighted": "P = U %*% t(V); R = (S / (P + 1)) %*% V; q = t(U) %*% (S * (P - T)); s = sum(S * log(P))",
    "sampled": "R = S * A * u * r; p = rowSums(S * (A + T)); q = colMins(S * u); s = max(S * -1)",
    "merge": "R = S * u + T * 2 - S * T + Q; p = rowSums(R ^ 2); q = colSums(R > 0.5); s = sum(R)",
    "same_pattern": "W = S * 2; while (sum(W) < -1) {}; R = W + S * S; q = (W * S) %*% w",
    "background": "s = sum(exp(S) + T); p = rowMins(1 - S); q = colSums(S + 1); R = colMaxs(T - 3)",
    "sparse_in_dense": "R = (S * u + A) %*% V; q = A * (S > 0.5) + 1; p = t(S) %*% (S %*% w - u)",
    "dense_by_sparse": "R = t(V) %*% t(S) %*% U; q = colSums(U) %*% t(U) %*% S; p = t(S + T) %*% U",
    "divisors": "R = S / rowSums(S); q = S / (r + 1); p = S / max(u - 0.5, 0)",
    "symmetric": "R = t(A) %*% A; q = t(A) %*% (A * u); p = t(B * u) %*% B; s = sum(abs(t(A) %*% (A * r)))",
}
SHAPES = [(1, 5, 3), (53, 1, 1), (131, 37, 10), (2003, 150, 13)]


class Kernels(Observer):
    def __init__(self):
        self.steps = []

    def planned(self, before, optimised, plan):
        self.steps += [step for step in plan.steps if isinstance(step, Fused)]


def operands(m, n, k):
    rng = np.random.default_rng(m)
    shapes = {"A": (m, n), "B": (m, n), "u": (m, 1), "r": (1, n), "w": (n, 1), "U": (m, k), "V": (n, k)}
    dense = {name: rng.random(shape) for name, shape in shapes.items()}
    sparse = {name: Sparse.from_dense(rng.random((m, n)) * (rng.random((m, n)) < 0.06)) for name in "STQ"}
    return dense | sparse | {"n": n, "k2": (n + 1) // 2}


def check(form, shape, **settings):
    inputs, kernels = operands(*shape), Kernels()
    expected = dml_values(FORMS[form], inputs, "Rspq", level=0)
    with guard_pages():
        got = dml_values(FORMS[form], inputs, "Rspq", level=3, observer=kernels, **settings)
    assert kernels.steps and got.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(as_dense(got[name]), as_dense(value), rtol=1e-11, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_kernel_agrees_with_the_reference(form, shape):
    check(form, shape)


@pytest.mark.parametrize("target", ["avx2", "128", "512"])
@pytest.mark.parametrize("form", FORMS)
def test_every_vector_width(form, target):
    from llvmlite.binding import get_host_cpu_features

    if target == "avx2" and not get_host_cpu_features().get("avx2"):
        pytest.skip("this processor has no AVX2")
    check(form, (301, 139, 11), target=target)


@pytest.mark.parametrize("product", ["P %*% A", "Z %*% t(A)", "Z %*% t(S)"])
def test_a_flat_matrix_times_a_large_one_is_a_pass_over_the_large_ones_rows(product):
    inputs, kernels = operands(2003, 150, 7), Kernels()
    inputs |= {"P": inputs["U"].T.copy(), "Z": inputs["V"].T.copy()}
    got = dml_values(f"R = {product}", inputs, "R", level=3, observer=kernels)["R"]
    assert [step.rows for step in kernels.steps] == [2003]
    np.testing.assert_allclose(got, dml_values(f"R = {product}", inputs, "R", level=0)["R"], rtol=1e-11)


@pytest.mark.parametrize("pieces", [3, 131])
@pytest.mark.parametrize("form", FORMS)
def test_without_machine_code_a_step_runs_in_pieces(form, pieces, monkeypatch):
    monkeypatch.setattr(jit, "is_available", lambda: False)
    monkeypatch.setattr(Unfused, "_count_pieces", lambda self, _: min(pieces, self.step.rows))
    check(form, (131, 37, 10))


@pytest.mark.parametrize(
    ("script", "expected", "has_machine_code"),
    [("sum(S / (U %*% t(U)))", 4000, False), ("sum(S > x)", 4000**2, True)],
)
def test_a_step_whose_kernel_cannot_run_stores_no_large_intermediate(
    script, expected, has_machine_code, monkeypatch
):
    monkeypatch.setattr(jit, "is_available", lambda: has_machine_code)
    monkeypatch.setattr(unfused, "LARGEST_INTERMEDIATE", 1 << 20)
    diagonal = np.arange(4000)
    S = Sparse.from_cells((4000, 4000), diagonal, diagonal, np.full(4000, 2.0))
    tracemalloc.start()
    try:
        got = dml_values(f"s = {script}", {"S": S, "U": np.ones((4000, 2)), "x": -1.0}, "s", level=3)
        assert got["s"] == expected and tracemalloc.get_traced_memory()[1] < 4000**2 * 8 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("level", [0, 3])
def test_sums_are_compensated(level):
    X = np.tile([1e16, 1, 1, 1, 1, -1e16], (500, 1))
    script = "s = sum(X); p = rowSums(X); q = colSums(Y)"
    for matrix in (X, Sparse.from_dense(X)):
        transposed = Sparse.from_dense(X.T) if isinstance(matrix, Sparse) else X.T.copy()
        got = dml_values(script, {"X": matrix, "Y": transposed}, "spq", level=level)
        assert got["s"] == 2000 and (got["p"] == 4).all() and (got["q"] == 4).all()


def test_sums_do_not_depend_on_the_thread_count():
    X = np.random.default_rng(0).normal(size=(40_000, 50)) * 1e8
    one, *more = [
        dml_values("s = sum(exp(X / 1e8) * X); q = colSums(X * X)", {"X": X}, "sq", level=3, threads=threads)
        for threads in (1, 2, 5)
    ]
    assert all(other["s"] == one["s"] and (other["q"] == one["q"]).all() for other in more)


@pytest.mark.parametrize("threshold", [0.5, 0.0, -1.0, np.nan])
def test_a_scalar_that_disturbs_zeros_is_noticed_when_it_comes(threshold):
    S = operands(40, 30, 1)["S"]
    got = dml_values("R = (S > x) + S / x", {"S": S, "x": threshold}, "R", level=3)["R"]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(as_dense(got), (S.to_dense() > threshold) + S.to_dense() / threshold)


def test_a_growing_matrix_does_not_recompile():
    compiled = []
    observer = Observer()
    observer.compiled = lambda what, seconds: compiled.append(what)
    script = """
        X = matrix(1, 2, 2); s = 0.0
        for (i in 1:40) {
          X = cbind(rbind(X, X[1, ]), matrix(1, nrow(X) + 1, 1))
          s = s + sum(sqrt(X) * rowSums(X))
        }
    """
    assert dml_values(script, outputs="s", level=3, observer=observer)["s"] == sum(n**3 for n in range(3, 43))
    assert len(compiled) < 12


WEIGHTED = {
    "W / P": lambda w, x, p: w / p,
    "W / (P + eps)": lambda w, x, p: w / (p + 1e-3),
    "W * P": lambda w, x, p: w * p,
    "W * (P - X)": lambda w, x, p: w * (p - x),
    "(W != 0) * (P - W)": lambda w, x, p: p - w,
}


@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize("around", ["{}", "t(U) %*% ({})", "({}) %*% V"])
@pytest.mark.parametrize("form", WEIGHTED)
def test_the_product_is_never_formed(form, around, level):
    m, n, rng = 600_000, 500_000, np.random.default_rng(2)  # 2.4 TB, if it were
    i, j = np.sort(rng.choice(m, 3000, replace=False)), rng.integers(n, size=3000)
    w, x = rng.random(3000) + 1, rng.random(3000) * (np.arange(3000) % 2)
    U, V = rng.random((m, 2)) + 1, rng.random((n, 2)) + 1
    inputs = {
        "W": Sparse.from_cells((m, n), i, j, w),
        "X": Sparse.from_cells((m, n), i, j, x),
        "U": U,
        "V": V,
    }
    got = dml_values(f"P = U %*% t(V); eps = 1e-3; R = {around.format(form)}", inputs, "R", level=level)["R"]
    cells = Sparse.from_cells((m, n), i, j, WEIGHTED[form](w, x, (U[i] * V[j]).sum(1))).scipy()
    if around == "{}":
        assert abs(got.scipy() - cells).max() < 1e-12
    else:
        np.testing.assert_allclose(got, cells @ V if around.endswith("V") else U.T @ cells, rtol=1e-12)
