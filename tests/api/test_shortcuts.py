"""A call that keeps coming takes a shortcut, which must do all that the general path does."""

import gc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import matfuse as mf
from matfuse.api import executable, tracing
from matfuse.backends.cpu.fused.launch import Launcher
from matfuse.compiler.blocks import MISSES_THAT_MEAN_CHANGE
from matfuse.support import settings

X = np.arange(32.0).reshape(8, 4) / 7 - 2
W = np.array([1.0, -2.0, 0.5, 3.0])
Pair = namedtuple("Pair", "first second")


def warmed(function, *arguments, **named):
    for _ in range(tracing.CALLS_WORTH_A_SHORTCUT):
        function(*arguments, **named)
    return function


def by_shortcut(function, *arguments, **named):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(tracing.Function, "_in_general")
        return function(*arguments, **named)


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


@pytest.mark.parametrize(
    "text",
    [
        "X * a + 1",
        "(X * X).sum()",
        "X.T @ np.tanh(X @ w * a)",
        "(w * a) @ X.T @ X",
        "X.T @ X",
        "X - X.mean(0)",
        "X * a, X.sum(0), X.max(0), (X * X).max(), X.argmax(1), X > a",
        "(X[:, None, :, None] * w[:, None]).transpose(1, 2, 0, 3)",
        "X[1:3] * a",
    ],
)
def test_small_functions_run_their_kernels_with_no_general_launch(text, assert_same, launches, monkeypatch):
    plain = eval(f"lambda X, w, a: ({text})")
    with mf.configure(level=3):
        function = warmed(mf.jit(plain), X, W, 0.5)
        launches.clear()
        monkeypatch.delattr(Launcher, "__call__")
        assert_same(by_shortcut(function, X + 1, W * 2, -1.5), plain(X + 1, W * 2, -1.5))
    assert launches


ARRAYS = {
    "plain": X,
    "other shape": X[:4],
    "vector": W,
    "column order": np.asfortranarray(X),
    "strided": np.repeat(X, 2, 1)[:, ::2],
    "reversed": X[::-1],
    "unaligned": unaligned(X),
    "swapped": X.astype(">f8"),
    "float32": X.astype(np.float32),
    "float16": X.astype(np.float16),
    "int64": (X * 7).astype(np.int64),
    "bool": (np.arange(32, dtype=np.uint8) % 3 * 100).reshape(8, 4).view(bool),
    "complex": X + 1j,
}
NUMBERS = [0.5, 3, 2**63 - 1, 2j, np.float64(2.5), np.float32(1.5), np.int8(3), np.True_, True]


@pytest.mark.parametrize("dtypes", ["widened", "numpy"])
@pytest.mark.parametrize("kind", ARRAYS)
def test_a_shortcut_serves_its_own_kind_of_array_and_no_other(kind, dtypes, level):
    def plain(X):
        return X * 2 + (X != 0)

    for other in [*ARRAYS.values(), sp.csr_array(X), np.asarray(2.0), 2.0]:
        function = warmed(mf.jit(plain, dtypes=dtypes), ARRAYS[kind])
        ours = by_shortcut(function, other) if other is ARRAYS[kind] else function(other)
        expected = mf.jit(plain, dtypes=dtypes)(other)
        assert type(ours) is type(expected)
        np.testing.assert_array_equal(
            *[x.toarray() if sp.issparse(x) else x for x in (ours, expected)], strict=True
        )


@pytest.mark.parametrize("kind", [kind for kind in ARRAYS if kind != "plain"])
def test_only_a_plain_array_is_taken_as_it_is(kind):
    (shortcut,) = warmed(mf.jit(lambda X: X + 1), X)._memory.shortcuts
    assert shortcut((ARRAYS[kind],), {}) is tracing.MISSED


@pytest.mark.parametrize("dtypes", ["widened", "numpy"])
@pytest.mark.parametrize("number", NUMBERS, ids=repr)
def test_a_shortcut_serves_its_own_kind_of_number_and_no_other(number, dtypes, level):
    def plain(X, a):
        return X * a

    F = ARRAYS["float32"]
    for other in [*NUMBERS, False, 2**63]:
        function = warmed(mf.jit(plain, dtypes=dtypes), F, number)
        ours = by_shortcut(function, F, other) if other is number else function(F, other)
        np.testing.assert_array_equal(ours, mf.jit(plain, dtypes=dtypes)(F, other), strict=True)


def test_uint64_is_still_widened_by_its_values():
    function = warmed(mf.jit(lambda u: u + 1), np.array([1], np.uint64))
    with pytest.warns(UserWarning, match="rounded to float64"):
        assert function(np.array([2**63], np.uint64)) == 2.0**63


def test_containers_names_and_options(level, assert_same):
    def plain(parts, a=1.0, b=2.0, *, mode="add", axes=(0,)):
        cells = parts["X"] * a + parts["more"][0] * b if mode == "add" else parts["X"] - a
        return cells.sum(axes)

    parts = {"X": X, "more": [W, None]}
    calls = [
        ((parts,), {"a": 3.0, "b": 5.0}),
        ((parts,), {"b": 3.0, "a": 5.0}),
        ((parts, 3.0), {"b": 5.0}),
        (({"more": [X, None], "X": X + 1},), {}),
        (({"X": X, "more": [X + 1, None]},), {}),
        (({"X": X, "more": (X + 1, None, 1.0)},), {}),
        ((parts,), {"mode": "add"}),
        ((parts,), {"mode": "subtract"}),
        ((parts,), {"axes": (0,)}),
        ((parts,), {"axes": (1,)}),
        ((parts,), {"axes": 1}),
        ((parts,), {"axes": 0}),
    ]
    for arguments, named in calls:
        function = warmed(mf.jit(plain, static="axes"), *arguments, **named)
        assert_same(by_shortcut(function, *arguments, **named), plain(*arguments, **named))
        for others, other_names in calls:
            assert_same(function(*others, **other_names), plain(*others, **other_names))


def test_results_come_in_their_containers(level):
    constant = np.ones(2)
    function = warmed(mf.jit(lambda X: {"p": Pair(X + 1, [X.sum(), "text", None]), 2: (constant,), 3: ()}), X)
    result = by_shortcut(function, X)
    assert list(result) == ["p", 2, 3] and type(result["p"]) is Pair and result[3] == ()
    assert result["p"].second == [pytest.approx(X.sum()), "text", None]
    assert type(result["p"].second[0]) is np.float64 and np.array_equal(result["p"].first, X + 1)
    assert result[2][0].tolist() == [1, 1] and not np.shares_memory(result[2][0], constant)


@pytest.mark.parametrize(
    "text",
    ["X, w", "result", "X.T, X[2:], w[:, None]", "(Y := X + 1), Y, Y[1:], Y.ravel()", "W, W * 1", "X * 1"],
)
def test_every_result_has_memory_of_its_own(text, level, assert_same):
    plain, given = eval(f"lambda X, w, result: [{text}]"), (X.copy(), W.copy(), W + 1)
    function = warmed(mf.jit(plain), *given)
    arrays = [*by_shortcut(function, *given), *by_shortcut(function, *given)]
    assert_same(arrays, plain(*given) * 2)
    for at, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in (*given, W, *arrays[:at]))


def test_an_argument_is_not_overwritten(level):
    function = warmed(mf.jit(lambda X: X + 1), big := np.ones((100, 100)))
    assert by_shortcut(function, big).min() == 2 and big.max() == 1


def test_a_sparse_result_of_dense_arguments(level):
    result = by_shortcut(warmed(mf.jit(lambda X: (X * (X > 0)).tocsr()), X), X)
    assert type(result) is sp.csr_array and np.array_equal(result.toarray(), X * (X > 0))


def test_outer_variables_are_still_guarded(level, assert_same):
    scale, offsets = 2.0, W.copy()
    function = warmed(mf.jit(lambda X: X * scale + offsets + offsets.max()), X)
    assert_same(by_shortcut(function, X), X * 2 + W + 3)
    scale = 3.0
    assert_same(function(X), X * 3 + W + 3)
    warmed(function, X)
    offsets += 1
    assert_same(function(X), X * 3 + W + 5)


def test_values_that_were_compiled_in_are_still_guarded(level, assert_same):
    rows, power = warmed(mf.jit(lambda X, k: X[:k] + 1), X, 2), warmed(mf.jit(lambda X, p: X**p), X, 2.0)
    assert_same([by_shortcut(rows, X, 2), rows(X, 3)], [X[:2] + 1, X[:3] + 1])
    assert_same([by_shortcut(power, X, 2.0), by_shortcut(power, X, 3.0)], [X**2, X**3])


def test_settings_are_still_followed(launches):
    function = mf.jit(lambda X: X * 2 + 1)
    with mf.configure(level=3):
        warmed(function, X)
    launches.clear()
    with mf.configure(level=0):
        function(X)
    assert not launches
    with mf.configure(level=3):
        by_shortcut(function, X)
    assert launches and not settings.is_chosen()


@pytest.mark.parametrize(("side", "limits"), [(8, []), (100, [7919])])
def test_blas_is_limited_unless_all_is_tiny(side, limits, monkeypatch):
    seen, limit = [], executable.blas_threads
    with mf.configure(threads=7919):
        function = warmed(mf.jit(lambda v: np.linalg.det(np.outer(v, v))), v := np.ones(side))
        monkeypatch.setattr(executable, "blas_threads", lambda count: seen.append(count) or limit(count))
        by_shortcut(function, v)
    assert seen == limits


def test_an_error_shows_the_users_line(level):
    def pick(X, i):
        return X[i] * 2

    function = warmed(mf.jit(pick), X, np.array([1]))
    with pytest.raises(mf.ShapeError, match=r"return X\[i\] \* 2"):
        by_shortcut(function, X, np.array([8]))
    assert not settings.is_chosen()


def test_a_warm_function_is_still_inlined(assert_same):
    inner = warmed(mf.jit(lambda X: X + 1), X)
    assert_same(mf.jit(lambda Y: inner(Y) * inner(X))(X * 2), (X * 2 + 1) * (X + 1))


def test_a_method_serves_its_instance_and_lets_it_die(assert_same):
    class Model:
        def __init__(self, w):
            self.w = w

        @mf.jit
        def predict(self, X):
            return X @ self.w

    first, second = Model(W.copy()), Model(W * 2)
    assert_same(by_shortcut(warmed(first.predict, X), X), X @ W)
    assert_same(second.predict(X), X @ W * 2)
    warmed(first.predict, X)
    weights = weakref.ref(first.w)
    del first
    gc.collect()
    assert weights() is None


def test_threads_share_shortcuts():
    function = mf.jit(lambda X, a: (np.exp(X - X.max(1, keepdims=True)) * a).sum(0))

    def work(rows):
        expected = np.exp(X[:rows] - X[:rows].max(1, keepdims=True)).sum(0)
        return all(np.allclose(function(X[:rows], float(a)), expected * a) for a in range(300))

    with mf.configure(level=3), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [2, 3, 4, 5, 6, 7, 8, 8]))
    assert 0 < len(function._memory.shortcuts) <= tracing.MOST_SHORTCUTS


def test_a_shape_that_keeps_coming_gets_a_kernel_after_many_others(launches, assert_same):
    function = mf.jit(lambda X: np.tanh(X * 2 + 1) * X - 3)
    for rows in range(2, MISSES_THAT_MEAN_CHANGE + 3):
        function(X[:rows])
    for _ in range(20_000):
        result = function(X)
        if launches:
            break
    assert launches
    assert_same(result, np.tanh(X * 2 + 1) * X - 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cell", [np.inf, np.nan, 1e200, 1.7e308])
def test_sums_of_columns_at_the_edges(cell, launches):
    cells = np.array([[cell, 1e16], [cell, 1.0], [1.0, 1.0]])
    with mf.configure(level=3):
        np.testing.assert_array_equal(mf.jit(lambda X: X.sum(0))(cells), [cell + cell, 1e16 + 2])
    assert launches
