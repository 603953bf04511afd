"""One small example of each law that the search must know: it keeps the answer, and finds the known form."""

import numpy as np
import pytest
from optimising import LARGE, large_block, rewritten, same_at_both_levels

from matfuse.ir import Facts
from matfuse.plan import make_plan
from matfuse.values import as_sparse

N = 240
RANDOM = np.random.default_rng(1)
INPUTS = {
    **{name: RANDOM.uniform(-1, 1, (N, N)) for name in "ABC"},
    **{name: RANDOM.uniform(0.5, 1, (N, 1)) for name in "xy"},
    **{name: RANDOM.uniform(-1, 1, (N, 3)) for name in "UV"},
    "S": as_sparse(RANDOM.uniform(1, 2, (N, N)) * (RANDOM.random((N, N)) < 0.01)),
}
LAWS = {
    "rowSums(A %*% B) * sum(B %*% C)": "(A %*% rowSums(B)) * sum(t(colSums(B)) * rowSums(C))",
    "A * sum((V %*% t(V)) * (U %*% t(V)))": "A * sum(U * (V %*% (t(V) %*% V)))",
    "rowSums(S - U %*% t(V) + 1)": "rowSums(S) - U %*% t(colSums(V)) + ncol(S)",
    "rowSums(A %*% B / 2) + sum((U %*% t(V)) * x)": "A %*% rowSums(B) / 2 + sum((U %*% t(colSums(V))) * x)",
    'rowSums(outer(x, t(y), "*"))': "x * sum(y)",
    "rowSums(diag(x)) + sum(diag(y))": "x + sum(y)",
    "diag(x) %*% A %*% diag(y)": "A * t(y) * x",
    "A %*% matrix(1, ncol(A), 1)": "rowSums(A)",
    "matrix(0.5, nrow(A), nrow(A)) %*% A": "matrix(1, nrow(A), 1) %*% (colSums(A) * 0.5)",
    "inv(A) %*% x": "solve(A, x)",
    "solve(A, B) %*% x": "solve(A, B %*% x)",
    "A %*% B + A %*% C": "A %*% (B + C)",
    "B %*% A - 2 * (C %*% A)": "(B - 2 * C) %*% A",
    "(S - U %*% t(V)) %*% x": "S %*% x - U %*% (t(V) %*% x)",
    "(A %*% B / 3) %*% x": "A %*% (B %*% x) / 3",
    "((A %*% B) * x) %*% y": "(A %*% (B %*% y)) * x",
    'outer(x, t(y), "*") %*% A': "x %*% (t(y) %*% A)",
    "rowSums(A * t(x))": "A %*% x",
    "colSums(A * x)": "t(x) %*% A",
    "A * sum((S - U %*% t(V)) ^ 2)": (
        "A * (sum(S ^ 2) - 2 * sum(U * (S %*% V)) + sum((t(U) %*% U) * (t(V) %*% V)))"
    ),
    "rowSums((U %*% t(V)) ^ 2)": "rowSums((U %*% (t(V) %*% V)) * U)",
    "colSums((S - colMeans(S)) ^ 2)": "colSums(S ^ 2) - nrow(S) * colMeans(S) ^ 2",
    "t(S - colMeans(S)) %*% (S - colMeans(S))": "t(S) %*% S - t(colSums(S)) %*% colMeans(S)",
    "t(A %*% B) %*% C %*% x": "t(B) %*% (t(A) %*% (C %*% x))",
    "B * A * B": "B ^ 2 * A",
    "B * x * A * 2 * t(y) * B * S": "S * B ^ 2 * A * t(y) * (2 * x)",
    "A * x * 2 * t(y) * B * S * 3": "S * A * B * t(y) * (6 * x)",
    "t(U) %*% (x + (y + U %*% t(V[1, ])))": "t(U) %*% ((x + y) + U %*% t(V[1, ]))",
    "t(A) %*% (x * (y * (A %*% x)))": "t(A) %*% ((x * y) * (A %*% x))",
    "(B + (C + A %*% A)) %*% exp(B)": "((B + C) + A %*% A) %*% exp(B)",
    "S * (U %*% t(V)) + S * (V %*% t(U))": "S * (U %*% t(V) + V %*% t(U))",
    "diag(A %*% B)": "rowSums(A * t(B))",
    "A * trace(A %*% B)": "A * sum(A * t(B))",
    "t(S - colMeans(S)) %*% y": "t(S) %*% y - t(colMeans(S)) * sum(y)",
    "exp(t(A) %*% B / 99) + t(B) %*% A": "exp(t(A) %*% B / 99) + t(t(A) %*% B)",
    'einsum("ij,jk,kl,l->i", A, B, C, x)': "A %*% (B %*% (C %*% x))",
    "(A %*% B %*% x) * 1": "A %*% (B %*% x)",
    "(A %*% B %*% x) * (A %*% B %*% x)": "(A %*% (B %*% x)) ^ 2",
    "C / (A %*% B %*% x)": "C / (A %*% (B %*% x))",
    "sqrt(diag(x)) %*% A %*% inv(diag(y) ^ 2)": "A * sqrt(x) / t(y ^ 2)",
    "((U %*% t(V)) / (x %*% t(y))) %*% V": "U %*% (t(V / y) %*% V) / x",
    "t(A) %*% rowSums(B %*% C / t(2 / (x %*% t(y))))": "t(A) %*% (B %*% (C %*% x) * y) / 2",
    "((S - x %*% t(y)) / sqrt(x %*% t(y) / 5)) %*% V": (
        "(S %*% (V / sqrt(y)) - x %*% (t(sqrt(y)) %*% V)) / sqrt(x / 5)"
    ),
    "x * sum((S - x %*% t(y) / 99) ^ 2 / (x %*% t(y) / 99))": (
        "x * (99 * sum((S ^ 2 %*% (1 / y)) / x) - 2 * sum(S) + sum(x) * sum(y) / 99)"
    ),
    "rowSums(cbind(A %*% B, x))": "A %*% rowSums(B) + x",
    "x * sum(rbind(B %*% C, A))": "x * (sum(B %*% rowSums(C)) + sum(A))",
    "colSums(cbind(x, A %*% B))": "cbind(colSums(x), colSums(A) %*% B)",
    "rowSums(inv(A))": "solve(A, matrix(1, nrow(A), 1))",
}


@pytest.mark.parametrize("text", LAWS)
def test_answer_is_kept(text):
    same_at_both_levels(f"R = {text}; Q = {LAWS[text]}; D = max(abs(R - Q)) < 1e-7", INPUTS, ("R", "D"), 1e-8)
    same_at_both_levels(f"R = {text}", INPUTS, tolerance=1e-8)


@pytest.mark.parametrize("text", LAWS)
def test_plan_costs_about_what_the_known_form_does(text, monkeypatch):
    for name in "UV":
        monkeypatch.setitem(LARGE, name, Facts.matrix(3000, 10))
    known = make_plan(large_block(f"R = {LAWS[text]}")).seconds
    assert make_plan(rewritten(f"R = {text}")[1].graph).seconds <= 1.5 * known + 1e-4


def test_invariant_weights_join_the_gram_matrix():
    text = "R = t(V[1, ]); for (i in 1:50) R = t(U) %*% (x * (U %*% R)) / sum(x * (U %*% R + 9))"
    inputs = {"U": RANDOM.normal(size=(20000, 8)), "V": np.ones((1, 8)), "x": RANDOM.random((20000, 1))}
    assert "keep a Gram matrix for the whole loop" in same_at_both_levels(text, inputs).rules
