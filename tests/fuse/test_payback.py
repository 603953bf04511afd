"""When a function moves to machine code, and back. The clock is made up, so nothing here is timed."""

import gc
import inspect
import itertools
import os
import subprocess
import sys
import textwrap
import time
from functools import partial

import numpy as np
import pytest
from fuse.agreement import module_of

import matfuse as mf
from matfuse.backends.cpu.llvm_text import module_text
from matfuse.fusing import activation, payback, variants


@pytest.fixture
def clock(monkeypatch):
    """Time passes only as the function says: `clock[0] += seconds`. Machine code can do that too."""
    seconds = np.zeros(1)
    monkeypatch.setattr(payback.CLOCK, "now", lambda: float(seconds[0]))
    monkeypatch.setattr(payback.Account, "time_to_look", lambda *_: np.inf)
    return seconds


def test_a_short_loop_stays_plain(clock, native_runs):
    @mf.fuse
    def count(clock, n):
        for _ in range(n):
            clock[0] += 1e-6

    count(clock, 20_000)
    assert not native_runs


def test_a_long_loop_moves_over_early_in_its_first_call(clock, native_runs):
    @mf.fuse
    def count(clock, n):
        total = 0
        for i in range(n):
            clock[0] += 1e-6 * (i < 10_000)
            total += i
        else:
            total = -total
        return total

    assert count(clock, 3_000_000) == -sum(range(3_000_000))
    assert native_runs


def test_a_loop_that_may_end_promises_nothing_until_calls_have_shown_its_length(clock, native_runs):
    @mf.fuse
    def search(clock, n):
        for i in range(10**9):
            clock[0] += 1e-6
            if i == n:
                return i

    assert search(clock, 200_000) == 200_000 and not native_runs
    assert search(clock, 200_000) == 200_000 and native_runs


def test_a_loop_that_is_slower_as_machine_code_goes_back(clock, native_runs):
    @mf.fuse
    def count(clock, n):
        for i in range(n):
            clock[0] += 1e-6 if i < 2000 else 5e-6
        return i

    assert count(clock, 500_000) == 499_999
    assert 0 < len(native_runs) <= 6


def test_a_loop_that_keeps_leaving_machine_code_is_not_stepped_through(clock, native_runs, monkeypatch):
    @mf.fuse
    def log(clock, x, lines):
        y = np.sqrt(x) + 1
        for i in range(1000):
            clock[0] += 1e-4
            lines.append(f"{i} {y[0]}")

    steps, take = [], activation.Activation._take
    monkeypatch.setattr(activation.Activation, "_take", lambda *given: steps.append(0) or take(*given))
    monkeypatch.setattr(payback.Account, "affords", lambda *_: True)
    for _ in range(4):
        log(clock, np.ones(3), lines := [])
        assert lines[-1] == "999 2.0"
    assert native_runs and len(steps) < 1000


@pytest.mark.parametrize(("is_collecting", "dtype"), [(True, float), (False, int)])
def test_the_garbage_collector_waits_for_the_compiler_and_is_then_as_it_was(
    is_collecting, dtype, compiled, monkeypatch
):
    seen, specialise = [], variants.specialise
    monkeypatch.setattr(variants, "specialise", lambda *all: seen.append(gc.isenabled()) or specialise(*all))

    def double(x):
        return x * 2

    (gc.enable if is_collecting else gc.disable)()
    try:
        assert mf.fuse(double)(np.ones(3, dtype)).sum() == 6
        assert gc.isenabled() is is_collecting
    finally:
        gc.enable()
    assert seen and not any(seen)


def smoothed(grid, steps):
    for _ in range(steps):
        grid = (np.roll(grid, 1, 0) + np.roll(grid, 1, 1) + 2 * grid) / 4
    return grid


@pytest.mark.parametrize(
    ("side", "steps", "is_compiled"), [(1000, 200, True), (1000, 1, False), (20, 200, False)]
)
def test_a_first_call_is_compiled_if_it_is_sure_to_work_long_on_large_arrays(
    side, steps, is_compiled, clock, native_runs
):
    assert (
        mf.fuse(module_of(f"import numpy as np\n{inspect.getsource(smoothed)}").smoothed)(
            np.ones((side, side)), steps
        ).sum()
        == side**2
    )
    assert bool(native_runs) == is_compiled


@pytest.mark.parametrize(
    "before", ["if grid[0, 0] > 0: return grid", "while grid[0, 0] < 0:", "if grid[0, 0] < 0:"]
)
def test_work_that_a_first_call_may_skip_promises_nothing(before, clock, native_runs):
    loop = "for _ in range(900): grid = np.sin(grid) * 2"
    loop = "    " * before.endswith(":") + loop
    text = f"import numpy as np\ndef run(grid):\n    {before}\n    {loop}\n    return grid"
    assert mf.fuse(module_of(text).run)(np.ones((1000, 1000))).sum() == 1e6
    assert not native_runs


@pytest.mark.parametrize("cache", ["kept", "off"])
def test_a_later_process_knows_that_the_first_call_will_be_long(cache, tmp_path):
    (script := tmp_path / "script.py").write_text(
        textwrap.dedent("""
            import numpy as np, matfuse as mf
            from matfuse.backends.cpu import jit
            from matfuse.fusing import payback, variants

            clock, events, run, generate = np.zeros(1), [], variants.Variant.run, jit._machine_code
            payback.CLOCK.now, payback.Account.time_to_look = lambda: float(clock[0]), lambda *_: np.inf
            variants.Variant.run = lambda *given: events.append("run") or run(*given)
            jit._machine_code = lambda *given: events.append("compile") or generate(*given)

            @mf.fuse
            def work(clock, x):
                clock[0] += x[0]
                return (x * 2).sum()

            for _ in range(2):
                assert work(clock, np.full(9, 0.01 if events else 2.0)) > 0
                events.append("end")
            print(*events)
        """)
    )
    environment = os.environ | {"MATFUSE_CACHE": "off" if cache == "off" else str(tmp_path)}
    first, second = [
        subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, check=True
        ).stdout.split()
        for _ in range(2)
    ]
    assert first == ["end", "compile", "run", "end"]
    assert second == (first if cache == "off" else ["run", "end", "run", "end"])


def test_a_first_call_that_has_been_slow_is_looked_at_again_between_two_statements(
    clock, native_runs, tmp_path
):
    @mf.fuse
    def field(clock, lines, path):
        lines.append(f"{clock[0]}")
        clock += 1
        x, scale, log = np.ones(10_000_000), 3, open(path, "w")  # noqa: SIM115
        log.write("closed")
        clock += 1
        y = np.sin(x) * np.cos(x) + np.sin(2 * x) * np.cos(2 * x) + np.tan(x) ** x + np.arctan(x) * scale
        first, shape, log = y[0], (np.sin(y) ** y).shape, None
        return first, shape, path.read_text()

    value, shape, written = field(clock, lines := [], tmp_path / "log")
    assert value == pytest.approx(np.sin(2) / 2 + np.sin(4) / 2 + np.tan(1) + 0.75 * np.pi)
    assert (shape, lines, clock[0], written) == ((10_000_000,), ["0.0"], 2, "closed") and native_runs


def test_the_code_does_not_depend_on_when_the_clock_was_read(compiled, monkeypatch):
    texts, specialise = [], variants.specialise

    def looking(ahead, *given):
        start = time.perf_counter()
        return specialise(*given[:-1], lambda _: time.perf_counter() - start + ahead)

    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    for ahead in (np.inf, 3):
        monkeypatch.setattr(variants, "specialise", partial(looking, ahead))
        mf.fuse(module_of(f"import numpy as np\n{inspect.getsource(smoothed)}").smoothed)(np.ones((9, 9)), 3)
        texts.append(module_text({"kernel": compiled[-1].unit.k.function}))
    assert texts[0] == texts[1]
