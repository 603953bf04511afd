"""Simple loops become whole-matrix operations, and every other loop runs as it is written."""

import re

import numpy as np
import pytest
from optimising import Recorder, assert_same_value, verifying
from support import dml_values

from matfuse.support.errors import Error
from matfuse.values import as_sparse

RANDOM = np.random.default_rng(4)
INPUTS = {
    **dict(zip("XYR", RANDOM.uniform(-1, 1, (3, 40, 30)))),
    **dict(zip("vu", RANDOM.uniform(-1, 1, (2, 40, 1)))),
    "r": RANDOM.random((1, 30)),
    "W": RANDOM.random((30, 30)),
    "S": as_sparse(RANDOM.random((40, 30)) * (RANDOM.random((40, 30)) < 0.1)),
    "s": 0.5,
    "k": 0,
    "a": 2.0,
}
OUTPUTS = ("R", "u", "r", "W", "s", "k", "i", "j", "last")


class Counter(Recorder):
    watches_loops = True
    iterations = 0

    def iterated(self, loop, done, total):
        self.iterations += 1


def iterations_run(text):
    counter, want = Counter(), dml_values(text, INPUTS, OUTPUTS, level=0)
    with verifying():
        got = dml_values(text, INPUTS, OUTPUTS, observer=counter)
    assert got.keys() == want.keys()
    for name in want:
        assert_same_value(got[name], want[name])
    return counter.iterations


@pytest.mark.parametrize(
    "text",
    [
        "for (i in 1:40) R[i, ] = X[i, ] * a + r",
        "for (i in seq(2, nrow(X), 1)) R[i, ] = X[i, ] - X[i - 1, ]",
        "for (j in 1:30) R[, j] = (R[, j] - mean(R[, j])) / max(abs(R[, j])) * j",
        "for (i in 1:40) { last = S[i, ] %*% W; u[i, 1] = sum(last ^ 2) }",
        "for (i in 1:40) u[i, 1] = X[i, ] %*% t(Y[i, ])",
        "for (i in 1:40) { R[i, 1] = 7; R[i, 2:3] = X[i, 1:2] + R[i, 1] }",
        "for (i in 1:30) r[1, i] = as.scalar(v[i, 1]) * i",
        "for (i in 1:40) s = s + as.scalar(v[i, 1]) * a - sum(X[i, ])",
        "for (i in 1:40) s = max(s, as.scalar(X[i, 2]))",
        "for (i in 1:40) r = r + X[i, ] * as.scalar(v[i, 1])",
        "for (i in 1:40) W = W + t(X[i, ]) %*% Y[i, ]",
        "for (i in 1:40) u[i, 1] = ifelse(as.scalar(v[i, 1]) > 0, i %% 3, -1)",
        "for (i in 1:40) for (j in 1:ncol(R)) R[i, j] = X[i, j] * v[i, 1] + r[1, j] + i / j",
        "for (i in 1:40) { s = 0; for (j in 1:30) s = s + as.scalar(X[i, j]) ^ 2; u[i, 1] = s }",
        "for (i in 1:40) for (j in 1:30) s = s + as.scalar(X[i, j] * Y[i, j])",
        "f = function(matrix[double] x) return (double y) { y = sum(x ^ 2) }\n"
        "for (i in 1:40) u[i, 1] = f(X[i, ])",
        "parfor (i in 1:40) { last = X[i, ] * i; R[i, ] = last + 1 }",
        "for (j in 1:2) for (i in 1:40) R[i, ] = R[i, ] / 2 + j",
    ],
)
def test_vectorised(text):
    assert iterations_run(text) <= 2


@pytest.mark.parametrize(
    "text",
    [
        "for (i in 2:40) R[i, ] = R[i - 1, ] + X[i, ]",
        "for (i in 40:1) { last = X[i, ]; R[i, ] = last }",
        "for (i in seq(1, 40, 2)) R[i, ] = X[i, ]",
        "for (i in 1:40) { s = s + sum(X[i, ]); u[i, 1] = s }",
        "for (i in 1:40) { s = s + sum(X[i, ]); last = s }",
        "for (i in 1:40) R[i, ] = X[i, ] * sum(R)",
        "for (i in 1:40) R[i, ] = X[i, ] + R[1, ]",
        "for (i in 1:30) { W[i, ] = W[i, ] * 2; W[, i] = W[, i] + 1 }",
        "for (i in 1:40) s = s * 0.5 + sum(X[i, ])",
        "for (i in 1:40) s = sum(X[i, ]) - s",
        "for (i in 1:40) { k = k + i; u[i, 1] = 1 }",
        "for (i in 1:40) u[i, 1] = sum(X + X[i, ])",
        "for (i in 1:40) u[i, 1] = sum(as.scalar(v[i, 1]) * Y)",
        "for (i in 1:40) u[i, 1] = sum(X[1:i, ])",
        "for (i in 1:40) { last = R; R[i, ] = X[i, ] }",
        "for (i in 1:40) { R[i, ] = X[i, ]; last = R[i, ] + nrow(R); s = sum(R[i, 1:2]) * s }",
        "for (i in 1:30) for (j in 1:30) W[i, j] = W[j, i]",
        "for (i in 1:40) for (j in 30:1) R[i, j] = X[i, j]",
        "for (i in 1:40) u[i, 1] = ((i - 1) * (40 - i) * 1100000000000011) %% 7",
        "for (i in 1:40) u[i, 1] = (i * as.integer(sum(r) * 1e15 + 1) + 1) %% 2",
    ],
)
def test_run_as_written(text):
    assert iterations_run(text) >= 20


def test_loop_that_never_runs_reads_nothing():
    assert iterations_run("if (s > 1) Z = X; for (i in seq(1, k, 1)) R[i, ] = Z[i, ]") == 0


@pytest.mark.parametrize(
    "text",
    [
        "for (i in 1:41) R[i, ] = X[i, ]",
        "for (i in 1:40) R[i, ] = X[i - 1, ]",
        "for (i in 1:40) R[i, ] = X[i, ] * v",
        "for (i in 1:40) R[i, ] = sum(X[i, ])",
        "for (i in 1:40) for (j in 1:31) R[i, j] = 1",
        "for (i in 1:40) u[i, 1] = 5 %/% (i - 20)",
        "for (i in 1:40) { last = X[as.scalar(v[i, 1] > 0.9) * 50 + 1, ]; u[i, 1] = 1 }",
    ],
)
def test_errors_are_the_loops_own(text):
    errors = []
    for level in (0, 2):
        with pytest.raises(Error) as caught:
            dml_values(text, INPUTS, OUTPUTS, level=level)
        errors.append((type(caught.value), caught.value.span, re.findall(r"\d\d+", caught.value.message)))
    assert errors[0] == errors[1]
