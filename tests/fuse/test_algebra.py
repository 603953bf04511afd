"""Large matrix algebra under `fuse`, which runs in the tensor IR and must mean what NumPy means."""

import gc
import textwrap
import threading
import warnings
import weakref

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from fuse import generated, generated_formulas
from fuse.agreement import difference, every_region_paying, module_of
from fuse.test_what_compiles import bodies_in
from numpy.linalg import inv, solve
from threadpoolctl import threadpool_limits

import matfuse as mf
from matfuse.fusing import payback
from matfuse.fusing.algebra import survey
from matfuse.fusing.algebra.regions import RegionPlan
from matfuse.ops.library.linalg.factors import Factors

ARGUMENTS = "n, A, K, X, y, w, U, V, S, M, rows, cols, model, options"
MODULE = f"""\
import math
import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from numpy.linalg import inv, solve

def ridge(X, y, *, penalty=1.0):
    if penalty is None:
        return np.linalg.lstsq(X, y)[0]
    return inv(X.T @ X + penalty * np.eye(X.shape[1])) @ X.T @ y

def iterated(A, x):
    for _ in range(4):
        x = solve(A, x)
    return x

def writing(A):
    for turn in range(7):
        A[1, 1] += turn == 5
        yield turn

class Model:
    def __init__(self, P):
        self.P, self.noise = P, 0.5
    @property
    def gram(self):
        return self.P.T @ self.P
    def predict(self, X, y):
        return X.T @ inv(self.P + self.noise * np.eye(len(y))) @ y
    def update(self, X, y):
        gain = self.P @ X @ inv(X.T @ self.P @ X + self.noise * np.eye(X.shape[1]))
        self.P = (np.eye(len(y)) - gain @ X.T) @ self.P
        self.mean = self.P @ y
    def decay(self, turn):
        if turn == 5:
            self.P *= 0.5

def make():
    rng, n = np.random.default_rng(0), 240
    noise, X = rng.normal(size=(n, n)) / 60, rng.normal(size=(n, 9)) / 9
    A, K, y, w = noise + 2 * np.eye(n), noise + noise.T + 2 * np.eye(n), X[:, 0] + 0, 1 + rng.random(n)
    U, V = rng.random((900, 4)), rng.random((700, 4))
    rows, cols = rng.integers(-900, 900, 3000), rng.integers(700, size=3000)
    S = sp.csr_array((rng.random(3000), (abs(rows) % 900, cols)), (900, 700))
    M, model, options = sp.csr_matrix(S, copy=True), Model(K / 2), dict(penalty=2.0, pair=([], []))
    return {ARGUMENTS}

def run({ARGUMENTS}):
"""


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On a busy machine, the threads of NumPy's BLAS and SciPy's wait for one another."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def searched(monkeypatch):
    """The default level, where every function is searched at its first call."""
    monkeypatch.setattr(survey.Survey, "is_due", lambda *_: True)
    monkeypatch.setattr("fuse.agreement.hurried", lambda: mf.configure(level=2))


@pytest.fixture
def factorisations(monkeypatch):
    made, make = [], Factors.__init__
    monkeypatch.setattr(Factors, "__init__", lambda self, A: made.append(weakref.ref(self)) or make(self, A))
    return made


def system(n=240, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, n)) / n + 2 * np.eye(n), rng.normal(size=n)


def fresh(text):
    """A function that has no history."""
    return mf.fuse(module_of(f"import numpy as np\nfrom numpy.linalg import *\n{textwrap.dedent(text)}").run)


@bodies_in("formulas.txt")
def test_a_region_runs_and_agrees_with_python(body, searched, region_runs):
    assert difference(MODULE + textwrap.indent(body, "    "), is_hurried=True) is None
    assert region_runs


@pytest.mark.parametrize("writer", [generated_formulas, generated], ids=["formulas", "arrays"])
def test_generated_programs_agree_with_python(writer, searched, region_runs):
    with every_region_paying():
        for seed in range(50):
            assert difference(text := writer.program(seed), is_hurried=True) is None, text
    assert len(region_runs) > 100


def test_machine_code_and_regions_take_turns_at_level_3(region_runs, native_runs):
    body = "x = np.sort(y) + 1\nfor _ in range(4):\n    x = np.sort(solve(A, x))\nreturn inv(K) @ x"
    assert difference(MODULE + textwrap.indent(body, "    "), strict=True) is None
    assert region_runs and native_runs


def test_a_part_of_a_product_is_computed_by_itself_and_is_still_a_view_with_gaps(searched, region_runs):
    def parts(U, V):
        return np.diag(U @ V.T), (V @ U.T)[:, :3]

    U, V = np.random.default_rng(0).random((2, 1000, 5))
    for got, want in zip(mf.fuse(parts)(U, V), parts(U, V), strict=True):
        assert np.allclose(got, want) and got.flags.writeable == want.flags.writeable
        assert not got.flags.forc and not np.shares_memory(got, got.ravel()) and got.base.size < 10_000
    assert region_runs


SCALE, FUNCTION = 2.0, inv


def test_a_warm_call_sees_new_globals_shapes_and_layouts(searched, region_runs, monkeypatch):
    def scaled(A, y, count):
        return SCALE * FUNCTION(A)[:, :count] @ y[:count]

    def check(*arguments):
        before, got, want = len(region_runs), fused(*arguments), scaled(*arguments)
        assert np.allclose(got, want, atol=1e-3) and got.dtype == want.dtype and len(region_runs) > before
        return region_runs[-1]

    fused, (A, y) = mf.fuse(scaled), system()
    first = check(A, y, 240)
    monkeypatch.setitem(globals(), "SCALE", -3.0)
    assert check(A + 1, y, 240) is first
    monkeypatch.setitem(globals(), "FUNCTION", lambda A: A @ A.T @ A @ A)
    others = [
        (A, y, 240),
        (A, y, 200),
        (A.T, y, 240),
        (*system(300), 300),
        (A.astype("f"), y.astype("f"), 240),
    ]
    assert len({first, *[check(*arguments) for arguments in others]}) == 6


def test_no_code_of_the_users_runs_twice(searched, region_runs):
    calls = []

    class Lazy:
        def __getattr__(self, name):
            calls.append(name)
            return 2.0

        def __neg__(self):
            calls.append("neg")
            return 1.0

    def counted(x):
        calls.append("ufunc")
        return x

    def run(A, y, lazy, ufunc):
        return solve(A, y) * lazy.scale * -lazy + ufunc(y[:1]).astype(float)

    mf.fuse(run)(*system(), Lazy(), np.frompyfunc(counted, 1, 1))
    assert calls == ["scale", "neg", "ufunc"] and region_runs


@pytest.mark.parametrize(
    "call",
    [
        "la.cho_solve((K, True), y, overwrite_b=True)",
        "la.solve_triangular(K, y, 0, True, False, True)",
        "la.solve(K, y, overwrite_b=True)",
        "la.cholesky(K.T, overwrite_a=True)[0]",
    ],
)
def test_a_call_that_overwrites_its_operand_runs_once(call, searched, region_runs):
    body = f"z = {call}\nreturn inv(A) @ z, K, y"
    assert difference(MODULE + textwrap.indent(body, "    "), is_hurried=True) is None
    assert region_runs


def test_an_inverse_that_a_loop_keeps_is_not_the_one_that_it_hands_out(searched, region_runs):
    def tempered(K, scales):
        corners = []
        for c in scales:
            P = inv(K * c)
            corners.append(P[0, 0])
            P.fill(0)
        return corners

    t, scales = np.linspace(0, 1, 400), [8.0, 4.0, 2.0, 1.0, 1.0, 1.0]
    K = np.exp(-((t[:, None] - t) ** 2) / 0.1) + 1e-9 * np.eye(400)  # so that it is inverted as written
    assert mf.fuse(tempered)(K, scales) == pytest.approx(tempered(K, scales), rel=1e-3)
    assert len(region_runs) > 4


def test_a_loop_factorises_once_and_keeps_nothing(searched, factorisations):
    def note(log, x):
        log.write(x)

    class Log(list):
        write = list.append

    @mf.fuse
    def steps(A, x, log):
        for _ in range(10):
            x = solve(A, x)
            note(log, x)
        return x

    steps(*system(), Log())
    factorisations.clear()
    A, x = system(seed=1)
    gc.disable()
    try:
        assert np.allclose(steps(A, x, Log()), np.linalg.matrix_power(inv(A), 10) @ x)
        held = weakref.ref(A)
        del A
        assert len(factorisations) == 1 and factorisations[0]() is None and held() is None
    finally:
        gc.enable()


def test_threads_share_a_loops_plan_but_not_its_factors(searched, region_runs):
    run = fresh("def run(A, x):\n for _ in range(30): x = solve(A, x) * 2\n return x")
    results, systems = {}, [system(seed=seed) for seed in range(4)]
    threads = [
        threading.Thread(target=lambda at=at: results.update({at: run(*systems[at])})) for at in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(np.allclose(results[at], run.__wrapped__(*systems[at])) for at in range(4)) and region_runs


def test_python_takes_the_steps_while_somebody_listens_for_errors(searched, region_runs):
    run, (A, y) = fresh("def run(A, y): return inv(A) @ y * 1e-320"), system()
    run(A, y)
    with np.errstate(under="raise"), pytest.raises(FloatingPointError):
        run(A, y)
    with mf.configure(level=0):
        run(A, y)
    assert len(region_runs) == 1


def test_a_filter_for_scipys_warning_is_heeded(searched, region_runs):
    fused, (A, y) = mf.fuse(lambda A, y: la.solve(A, y)), system()
    fused(A, y)
    A[0] *= 1e-30
    with warnings.catch_warnings(action="error", category=la.LinAlgWarning), pytest.raises(la.LinAlgWarning):
        fused(A, y)
    assert len(region_runs) == 1


def test_scipy_warns_of_a_comparison_that_fills_a_sparse_array(searched, region_runs):
    fused, (A, y) = mf.fuse(lambda A, y, S: (inv(A) @ y, (S < 0.5).sum())), system()
    category = sp.SparseEfficiencyWarning
    with warnings.catch_warnings(action="error", category=category), pytest.raises(category):
        fused(A, y, sp.eye_array(len(y), format="csr"))
    assert region_runs


def test_a_region_starts_no_workers(searched, region_runs):
    with mf.configure(mode="dask"):
        assert type(fresh("def run(A, y): return inv(A) @ y")(*system())) is np.ndarray
    assert [plan.region.settings.mode for plan in region_runs] == ["singlenode"]


def test_explain_names_the_rewrites():
    run = fresh("""
        def run(A, y):
            x = inv(A) @ y
            return np.sort(x)
    """)
    lines = str(run.explain(*system())).splitlines()
    assert "compiled as matrix algebra: " in lines[2] and "solve rather than invert" in lines[2]
    assert lines[3].endswith("compiled, and calls `sort`")


# Payback. Time passes only as the function says.


@pytest.fixture
def clock(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(payback.CLOCK, "now", lambda: seconds[0])
    monkeypatch.setattr(payback.Clock, "stopped", property(lambda _: 0.0, lambda *_: None), raising=False)
    return seconds


TIMED = "def run(A, y, clock, seconds):\n clock[0] += seconds\n return {}"


@pytest.mark.parametrize(("seconds", "first"), [(0.1, 2), (0.005, 3), (1e-4, None)])
def test_a_function_is_searched_once_its_calls_have_been_long(seconds, first, clock, region_runs):
    run, counts = fresh(TIMED.format("inv(A) @ y")), []
    for _ in range(5):
        run(*system(), clock, seconds)
        counts.append(len(region_runs))
    assert counts == [max(call + 1 - (first or 9), 0) for call in range(1, 6)]


def test_a_first_call_is_searched_if_it_is_sure_to_be_long(region_runs):
    run = fresh("def run(U, V): return (U @ V.T).sum()")
    assert run(np.ones((300, 4)), np.ones((300, 4))) == 4 * 300**2 and not region_runs
    assert run(np.ones((10**6, 4)), np.ones((10**6, 4))) == 4e12 and region_runs


def test_a_long_loop_is_searched_in_its_first_call(clock, region_runs):
    run = fresh(
        "def run(A, x, clock):\n for _ in range(40):\n  clock[0] += 0.1\n  x = solve(A, x) * 2\n return x"
    )
    assert np.allclose(run(*system(), clock), run.__wrapped__(*system(), clock))
    assert len(region_runs) == 38


def test_algebra_that_gains_nothing_is_searched_once(clock, region_runs, monkeypatch):
    searches, add = [], survey.Survey.add_stepped
    monkeypatch.setattr(survey.Survey, "add_stepped", lambda *a, **k: searches.append(0) or add(*a, **k))
    run = fresh(TIMED.format("A @ (A + 1)"))
    for _ in range(6):
        run(*system(), clock, 0.1)
    assert len(searches) == 1 and not region_runs


def test_regions_that_are_slower_than_python_are_dropped(clock, region_runs):
    run = fresh(TIMED.format("inv(A) @ y"))
    for call in range(12):
        run(*system(), clock, 0.2 if 0 < call < 5 else 0.1)
    assert len(region_runs) == 4


@pytest.mark.parametrize("waste", ["planning", "spoilt runs"])
def test_wasteful_regions_are_dropped_though_the_first_calls_were_longer(waste, clock, monkeypatch):
    name, wasted = "__init__" if waste == "planning" else "run", []
    method = getattr(RegionPlan, name)

    def slowly(*arguments):
        clock[0] += 0.05
        wasted.append(name)
        return method(*arguments)

    monkeypatch.setattr(RegionPlan, name, slowly)
    run = fresh(TIMED.format("inv(A) @ y"))
    for call in range(12):
        A, y = system(240 + call * (waste == "planning"))
        run(A, y if waste == "planning" else y * np.nan, clock, 0.01 if call else 10)
    assert len(wasted) == 4


def test_a_loop_of_small_products_is_one_native_unit(compiled, region_runs):
    run = fresh("def run(A, x):\n for _ in range(50): x = A @ A @ x / 4\n return x")
    assert np.allclose(run(*system(8)), run.__wrapped__(*system(8)))
    assert len(compiled) == 1 and not region_runs
