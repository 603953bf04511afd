"""Where fused functions are called from: threads, workers, notebooks, solvers and debuggers."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuse.agreement import module_of
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import matfuse as mf


def running_sums(x):
    sums = np.zeros(len(x))
    for i in range(len(x)):
        sums[i] = x[: i + 1].sum()
    return sums


strict_sums = mf.fuse(running_sums, strict=True)


def test_threads_call_one_function_at_once(compiled):
    fused, inputs = mf.fuse(running_sums), [np.arange(n, dtype="fdl"[n % 3]) for n in range(1, 300)]
    with ThreadPoolExecutor(8) as pool:
        assert all(map(np.array_equal, pool.map(fused, inputs), map(np.cumsum, inputs)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_runs_it_and_compiles_more():
    strict_sums(np.ones(3))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results = pool.map(strict_sums, [np.ones(3), np.ones(3, np.int8)])
    assert [each.tolist() for each in results] == [[1, 2, 3]] * 2


SCRIPT = """\
import multiprocessing
import numpy as np
import matfuse as mf

def helper(x):
    return x * 2

@mf.fuse(strict=True)
def total(x):
    result = 0
    for value in helper(x):
        result += value
    return result

def checked(x):
    from matfuse.compiler.payback import has_loaded_llvm
    return int(total(x)), has_loaded_llvm()

if __name__ == "__main__":
    x = np.arange(4)
"""
WORKERS = {
    "spawn": "with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.apply(checked, [x]))",
    "joblib": "import joblib; print(*joblib.Parallel(2)([joblib.delayed(checked)(x)]))",
    "dask": "import dask; print(dask.delayed(checked)(x).compute(scheduler='processes', num_workers=1))",
}


@pytest.mark.parametrize("name", WORKERS)
def test_a_function_of_the_main_script_is_compiled_in_a_worker(name, tmp_path):
    (script := tmp_path / "main.py").write_text(f"{SCRIPT}    {WORKERS[name]}\n")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "(12, True)\n", done.stderr


def test_a_notebooks_function_is_compiled_there_and_in_a_worker(tmp_path, monkeypatch, native_runs):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell()
    shell.run_cell(SCRIPT + "%pwd").raise_error()
    assert shell.run_cell("total(x)").result == 12 and native_runs
    cell = "import joblib\njoblib.Parallel(2)([joblib.delayed(checked)(x)])"
    assert shell.run_cell(cell).result == [(12, True)]


def test_it_works_at_the_prompt():
    typed = "import matfuse as mf, numpy as np\n@mf.fuse\ndef f(x):\n    return x + 1\n\n"
    typed += "print(f(np.ones(1)), 'compiled' in f.explain(np.ones(1)))\n"
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True, timeout=120)
    keeps_source = sys.version_info >= (3, 13)
    assert done.stdout == f"[2.] {keeps_source}\n", done.stderr


def test_scipy_minimises_and_integrates_them(compiled):
    def valley(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def spring(t, state, stiffness):
        position, speed = state
        return [speed, -stiffness * position]

    np.testing.assert_allclose(minimize(mf.fuse(valley), np.zeros(3)).x, 1, atol=1e-4)
    paths = [solve_ivp(f, (0, 3), [1, 0], args=(4,)).y for f in (mf.fuse(spring, strict=True), spring)]
    np.testing.assert_allclose(*paths)


def test_a_tracer_follows_the_plain_function(native_runs):
    def lines_of(function):
        lines, before = [], sys.gettrace()

        def tracer(frame, event, _):
            if frame.f_code is running_sums.__code__:
                lines.append((event, frame.f_lineno, sorted(frame.f_locals)))
                return tracer

        sys.settrace(tracer)
        try:
            function(np.ones(3))
        finally:
            sys.settrace(before)
        return lines

    assert lines_of(strict_sums) == lines_of(running_sums) != []
    assert not native_runs


def test_ctrl_c_stops_a_compiled_loop_and_keeps_its_work():
    @mf.fuse(strict=True)
    def forever(count, limit):
        while count[0] != limit:
            count[0] += 1

    forever(count := np.zeros(1, int), 5)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        forever(count, -1)
    assert count[0] > 5


def test_two_threads_see_each_others_flags(compiled):
    class Worker:
        is_ready = is_done = False

        @mf.fuse
        def spin(self):
            self.is_ready, turns = True, 0
            while not self.is_done:
                turns += 1
            return turns

        def stop_when_ready(self):
            while not self.is_ready:
                time.sleep(0.01)
            self.is_done = True

    threading.Thread(target=(worker := Worker()).stop_when_ready, daemon=True).start()
    assert worker.spin() > 0


def test_recursion_goes_as_deep_as_in_the_plain_function(compiled):
    @mf.fuse
    def depth(x, n):
        for i in range(len(x)):
            x[i] += 1
        return 0 if n == 0 else 1 + depth(x, n - 1)

    assert depth(x := np.zeros(2), 800) == 800 and x.tolist() == [801, 801]


def test_threads_that_compile_leave_the_warnings_filters_alone(compiled):
    before = list(warnings.filters)
    functions = [mf.fuse(module_of(f"def f(x): return [x + {n}, str(x), x.sum()]").f) for n in range(40)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert [each[0].item() for each in pool.map(lambda f: f(np.zeros(1)), functions)] == [*range(40)]
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == before
