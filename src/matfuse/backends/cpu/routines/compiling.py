"""Compiling a routine's kernels once each, and sharing out their work."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.jit import Compiled
from matfuse.backends.cpu.pool import run_tasks
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I32, I64, Target
from matfuse.support import settings

CELLS_IN_A_PIECE = 1 << 18  # enough to repay handing it to a thread

listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


def kernel(emit: Callable[..., None]) -> Callable[..., Compiled]:
    """Turns `emit(k, *options)` into a function from the options to machine code for the current target."""
    return lambda *options: _compile(emit, jit.target_named(settings.current().target), *options)


@cache
def _compile(emit: Callable[..., None], target: Target, *options: Hashable) -> Compiled:
    start = time.perf_counter()
    emit(k := Kernel(target), *options)
    compiled = jit.compile_kernel(k)
    if report := listener.get():
        report(time.perf_counter() - start)
    return compiled


def arguments(*values: Any) -> tuple[Any, ...]:
    """As kernels take them: arrays as they are, and every number as a float."""
    return tuple([value if hasattr(value, "__len__") else float(value) for value in values])


def piece_length(cells_each: float) -> int:
    """How many items of that size make a piece of work."""
    return max(int(CELLS_IN_A_PIECE / max(cells_each, 1)), 1)


def count_pieces(count: int, length: int) -> int:
    return -(-count // length)


def in_pieces(compiled: Compiled, given: tuple[Any, ...], count: int, length: int, call: int = 0) -> None:
    """Cover `range(count)` with pieces of that length, on all threads. A piece's number is its `slot`.

    A piece runs in order on one thread, at most `call` items at a time if that is given.
    """
    call = call or length

    def task(piece: int, worker: int) -> Iterator[int]:
        stop = min(piece * length + length, count)
        for start in range(piece * length, stop, call):
            yield compiled(given, start, min(start + call, stop), piece, worker)

    if 0 < count <= min(length, call):
        compiled(given, 0, count, 0, 0)
    else:
        run_tasks(task, count_pieces(count, length), settings.current().threads)


def over_rows(task: Callable[[slice], object], count: int, length: int) -> None:
    """Call `task` on all threads with slices of that length, which cover `range(count)`."""

    def run(piece: int, worker: int) -> None:
        task(slice(piece * length, min(piece * length + length, count)))

    run_tasks(run, count_pieces(count, length), settings.current().threads)


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """`a + b`, and what rounding took from it (Knuth). For generated values and arrays alike."""
    total = a + b
    added = total - a
    return total, (a - (total - added)) + (b - added)


def index_element(indices: Any) -> str:
    """The builder's name for the type of an array of indices."""
    return I32 if indices.itemsize == 4 else I64
