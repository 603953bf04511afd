"""Widened dtypes, which are the default, and NumPy's own."""

import pickle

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


def as_numpy(function):
    return mf.jit(function, dtypes="numpy")


BYTES = np.array([[0, 1, 127], [128, 200, 255]], np.uint8)
SINGLES = np.linspace(0, 1, 6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda u, x, n, t: (u + u, u * 3, 1 - u, -u, u // n, u << 1, u + n, u + (n * n + 1), u + 2**n),
        lambda u, x, n, t: (u + np.int64(1), u * t, u / 2, u + True, u + x, u + np.int8(1), u + np.abs(n)),
        lambda u, x, n, t: (
            u > 300,
            u == -1,
            u < n - 5,
            u.astype(np.uint64) > np.int64(-1),
            np.clip(u, -5, 300),
        ),
        lambda u, x, n, t: (u.sum(), u.cumsum(0), u.sum(0, np.uint8), u.max(1), u.mean(), u @ u.T, u.prod(0)),
        lambda u, x, n, t: (x * t, x + n, x * (t / n), x * np.float64(2), x * np.sqrt(t), x * 1j, x**n),
        lambda u, x, n, t: (x.sum(), x.mean(0), x.std(ddof=n - 1), x.T @ x, np.exp(x), x * x.sum().item()),
        lambda u, x, n, t: (np.where(u > 9, x, t), np.where(x > 0, u, n), np.append(x, t), x * (x > t)),
        lambda u, x, n, t: (np.sqrt(u), np.sqrt(u) * 3, np.sqrt(u).sum(), x.astype("f2") @ x.T.astype("f2")),
        lambda u, x, n, t: (np.linalg.inv(x @ x.T), np.linalg.norm(x), np.quantile(x, t), np.zeros_like(u)),
        lambda u, x, n, t: (x[u > 1].mean(), x[u > 1].std(), u[x > 0].min(), u * ((t > 0) + (n > 0))),
        lambda u, x, n, t: (u.astype(np.uint64) * 0x9E3779B97F4A7C15, u.astype(np.int8) // -n),
    ],
)
def test_numpys_own_dtypes_are_kept_on_request(function, level):
    given = BYTES, SINGLES, 2, 0.5
    for ours, expected in zip(as_numpy(function)(*given), function(*given), strict=True):
        tolerance = 16 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
        np.testing.assert_allclose(ours, expected, rtol=tolerance, strict=True)
        assert expected.dtype.kind in "fc" or np.array_equal(ours, expected)


def test_by_default_the_same_inputs_are_widened(level):
    doubled, scaled, turned = mf.jit(lambda u, x, z: (u + u, x / 3, z * 1j))(BYTES, SINGLES, np.complex64(1))
    np.testing.assert_array_equal(doubled, 2 * BYTES.astype(np.int64), strict=True)
    np.testing.assert_array_equal(scaled, SINGLES.astype(np.float64) / 3, strict=True)
    assert (turned, turned.dtype) == (1j, np.complex128)


def test_by_default_a_mask_has_a_sign():
    signs, same = mf.jit(lambda mask: (np.sign(mask), +mask))(np.array([False, True]))
    assert (signs.tolist(), signs.dtype, same.dtype) == ([0, 1], np.int64, bool)


def test_a_numpy_scalar_argument_is_not_weak():
    f = as_numpy(lambda x, t: x * t)
    given = [2.0, np.float64(2), np.float32(2), 2, np.int64(2), np.array(2.0)]
    assert [f(SINGLES, t).dtype for t in given] == [(SINGLES * t).dtype for t in given]


@pytest.mark.parametrize("function", [lambda u, n: u + 300, lambda u, n: u + n, lambda u, n: u * (1 - n)])
def test_a_python_int_that_does_not_fit_is_refused_as_by_numpy(function, level):
    for run in (function, as_numpy(function)):
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            run(BYTES, 300)


def test_each_of_two_nested_functions_keeps_its_own_dtypes():
    wide, narrow = mf.jit(lambda u: u + u), as_numpy(lambda u: u.astype(np.uint8) * 2)
    np.testing.assert_array_equal(
        as_numpy(lambda u: wide(u) - (u + u))(BYTES), 256 * (BYTES > 127), strict=True
    )
    np.testing.assert_array_equal(mf.jit(lambda u: narrow(u) + 255)(BYTES), (BYTES * 2).astype(int) + 255)


def test_dtypes_is_checked_and_pickled():
    with pytest.raises(mf.ArgumentError, match='"widened" or "numpy"'):
        mf.jit(abs, dtypes="wide")
    assert pickle.loads(pickle.dumps(as_numpy(np.negative)))(BYTES).dtype == np.uint8
    with pytest.raises(mf.UnsupportedError, match="datetime64"):
        as_numpy(abs)(np.zeros(2, "datetime64[s]"))


HASHES = np.array([1, 2**63 + 5, 2**64 - 1], np.uint64)


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_a_uint64_beyond_int64_never_wraps_silently(storage, level):
    f, given = mf.jit(lambda h: (h + 0).max()), storage(HASHES[None])
    assert f(storage(HASHES[None] // 2)) == 2**63 - 1
    with pytest.warns(UserWarning, match="rounded to float64"):
        assert f(given) == 2.0**64
    assert as_numpy(f.__wrapped__)(given) == 2**64 - 1


def test_a_uint64_that_outgrows_int64_later_is_refused(level):
    assert mf.jit(lambda k: k.astype(np.uint64) / 2.0**64)(-THOUSANDS).tolist() == [1 - 2.0**-52] * 3
    with pytest.raises(OverflowError, match="out of bounds for int64"):
        mf.jit(lambda k: k.astype(np.uint64) % 10)(-THOUSANDS)
    borrowed = HASHES // 2
    lazy = mf.matrix(borrowed) + 0
    borrowed[:] = HASHES
    with pytest.raises(OverflowError, match="out of bounds for int64"):
        lazy.compute()


def test_pythons_ints_never_wrap(level):
    def function(x, n):
        return x / (n * n), x * 2**70, x + (n * n * n) % 7, (n * n) // n, x * (n << 40)

    x = np.arange(3.0)
    for n in (3, 10**12, 2**70):
        ours, expected = mf.jit(function)(x, n), function(x, n)
        assert all(np.array_equal(mine, theirs) for mine, theirs in zip(ours, expected, strict=True))
    assert (mf.matrix([1, 2]) * 2**70).tolist() == [2.0**70, 2.0**71]
    with pytest.raises(OverflowError, match=f"{10**24} is out of bounds"):
        mf.jit(lambda n: n * n)(10**12)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int32, bool])
def test_an_input_is_widened_inside_the_kernel_and_not_copied(dtype, peak_bytes):
    X = np.ones((2000, 500), dtype)
    f = mf.jit(lambda X: (X * 0.5 + 1).sum(1))
    with mf.configure(level=3):
        assert peak_bytes(lambda: f(X)) < X.size / 2
        assert f(X).tolist() == [750] * 2000


def test_a_float32_chain_is_one_kernel_with_no_double_in_it():
    f = as_numpy(lambda x, t: np.tanh(x * t + 1) * (x > 0.5))
    with mf.configure(level=3):
        plan = str(f.explain(np.ones((500, 40), np.float32), 2.0)).partition("plan:")[2]
    assert plan.count("fused") == 1
    assert "500 x 40 dense float32" in plan and "float64" not in plan


@pytest.mark.parametrize("dtypes", ["widened", "numpy"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_sparse_matrices_of_any_dtype_stay_sparse(dtype, dtypes, rng, peak_bytes):
    A = sp.csr_array(sp.random_array((3000, 3000), density=0.001, random_state=rng) != 0, dtype=dtype)
    U = rng.random((3000, 4))
    f = mf.jit(
        lambda A, U: (A * A, A.T, A[::2], A[[5, 1]], A > 0, ((A != 0) * (A - U @ U.T)) @ U), dtypes=dtypes
    )
    triangles = mf.jit(lambda A: ((A @ A) * A).sum(), dtypes=dtypes)
    with mf.configure(level=3):
        assert peak_bytes(lambda: (f(A, U), triangles(A))) < 3000 * 3000 / 2
        *sparse, gradient = f(A, U)
        assert triangles(A) == ((A @ A) * A).sum()
    assert {type(result) for result in sparse} == {sp.csr_array}
    assert sparse[0].dtype.kind == A.dtype.kind and (sparse[0] != A).nnz == 0
    np.testing.assert_allclose(gradient, (A * 1.0 - (A * 1.0) * (U @ U.T)) @ U)


@pytest.mark.parametrize(
    "function", [lambda A: ((A @ A) * A).sum(), lambda A: np.trace(A @ A), lambda A: (A.T @ A).sum(0)]
)
def test_sparse_ints_are_rewritten_as_floats_are(function, rng):
    A, f = sp.csr_array(rng.random((300, 300)) < 0.01, dtype=int), mf.jit(function)
    with mf.configure(level=3):
        of_ints, of_floats = (
            str(f.explain(x)).partition("rules:")[2].partition("plan:")[0] for x in (A, A * 1.0)
        )
        np.testing.assert_array_equal(f(A), function(A.toarray()), strict=True)
    assert of_ints == of_floats != ""


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32])
@pytest.mark.parametrize("storage", [np.array, sp.csr_array, lambda X: np.repeat(X, 2, 1)[:, ::2]])
def test_dml_gets_doubles_from_any_array(storage, dtype):
    X = storage(np.array([[1, 0], [1, 1]], dtype))
    for given in (X, mf.matrix(X), mf.matrix(X, copy=True), mf.matrix(X, copy=True).T.T, mf.matrix(X) > 0):
        result = mf.run("R = X / 2", {"X": given}, "R")["R"]
        assert sp.csr_array(result).toarray().tolist() == [[0.5, 0], [0.5, 0.5]]
    for given in (np.ones((2, 2, 2)), mf.matrix(X) * 1j):
        with pytest.raises(mf.UnsupportedError, match="DML takes real numbers in at most 2 dimensions"):
            mf.run("R = X", {"X": given}, "R")


@pytest.mark.parametrize("dtypes", ["widened", "numpy"])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda B: B[::2, ::-3]])
def test_any_byte_but_0_is_true(layout, dtypes, level, launches, rng):
    def f(B):
        return B.sum(), (B * 2.5).sum(0), B.cumsum(1), B[0] == B, B.argmax(1)

    given = layout(rng.choice(np.array([0, 1, 2, 255], np.uint8), (60, 90)).view(bool))
    for ours, expected in zip(mf.jit(f, dtypes=dtypes)(given), f(given.view(np.uint8) != 0)):
        np.testing.assert_array_equal(ours, expected, strict=True)
    assert bool(launches) == (level == 3)


@pytest.mark.parametrize("dtypes", ["widened", "numpy"])
@pytest.mark.parametrize(
    "function",
    [
        lambda n: ((n * 6364136223846793005 + 1) % 2**64) % 1000,
        lambda n: (n + 2**63) - 2**63,
        lambda n: ((n * 6364136223846793005 + 1) & (2**64 - 1)) >> 40,
        lambda n: (n * 2**70 > 2**70 * 12345677, n * 2**70 + 1 == 2**70 * 12345678),
        lambda n: divmod(n * 2**62, 2**61 + 1),
        lambda n: (n / 2**70, 0.5 * n * 2**70),
    ],
)
def test_python_ints_beyond_int64_are_exact(function, dtypes, level):
    assert mf.jit(function, dtypes=dtypes)(12345678) == function(12345678)


def test_an_int_that_no_dtype_holds_is_refused_beside_ints():
    assert mf.jit(lambda x: x / 2**70, dtypes="numpy")(np.ones(2, np.float32)).tolist() == [2.0**-70] * 2
    with pytest.raises(OverflowError):
        mf.jit(lambda k: k % 2**64, dtypes="numpy")(np.ones(3, np.uint64))


def test_the_mean_of_selected_halves_does_not_overflow(level):
    mean = mf.jit(lambda X: X[X > 0].mean(), dtypes="numpy")(np.full(1000, 100, np.float16))
    assert (mean, mean.dtype) == (100, np.float16)


def test_sparse_halves_are_held_as_singles(level):
    K = np.eye(100, dtype=np.uint8) * 5
    rows, whole = mf.jit(lambda K: (np.sqrt(K)[[1, 2]].sum(1), np.sqrt(K)), dtypes="numpy")(sp.csr_array(K))
    np.testing.assert_array_equal(rows, np.sqrt(K)[[1, 2]].sum(1), strict=True)
    np.testing.assert_array_equal(whole.toarray(), np.sqrt(K).astype(np.float32), strict=True)


def test_repeated_cells_of_a_sparse_mask_count_once(level):
    words = sp.csr_array((np.ones(3, bool), [1, 1, 2], [0, 2, 3]), shape=(2, 4))
    assert mf.jit(lambda B: B.sum(1))(words).tolist() == [1, 1]


def test_a_sparse_int_divisor_gives_a_sparse_result(level):
    results = mf.jit(lambda D, S: (D // S, D % S))(np.full((6, 6), 7), sp.csr_array(2 * np.eye(6, dtype=int)))
    for ours, cell in zip(results, (3, 1)):
        np.testing.assert_array_equal(ours.toarray(), cell * np.eye(6, dtype=int), strict=True)
