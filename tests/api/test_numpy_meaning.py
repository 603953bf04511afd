"""Each line of numpy_meaning.txt, run by NumPy and by us, on dense and on sparse arrays."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import matfuse as mf

LINES = [
    line
    for line in Path(__file__).with_name("numpy_meaning.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
EDGES = np.array(
    [0, 0.1, -0.1, 0.5, 1, -1, 1.5, 2, -2.5, 3, 7, 1e-20, 1e300, -1e300, np.inf, -np.inf, np.nan]
)


def operands():
    rng = np.random.default_rng(1)
    X, Y = rng.integers(-8, 9, (2, 6, 4)) / 2 * (rng.random((2, 6, 4)) < 0.6) + 0.0
    N = X.copy()
    N[1, 2] = N[1, 3] = N[4] = np.nan
    return {
        "X": X, "Y": Y, "N": N, "S": X.T @ X + np.eye(4), "K": rng.integers(-5, 6, (6, 4)), "B": X > 0,
        "c": rng.normal(size=6), "r": rng.normal(size=4), "i": np.array([3, 0, 3, -1, 2, 1]),
        "T": rng.integers(-8, 9, (3, 6, 4)) / 2, "Q": rng.integers(-3, 4, (2, 3, 6, 4)), "z": X + 1j * Y,
        "P": X.T @ X + np.eye(4) * np.arange(1, 4)[:, None, None],
        "e": EDGES, "E": np.empty((0, 4)), "t": 0.75, "k": 2,
    }  # fmt: skip


def function_of(line):
    """Statements are separated by `;`, and the last is the result."""
    *statements, result = line.split("; ")
    names = [name for name in operands() if name in compile(line, "", "exec").co_names]
    scope = {"np": np, "special": scipy.special}
    exec(f"def f({', '.join(names)}): {'; '.join([*statements, f'return {result}'])}", scope)
    return scope["f"], [operands()[name] for name in names]


@pytest.mark.parametrize("line", LINES)
def test_means_what_numpy_means(line, assert_same):
    function, arguments = function_of(line)
    with warnings.catch_warnings(action="ignore"):
        expected = function(*function_of(line)[1])
    stored = [sp.csr_array(a) if np.ndim(a) == 2 else a for a in arguments]
    with mf.configure(level=0):
        assert_same(mf.compute(function(*[mf.matrix(a) if np.ndim(a) else a for a in arguments])), expected)
        assert_same(mf.jit(function)(*stored), expected)
    with mf.configure(level=3):
        assert_same(mf.jit(function)(*arguments), expected)
    for given, original in zip(arguments, function_of(line)[1]):
        np.testing.assert_array_equal(given, original)
