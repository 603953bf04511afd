"""What a rewrite must not change: digits lost to cancellation, errors, types and special values."""

import numpy as np
import pytest
from optimising import LONG_WAY, same_at_both_levels
from support import dml_values

from matfuse.support.errors import Error
from matfuse.values import as_dense, as_sparse

RANDOM = np.random.default_rng(2)
A, B = RANDOM.uniform(-1, 1, (2, 60, 60))


def low_rank_and_nearly_its_product():
    U, V = (RANDOM.uniform(1, 2, (400, 2)) * (RANDOM.random((400, 1)) < 0.1) for _ in "UV")
    return {"U": U, "V": V, "X": as_sparse(U @ V.T * (1 + 1e-7 * RANDOM.random((400, 400))))}


def sparse_with_a_large_steady_column():
    cells = RANDOM.random((3000, 60)) * (RANDOM.random((3000, 60)) < 0.01)
    cells[:, 7] = 1e9 + RANDOM.random(3000)
    return {"X": as_sparse(cells)}


@pytest.mark.parametrize("total", ["sum", "rowSums", "colSums"])
def test_nearly_exact_fit_keeps_its_digits(total):
    inputs, text = low_rank_and_nearly_its_product(), f"R = {total}((X - U %*% t(V)) ^ 2) * 1e14"
    assert {"expand a square", LONG_WAY} <= same_at_both_levels(text, inputs, tolerance=1e-6).rules


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("R = colSums((X - colMeans(X)) ^ 2)", "expand a square"),
        ("R = rowSums((X - c) ^ 2)", "expand a square"),
        ("D = X - colMeans(X); R = t(D) %*% D", "distribute over a sum"),
    ],
)
def test_large_mean_keeps_its_variance(text, rule):
    inputs = sparse_with_a_large_steady_column()
    inputs["c"] = as_dense(inputs["X"])[4:5].copy()
    assert {rule, LONG_WAY} <= same_at_both_levels(text, inputs, tolerance=1e-6).rules


def test_factors_that_cancel_keep_their_norm():
    u, v = RANDOM.random((2, 300, 1))
    inputs = {"U": np.hstack([u, u * (1 + 1e-7)]), "V": np.hstack([v, -v])}
    assert {"expand a square", LONG_WAY} <= same_at_both_levels(
        "R = sum((U %*% t(V)) ^ 2) * 1e14", inputs, tolerance=1e-6
    ).rules


@pytest.mark.parametrize(
    "text",
    [
        "for (i in 59:61) { P = A %*% t(B); R = P[2, i] }",
        "for (i in 59:61) { P = t(A * B); R = P[i, ] }",
        "for (i in 1:2) { P = rowSums(A * B); R = P[3, i] }",
        "for (i in 59:61) { R = ifelse(TRUE, A, A * as.scalar(B[i, 1])) }",
        "R = sum(A %*% B + A[1:2, ] %*% B)",
        "R = A * A * B[, 1:2] * 1",
        "R = inv(matrix(0, 60, 60)) %*% A[, 1]",
    ],
)
def test_errors_survive(text):
    messages = []
    for level in (0, 3):
        with pytest.raises(Error) as caught:
            dml_values(text, {"A": A, "B": B}, ["R"], level=level)
        messages.append(caught.value.message.replace("`inv`", "`solve`"))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    "text",
    [
        "for (n in 2:3) R = n * 1.0",
        "for (n in 2:3) R = n / 1",
        'for (n in 2:3) R = sum(A) + "" + 0',
        "for (n in 4000000000:4000000001) R = A * n * B * n * n",
        "R = (A / 0 * 0 > 1) == 0",
        "R = (A / 0) ^ -0.5",
        "R = rowSums(matrix(0, 3, 0) %*% matrix(0, 0, 4) * NaN) + sum(matrix(0, 0, 2) * Inf)",
        "Z = A * (A > 0.9); Z[, 3] = matrix(0, 60, 1); R = is.nan((Z / colSums(Z)) %*% B[, 1])",
    ],
)
def test_types_and_special_values_survive(text):
    same_at_both_levels(text, {"A": A, "B": B})


@pytest.mark.parametrize("sign", ["+", "-"])
def test_int_factors_that_are_added_up_do_not_overflow(sign):
    inputs = {"S": as_sparse(A * (A > 0.8))}
    text = f"n = as.integer(5e18 + sum(S)); R = S * n {sign} S * ({sign}n + 1)"
    assert "take out a common factor" in same_at_both_levels(text, inputs).rules
