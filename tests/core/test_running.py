"""Values behave as copies and errors come in their turn, however the runtime reuses memory and plans."""

import ctypes
import sys
import tracemalloc

import numpy as np
import pytest
from support import LEVELS, dml_values, run_dml

from matfuse.backends.cpu.blas import blas_threads
from matfuse.frontends.dml import translate
from matfuse.runtime import Observer, Runtime
from matfuse.support.errors import Error, LimitError, ShapeError
from matfuse.support.settings import Settings
from matfuse.values import Sparse, memory

every_level = pytest.mark.parametrize("level", LEVELS)
MATRIX_BYTES = 8 * 1000 * 1000


def peak_matrices(script, level):
    dml_values(script, level=level)  # so that imports and compiling are not counted
    tracemalloc.start()
    try:
        dml_values(script, level=level)
        return tracemalloc.get_traced_memory()[1] / MATRIX_BYTES
    finally:
        tracemalloc.stop()


@every_level
def test_writes_happen_in_place_even_through_a_call(level):
    script = """
        put = function(matrix[double] M, int i) return (matrix[double] M) { if (i > 0) M[i, ] = M[1, ] + i }
        X = matrix(1, 1000, 1000)
        for (i in 1:5) X = put(X, i)
        print(as.scalar(X[5, 5]))
    """
    assert peak_matrices(script, level) < 1.5


@every_level
def test_a_matrix_is_freed_after_its_last_use(level):
    script = "".join(
        f"X{i} = cumsum(matrix({i}, 1000, 1000)); if (trace(X{i}) < 0) print(1)\n" for i in range(6)
    )
    assert peak_matrices(script, level) < 4.5


def test_a_dead_operand_takes_the_result():
    script = "X = matrix(1, 1000, 1000); for (i in 1:4) X = sqrt(X + i); print(max(X))"
    assert peak_matrices(script, 3) < 1.5


@every_level
def test_reuse_never_shows_through_another_name(level):
    script = """
        A = X * 1.5; B = A; L = list(A); V = A[1:300, ]
        for (i in 1:2) { A = A + i; A[1, 1] = 0; X = X * 2; row = V[i, ]; V[i, ] = row * 0 }
        C = as.matrix(L[1])
    """
    X = np.ones((400, 100))
    got = dml_values(script, {"X": X}, ["A", "B", "C", "X", "row"], level=level)
    assert (X == 1).all() and (got["X"] == 4).all() and got["A"].sum() == 4.5 * (X.size - 1)
    assert all((got[name] == 1.5).all() for name in ("B", "C", "row"))


@every_level
@pytest.mark.parametrize(
    "mistake",
    [
        "unused = A %*% A",
        "print(nrow(A + t(A)))",
        "n = sum(A) + 1; unused = A + matrix(1, n, n)",
        "print(A[9, ])",
    ],
)
def test_a_shape_error_comes_after_earlier_effects_and_before_later_ones(level, mistake, capsys):
    with pytest.raises(ShapeError) as caught:
        dml_values(f'A = matrix(1, 2, 3); print("before")\n{mistake}\nprint("after")', level=level)
    assert caught.value.span.line == 2 and capsys.readouterr().out == "before\n"


@every_level
def test_reading_an_unset_variable_names_it(level):
    with pytest.raises(Error, match="`Y` has no value"):
        run_dml("X = seq(1, 3); if (sum(X) < 0) Y = X; print(sum(X + Y))", level=level)


@every_level
def test_a_result_that_cannot_fit_is_refused(level):
    with pytest.raises(LimitError, match="memory"):
        dml_values("R = S + 1", {"S": Sparse.zeros(10**6, 10**7)}, ["R"], level=level, mode="singlenode")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what the process holds")
@every_level
def test_results_that_fit_only_one_at_a_time_are_refused_when_memory_is_full(level, monkeypatch):
    script = "L = list(); X = matrix(1, 2500, 2000); for (i in 1:n) L = append(L, X * i); s = length(L)"
    dml_values(script, {"n": 1}, level=level)  # so that what it imports is already held
    ctypes.CDLL(None).malloc_trim(0)
    room = memory.held() + 4.9 * 8 * 2500 * 2000
    monkeypatch.setattr(memory, "machine_memory", lambda: room)
    monkeypatch.setattr(memory, "_free_swap", lambda: 0)
    assert dml_values(script, {"n": 2}, "s", level=level)["s"] == 2
    with pytest.raises(LimitError, match=r"40 MB of memory beside the .* in use"):
        dml_values(script, {"n": 9}, "s", level=level)


def test_plans_are_kept_until_a_guard_fails():
    plans = []
    observer = Observer()
    observer.planned = lambda before, optimised, plan: plans.append(plan)
    runtime = Runtime(translate("s = sum(X * k)", inputs=["X", "k"]), Settings(level=3), observer)
    dense, sparse = np.eye(40), Sparse.from_dense(np.eye(40))
    calls = [(dense, 2.0), (dense, 3.0), (sparse, 3.0), (dense[:10], 3.0), (dense, dense), (dense, 5.0)]
    assert [runtime.run({"X": X, "k": k}, ["s"])["s"] for X, k in calls] == [80, 120, 120, 30, 40, 200]
    assert len(plans) == 4


@every_level
def test_sizes_that_depend_on_data_are_planned_when_known(level):
    script = "".join(
        f"X = removeEmpty(target=X * (X > {i}), margin='rows'); s = s + nrow(X)\n" for i in range(60)
    )
    assert run_dml(f"X = seq(1, 100); s = 0\n{script}print(s)", level=level) == f"{sum(range(41, 101))}\n"


@every_level
def test_hoisted_work_fails_in_its_turn(level, capsys):
    script = 'for (i in 1:50) { print("a"); x = x + solve(A, b) }'
    inputs = {"A": np.zeros((300, 300)), "b": np.ones((300, 1)), "x": np.ones((300, 1))}
    with pytest.raises(Error, match="singular"):
        dml_values(script, inputs, ["x"], level=level)
    assert capsys.readouterr().out == "a\n"


def test_a_tall_product_is_shared_among_threads_and_blas_gets_its_own_back():
    from threadpoolctl import threadpool_info

    X, before = np.random.default_rng(0).random((25_001, 300)), threadpool_info()
    got = dml_values("G = t(X) %*% X", {"X": X}, ["G"], threads=3)["G"]
    np.testing.assert_allclose(got, X.T @ X, rtol=1e-12)
    assert (got == got.T).all() and threadpool_info() == before


def test_blas_gets_its_threads_back_whichever_caller_ends_last():
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import threadpool_info

    def limits():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    first, second = blas_threads(3), blas_threads(1)
    with ThreadPoolExecutor(1) as other_thread:
        before = limits()
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        during = limits()
        first.__exit__(None, None, None)
        other_thread.submit(second.__exit__, None, None, None).result()
    assert (during, limits()) == ({1}, before)


def test_threads_never_run_a_plan_made_for_another_value():
    from concurrent.futures import ThreadPoolExecutor

    X = np.ones((2, 40))
    with ThreadPoolExecutor(8) as pool:
        for _ in range(15):
            runtime = Runtime(translate("s = sum(X[, 1:k])", inputs=["X", "k"]))
            sums = pool.map(
                lambda k, runtime=runtime: runtime.run({"X": X, "k": k}, ["s"])["s"], range(1, 41)
            )
            assert list(sums) == [2 * k for k in range(1, 41)]
