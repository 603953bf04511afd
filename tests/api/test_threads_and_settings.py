"""matfuse beside the caller's own threads, and the caller's own limits."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import matfuse as mf
from matfuse.api import options
from matfuse.backends.cpu.blas import SECONDS_OF_A_STALL, ShortCall, blas_threads


@pytest.fixture
def on_another_thread():
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def entered(**settings):
    block = mf.configure(**settings)
    block.__enter__()
    return block


def test_blocks_that_overlap_in_two_threads(on_another_thread):
    before = options.chosen()
    first = entered(level=0, threads=5)
    second = on_another_thread(lambda: entered(level=3, memory=1000))
    assert (options.chosen().level, on_another_thread(options.chosen).level) == (0, 3)
    first.__exit__()
    assert (options.chosen().threads, options.chosen().memory) == (before.threads, 1000)
    on_another_thread(second.__exit__)
    assert options.chosen() == on_another_thread(options.chosen) == before


def test_a_block_holds_for_the_threads_inside_it_and_takes_back_its_own_calls(on_another_thread):
    before = options.chosen()
    with mf.configure(level=0):
        mf.configure(threads=7)
        with mf.configure(level=3):
            assert on_another_thread(options.chosen).level == 3
        assert (options.chosen().level, options.chosen().threads) == (0, 7)
    assert options.chosen() == before


def test_another_threads_plain_call_outlasts_a_block(on_another_thread, monkeypatch):
    monkeypatch.setattr(options, "_layers", options.Layers())
    with mf.configure(level=0):
        on_another_thread(lambda: mf.configure(threads=7) and None)
    assert (options.chosen().level, options.chosen().threads) == (2, 7)


def test_our_blas_limit_only_ever_lowers_the_callers():
    def limits():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(1):
        with blas_threads(3):
            assert limits() == {1}
        assert limits() == {1}
    with threadpool_limits(4):
        with blas_threads(2):
            assert limits() == {2}
        assert limits() == {4}


@pytest.mark.parametrize(("side", "threads"), [(60, 1), (210, 2)])
def test_a_short_factorisation_that_recurs_leaves_the_threads_of_blas_asleep(monkeypatch, side, threads):
    def limit():
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    seen = []
    monkeypatch.setattr(np.linalg, "eigh", lambda A, *_, **__: seen.append(limit()) or (np.diag(A), A))
    spectrum = mf.load("f = function(matrix[double] A) return (matrix[double] w) { [w, V] = eigen(A) }").f
    with mf.configure(threads=2), threadpool_limits(2):
        for _ in range(20):
            spectrum(np.eye(side))
        assert (seen[-1], limit()) == (threads, 2)


def test_a_short_factorisation_that_has_stalled_gets_one_thread_at_once():
    seen = []

    def stalling():
        time.sleep(2 * SECONDS_OF_A_STALL)
        seen.append(max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"))

    call = ShortCall(stalling)
    with threadpool_limits(2):
        call(), call()
    assert seen == [2, 1]


LATE = """
import threading
import numpy as np

def work():
    import matfuse as mf
    mf.configure(level=3, threads=2)
    X = np.ones((300_000, 4))
    print(mf.jit(lambda X: np.exp(X - 1).sum())(X), end=" ")
    mf.run("print(sum(read('x.csv')))")

def late():
    threading.main_thread().join()
    work()

if WARM:
    work()
threading.Thread(target=late).start()
"""


@pytest.mark.parametrize("warm", [False, True])
def test_a_thread_that_outlives_the_main_one(warm, tmp_path):
    (tmp_path / "x.csv").write_text("1.0,1.0\n" * 600_000)
    program = LATE.replace("WARM", str(warm))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "1200000.0 1200000.0\n" * (1 + warm))


def test_plain_calls_inside_a_block_do_not_pile_up():
    with mf.configure(level=0):
        for threads in range(1, 50):
            mf.configure(threads=threads)
        assert options.chosen().threads == 49 and len(options._layers._layers) < 6
