"""A function that no kernel holds is computed only at the stored cells of a sparse matrix."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from clusters import inline_cluster
from scipy.special import gammaln
from traced_examples import largest_dense, same_as_numpy, under_jit

RANDOM = np.random.default_rng(5)
COUNTS = sp.csr_array(RANDOM.integers(1, 9, (300, 200)) * (RANDOM.random((300, 200)) < 0.03))
INPUTS = {"X": COUNTS.astype(float), "N": COUNTS, "F": COUNTS.astype(np.float32), "s": 2.5}
INPUTS |= {"Y": INPUTS["X"][::-1], "v": RANDOM.uniform(1, 2, 200)}


def numpy_text(text):
    return f"g = scipy.special.gammaln; R = {text}"


@pytest.mark.parametrize(
    "text",
    ["g(X + 1)", "g(N + 1)", "g(2 * F + 1)", "g(X + 2.5) - g(2.5)", "np.exp(g(X + 1)) - 1", "g(X * Y + 2)"],
)
def test_a_function_that_keeps_zeros_is_sparse(text):
    recorder = same_as_numpy(numpy_text(f"({text}).sum(1)"), INPUTS, 1e-6 if "F" in text else 1e-13)
    assert "function_of_stored_cells" in recorder.rules and largest_dense(recorder) <= 300


@pytest.mark.parametrize(
    "text",
    [
        "g(X + 2.5)",
        "g(X + s)",
        "g(N + s)",
        "g(X)",
        "g(g(X + 3) + X)",
        "scipy.special.betaln(X + 1, s - X / 9)",
    ],
)
@pytest.mark.parametrize("use", ["", ".sum()", ".max(0)"])
def test_another_function_is_computed_once_for_all_zeros(text, use):
    recorder = same_as_numpy(numpy_text(text + use), INPUTS, 1e-13)
    unfusable = [
        node for node in recorder.nodes if node.facts.is_tensor and getattr(node.op, "fusable", 1) == ""
    ]
    assert unfusable and all(node.facts.sparse for node in unfusable)


@pytest.mark.parametrize("text", ["g(X + v)", "g(X + Y + 1)", "g(X + 1) * v + g(Y + s)"])
def test_a_function_of_several_matrices_keeps_its_meaning(text):
    same_as_numpy(numpy_text(text), INPUTS)


def test_a_sum_neither_visits_the_zeros_nor_loses_digits():
    """The 10^12 cells could not be visited, and the term for a zero is 10^16 times that for a stored cell."""
    n = 10**6
    X = sp.csr_array((np.full(n, 3.0), np.arange(n), np.arange(n + 1)), shape=(n, n))
    total, _ = under_jit(numpy_text("g(X + 2.5).sum()"), {"X": X})
    assert total == pytest.approx(math.fsum([n * gammaln(5.5), (n * n - n) * gammaln(2.5)]), rel=1e-15)
    full_rows = sp.csr_array(np.vstack([np.full((1, 50), 9.0), np.zeros((99, 50))]))
    sums, _ = under_jit(numpy_text("scipy.special.erfc(X).sum(1)"), {"X": full_rows})
    assert sums[0] == pytest.approx(50 * math.erfc(9), rel=1e-13, abs=0)


def test_on_partitions():
    with inline_cluster():
        recorder = same_as_numpy(numpy_text("g(X + s).sum(0) + g(N + 1).sum()"), INPUTS, mode="dask")
    assert "function_of_stored_cells" in recorder.rules
