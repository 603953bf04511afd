"""Widened dtypes, which are the default, and NumPy's own."""

import numpy as np
import pytest
import scipy.sparse as sp

import matfuse as mf

pytestmark = pytest.mark.filterwarnings("error")

TIMES = 1_800_000_000_000_000_000 + np.arange(0, 9, 3)
THOUSANDS = np.arange(5000, 5003)


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda t: t[1:] - t[:-1], TIMES),
        (lambda t: (t - t[0]) / 1e9, TIMES.astype(np.uint64)),
        (lambda t: t[0] == t[1], TIMES),
        (lambda t: t.T.max(0), sp.csr_array(TIMES[None])),
        (lambda n: n + 1, 2**53),
        (lambda k: k + TIMES, THOUSANDS),
        (lambda k: k * k * k * k * k % 1000, THOUSANDS),
        (lambda k: k**5 % 1000, THOUSANDS),
        (lambda k: (k << 45) + 1, THOUSANDS),
        (lambda k: np.prod(k * 50), THOUSANDS),
        (lambda k: (k**4 * 9).cumsum(), THOUSANDS),
        (lambda k: k**2 @ (k**2 * 9), THOUSANDS),
        (lambda k: np.outer(k, k)[5] % 7, np.arange(1000) + 10**8),
        (lambda k: np.where(k > 0, 2**60 + 1, 0) % 10, THOUSANDS),
        (lambda K: (K.T @ K @ K.T @ K).T[0] + 1, np.diag(THOUSANDS * 2)),
        (lambda x: x.astype(int) + 1, np.array([1e17])),
    ],
)
def test_an_integer_beyond_float64_is_exact(function, given, level):
    expected = function(given.toarray() if sp.issparse(given) else given)
    np.testing.assert_array_equal(mf.jit(function)(given), expected, strict=True)
    np.testing.assert_array_equal(function(mf.matrix(given)).compute(), expected, strict=True)


def test_one_trace_serves_small_integers_and_large():
    f = mf.jit(lambda k: k * k * k * k * k % 1000)
    assert f(THOUSANDS - 4990).tolist() == [0, 51, 832]
    assert f(THOUSANDS).tolist() == [0, 1, 32]


def test_integers_that_are_exact_or_only_become_floats(level):
    def function(t, seconds):
        return t / 1e9, t.astype(float), (seconds - seconds[0]) ** 2, 2**52 + (seconds > 0)

    given = TIMES, TIMES // 10**9 + np.arange(3)
    for ours, expected in zip(mf.jit(function)(*given), function(*given)):
        np.testing.assert_allclose(ours, expected, rtol=1e-15, strict=True)


def test_sparse_integers_form_no_product(peak_bytes):
    U = np.arange(6000).reshape(3000, 2) % 5
    f = mf.jit(lambda U, X: (X * (U @ U.T - 1)).sum())
    X = sp.eye_array(3000, dtype=int, format="csr")
    assert peak_bytes(lambda: f(U, X)) < 3000 * 3000
    assert f(U, X) == (U * U).sum() - 3000

    star = sp.csr_array(np.arange(3000)[:, None] * np.arange(3000) == 0, dtype=int)
    walks = mf.jit(lambda A, v: ((A @ A).sum(), (A @ A @ v)[1], (A @ A).diagonal().sum()))
    with mf.configure(level=3):
        assert peak_bytes(lambda: walks(star, U[:, 0])) < 3000 * 3000
        assert walks(star, U[:, 0]) == (3000**2 + 2999, U[:, 0].sum(), 5999)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int16", "uint32", "int32"])
def test_astype_rounds_and_wraps_as_numpy_does(dtype, level):
    x = np.array([0, 0.1, -1 / 3, 1 + 2.0**-24, 1 + 3 * 2.0**-24, 1e-40, 70_000.5, 1e39, np.nan] * 3)
    x = x if "float" in dtype else np.array([0, 127, 128, 256, -1, -129, 2**31, 2**32 + 5, -(2**40) - 1] * 3)
    f = mf.jit(lambda x: x - x.astype(dtype))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(f(x), x - x.astype(dtype), strict=True)
    if dtype != "float16":
        assert ("fused" in f.explain(x)) == (level == 3)
