"""`parfor` on threads gives what `for` gives."""

import _thread
import contextlib
import threading
import time

import numpy as np
import pytest
from support import LEVELS, dml_values, run_dml

from matfuse.runtime import Observer
from matfuse.runtime.parfor import loop as parfor
from matfuse.runtime.threads import run_on_threads
from matfuse.support import settings
from matfuse.support.errors import Error
from matfuse.values import Sparse, as_dense

FIBONACCI = "fib = function(int n) return (int r) { if (n < 2) r = n else r = fib(n - 1) + fib(n - 2) }\n"
LOOPS = {
    "rows": "LOOP (i in 1:40) R[i, ] = X[i, ] * i",
    "some cells, NaN and zero among them": "R[3, 3] = NaN; LOOP (i in seq(40, 1, -3)) R[i, 2] = i - 1",
    "nested": "LOOP (i in 1:40) LOOP (j in 1:5) R[i, j] = R[i, j] + 10 * i + j",
    "sums": "LOOP (i in 1:40) R += X * i",
    "nested sums": "LOOP (i in 1:5) LOOP (j in 1:4) R += X * (i - j)",
    "recursion, inside and outside": FIBONACCI + "R[1, 1] = fib(9); LOOP (i in 1:40) R[i, 2] = fib(i %% 9)",
    "eval": "LOOP (i in 1:8) R[i, 1] = eval('mse', X[, 1] * i, X[, 2])",
    "a list": "L = list(1, 2, 3, 4); LOOP (i in 1:3) L[i] = i * 10; R = as.matrix(L)",
    "another name keeps the old cells": "Old = R; LOOP (i in 1:40) R[i, 1] = 0; R = R - 2 * Old",
    "no iteration": "LOOP (i in seq(1, 0, 1)) R[i, 1] = 0",
    "enough iterations to race": "R = matrix(1, 600, 1); LOOP (i in 1:600) R[i, 1] = i",
}


@pytest.fixture(autouse=True)
def threads_however_small_the_work(monkeypatch):
    monkeypatch.setattr(parfor, "SECONDS_WORTH_THREADS", 0)
    monkeypatch.setattr(parfor, "BYTES_THAT_MEAN_WORK", 0)


def result(script, R=None, **options):
    X = np.random.default_rng(0).random((40, 5))
    return dml_values(script, {"X": X, "R": X + 1 if R is None else R}, ["R"], **options)["R"]


class Budgets(Observer):
    """The threads on which a product runs, and their budgets. Those of `meeting` must all be in at once."""

    times_steps = True

    def __init__(self, meeting=1):
        self.seen, self.barrier = {}, threading.Barrier(meeting, timeout=30)

    def ran(self, step, span, seconds, results):
        if span and span.line == 2 and threading.get_ident() not in self.seen:
            self.seen[threading.get_ident()] = settings.current().threads, settings.current().memory
            self.barrier.wait()


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", LOOPS)
def test_same_as_for(name, level):
    expected = result(LOOPS[name].replace("LOOP", "for"), level=0)
    got = result(LOOPS[name].replace("LOOP", "parfor"), level=level, threads=3)
    np.testing.assert_allclose(as_dense(got), as_dense(expected), rtol=1e-12)


def test_sparse_results_merge_without_becoming_dense():
    R = Sparse.from_cells((8, 10**9), np.arange(8), np.full(8, 5), np.ones(8))
    got = result("parfor (i in 1:6) { R[i, 6] = 0; R[i, i + 10] = i }", R, threads=2, memory=1 << 34)
    assert (got.indices.tolist(), got.data.tolist()) == (
        [10, 11, 12, 13, 14, 15, 5, 5],
        [1, 2, 3, 4, 5, 6, 1, 1],
    )


def test_sums_do_not_depend_on_the_threads():
    sums = [result("parfor (i in 1:100) R += X / i", threads=threads) for threads in (1, 2, 5)]
    assert sums[0].tobytes() == sums[1].tobytes() == sums[2].tobytes()


def test_iterations_run_at_once_and_share_the_budgets():
    budgets = Budgets(meeting=2)
    result("parfor (i in 1:2)\n R[i, ] = X[i, ] * 2", observer=budgets, threads=4, memory=1 << 30)
    assert list(budgets.seen.values()) == [(2, 1 << 29)] * 2


@pytest.mark.parametrize(("option", "memory"), [(", par=1", 1 << 30), ("", 7000)], ids=["par", "memory"])
def test_iterations_that_may_not_overlap_leave_the_threads_to_kernels(option, memory):
    budgets = Budgets()
    script = f"parfor (i in 1:4{option})\n R[i, ] = colSums(X * i)"
    result(script, observer=budgets, threads=4, memory=memory, mode="singlenode")
    assert budgets.seen == {threading.get_ident(): (4, memory)}


def test_prints_keep_their_order():
    script = FIBONACCI + 'parfor (i in 1:6) parfor (j in 1:2) { x = fib(14 - 2 * i); print(i + " " + j) }'
    assert run_dml(script, threads=4).splitlines() == [f"{i} {j}" for i in range(1, 7) for j in (1, 2)]


def test_the_first_failing_iteration_is_reported(capsys):
    with pytest.raises(Error, match="row 41 is outside"):
        result("parfor (i in 38:50) { x = sum(X[i, ]); if (x > -1) print(i) }", threads=3)
    assert capsys.readouterr().out == "38\n39\n40\n"


def test_scalars_do_not_survive_an_unchecked_loop():
    assert (
        run_dml("s = 1; t = 2; parfor (i in 1:4, check=0) { s = i; t += i } print(s + t + i)", threads=2)
        == "7\n"
    )


def test_adding_to_a_scalar_from_a_call_is_refused():
    with pytest.raises(Error, match="cannot add to the outer scalar `s`"):
        run_dml(FIBONACCI + "s = fib(3); parfor (i in 1:4) s += i; print(s)")


def test_a_worker_that_misses_an_interrupt_gets_another():
    workers, over = [], threading.Event()

    def job():
        workers.append(threading.current_thread())
        over.wait(0.05)  # for the main thread to have started it
        with contextlib.suppress(SystemExit):  # as a finaliser would
            _thread.interrupt_main()
            while not over.is_set():
                time.sleep(0.001)
        with contextlib.suppress(SystemExit):
            while not over.is_set():
                time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        run_on_threads([job], lambda: None)
    workers[0].join(30)
    has_ended = not workers[0].is_alive()
    over.set()
    assert has_ended


def test_an_interrupt_ends_the_workers_too():
    watcher = Budgets()
    watcher.barrier = threading.Barrier(2, action=_thread.interrupt_main, timeout=30)
    with pytest.raises(KeyboardInterrupt):
        result(
            "parfor (i in 1:2) { Y = X; while (sum(Y) > 0)\n Y = exp(-Y) }",
            observer=watcher,
            threads=2,
            level=0,
        )
    workers = [thread for thread in threading.enumerate() if thread.ident in watcher.seen]
    for worker in workers:
        worker.join(30)
    assert len(watcher.seen) == 2
    assert not any(worker.is_alive() for worker in workers)
