"""Sharing the thread budget with BLAS."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.core.contract import PRODUCTS, Contract
from matfuse.ops.library.linalg.lapack import scipy_address
from matfuse.plan import Operation
from matfuse.support import settings
from matfuse.values import Dense, Value, as_dense

LEAST_WORK_TO_SPLIT = 4e9  # operations
ROWS_PER_COLUMN = 8  # in each part, so that adding up the parts costs next to nothing
PARTS_PER_THREAD = 3
MOST_CALLERS = 64  # at once: the OpenBLAS in NumPy's wheels has buffers for that many threads
FEWEST_THREADED_CELLS, MOST_SHORT_CELLS = 48 * 48, 200 * 200  # of the largest operand
LEAST_THREADED_PRODUCT, LARGEST_SHORT_PRODUCT = 1e6, 8e6  # operations
RUNS_BEFORE_LIMITING = 8
SECONDS_OF_A_STALL = 0.01  # a short call that takes longer has waited for a core

_lock = threading.Lock()
_requests: list[int] = []
_own_limits: dict[Any, int] = {}  # the threads that each library had before ours were lowered


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Inside it, BLAS uses at most `count` threads.

    The limit is the whole process's, so the lowest holds, be it the caller's own or another thread's.
    """
    with _lock:
        _requests.append(count)
        _apply_lowest()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply_lowest()


def blas_budget(threads: int) -> AbstractContextManager[object]:
    """`blas_threads`, unless that many are all the cores: a limit takes far longer than a small run."""
    return nullcontext() if threads == settings.machine_cores() else blas_threads(threads)


def _apply_lowest() -> None:
    """It asks each library itself, since threadpoolctl's `limit` takes longer than a small solve."""
    while _own_limits:
        _set_threads(*_own_limits.popitem())
    if _requests:
        libraries = _controller("scipy.linalg" in sys.modules).lib_controllers
        _own_limits.update({library: library.get_num_threads() for library in libraries})
        for library in libraries:
            _set_threads(library, min([*_requests, *_own_limits.values()]))


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Since threadpoolctl 3.8, other threads cannot change the limit until this one lets go.
    if let_go := getattr(library, "clear_controlling_thread", None):
        let_go()


@cache
def _controller(has_scipy: bool) -> Any:
    """It knows the libraries that are loaded when it is made, and SciPy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def address_of(routine: str) -> int:
    """Of a routine of BLAS or LAPACK, as SciPy exports them to compiled code."""
    address = scipy_address(routine)
    with _lock:
        _apply_lowest()  # to SciPy's own BLAS, which may only just have been loaded
    return address


def is_short_call(step: Operation) -> bool:
    """Whether BLAS or LAPACK may wake its threads for it, though it is too short to gain from them."""
    result, inputs = step.outputs[0].facts, [node.facts for node in step.inputs]
    sized = [facts for facts in inputs if facts.sizes]
    if not sized or result.is_opaque or any(facts.is_opaque or facts.sparse for facts in inputs):
        return False
    cells = max(facts.cells for facts in sized)
    if not FEWEST_THREADED_CELLS <= cells <= MOST_SHORT_CELLS:
        return False
    work = step.op.work(result, *inputs)
    if isinstance(step.op, Contract):
        return LEAST_THREADED_PRODUCT <= work <= LARGEST_SHORT_PRODUCT
    return step.op.is_dense_algebra or work > 16 * cells


class ShortCall:
    """Keeps such a step on one thread, once it has run often enough to repay finding the BLAS libraries.

    Threads that BLAS has woken spin for many milliseconds, on the cores that the next kernel needs. On a busy
    machine, each of the many barriers in a factorisation also waits for a thread that has no core.
    """

    def __init__(self, function: Callable[..., Value]) -> None:
        self.function, self.runs = function, 0

    def __call__(self, *values: Value) -> Value:
        self.runs += 1
        # The limit is the whole process's, so the workers of a `parfor` would hold one another back.
        if self.runs <= RUNS_BEFORE_LIMITING or threading.current_thread() is not threading.main_thread():
            start, result = time.perf_counter(), self.function(*values)
            if time.perf_counter() - start > SECONDS_OF_A_STALL:
                self.runs += RUNS_BEFORE_LIMITING
            return result
        with blas_threads(1):
            return self.function(*values)


def is_tall_product(step: Operation) -> bool:
    """Whether it is a large, dense `t(A) %*% B` with far more rows than columns."""
    if step.op is not PRODUCTS[True, False] or any(node.facts.sparse is not False for node in step.inputs):
        return False
    A, B = (node.facts for node in step.inputs)
    return 2 * A.cells * B.shape[1] >= LEAST_WORK_TO_SPLIT and _most_parts(A, B) >= 2


def tall_product(A: Value, B: Value) -> Value:
    """Each of our threads gives BLAS its own rows, since BLAS's own threads keep waiting for one another."""
    from matfuse.backends.cpu import pool

    threads = settings.current().threads
    if not (type(A) is type(B) is np.ndarray and 1 < threads <= min(_most_parts(A, B), MOST_CALLERS)):
        return PRODUCTS[True, False].reference(A, B)
    count = threads * min(PARTS_PER_THREAD, _most_parts(A, B) // threads)
    parts: dict[int, Dense] = {}

    def multiply(index: int, worker: int) -> None:
        rows = slice(len(A) * index // count, len(A) * (index + 1) // count)
        parts[index] = as_dense(PRODUCTS[True, False].reference(A[rows], B[rows]))

    with blas_threads(1), np.errstate(all="ignore"):
        pool.run_tasks(multiply, count, threads)
        for index in range(1, count):
            parts[0] += parts.pop(index)
    return parts[0]


def _most_parts(A: Facts | Dense, B: Facts | Dense) -> int:
    return int(A.shape[0] // (ROWS_PER_COLUMN * max(A.shape[1], B.shape[1], 1)))
