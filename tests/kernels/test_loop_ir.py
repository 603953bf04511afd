"""The loop IR: its text, its verifier, and the meaning of its control flow in machine code."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.team import Team
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F32, I64, POINTER, Target
from matfuse.loops.text import function_text
from matfuse.loops.values import Pointer
from matfuse.loops.verify import MalformedKernel, verify

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text()


def host_kernel():
    return Kernel(jit.target_named("host"))


def test_the_page_shows_what_the_builder_writes():
    code, shown = re.search(
        r"## The loop IR\n.*?```python\n(.*?)```\n```text\n(.*?)\n```", PAGE, re.S
    ).groups()
    exec(code, names := {"k": Kernel(Target("", "", 4, 16))})
    verify(names["k"].function)
    assert function_text(names["k"].function) == shown


def test_a_kernel_takes_plain_arguments():
    k = host_kernel()
    X, scale, count = k.array(), k.number(), k.size()
    with k.range(0, count) as i:
        X[i] = X[i] * scale + k.worker.to("double")
    k.finish(count + 1)
    compiled, cells = jit.compile_kernel(k), np.ones(3)
    types = [ctypes.c_int64] * 5 + [ctypes.c_void_p, ctypes.c_double, ctypes.c_int64]
    assert ctypes.CFUNCTYPE(*types)(compiled.address)(0, 0, 0, 7, cells.ctypes.data, 2.0, 2) == 3
    assert compiled((cells, 0.5, 3.0), 0, 0, 0, 0) == 4
    assert cells.tolist() == [4.5, 4.5, 0.5]


def test_a_function_goes_on_from_where_it_suspended():
    k = host_kernel()
    words = k.array(I64)
    with k.loop() as go_on_while:
        go_on_while(words[0] < 3)
        with k.when(words[0] == 1):
            k.suspend(7)
        words[0] += 1
    k.finish(-1)
    compiled, state = jit.compile_kernel(k), np.zeros(1, np.int64)
    assert (compiled((state,), 0, 0, 0, 0), state[0]) == (7, 1)
    assert (compiled((state,), 7, 0, 0, 0), state[0]) == (-1, 3)


@pytest.mark.parametrize("helpers", [0, 3])
def test_a_parallel_loop_covers_its_range_once_however_many_threads_come(helpers):
    k = host_kernel()
    counts, team = k.array(I64), k.array(I64)
    with k.range(0, 2000), k.parallel(k.stop, 4, team) as (first, stop), k.range(first, stop) as i:
        counts[i] += i
    team, cells = Team(1 + helpers), np.zeros(11, np.int64)
    team.muster()
    jit.compile_kernel(k)((cells, team.words), 0, 11, 0, 0)
    team.dismiss()
    assert cells.tolist() == [2000 * i for i in range(11)]


def out_of_its_loop(k):
    with k.range(0, k.stop) as i:
        pass
    k.finish(i)


def across_a_suspension(k):
    before = k.stop + 1
    with k.when(before > 2):
        k.suspend(1)
    k.finish(before)


def around_a_suspension(k):
    before = k.stop + 1
    with k.loop() as go_on_while:
        go_on_while(before > 0)
        k.suspend(1)


def suspending_a_counted_loop(k):
    with k.range(0, k.stop):
        k.suspend(1)


def sharing_a_variable(k):
    total = k.variable(0)
    with k.parallel(k.stop, 2, Pointer(k.constant(0, POINTER), I64)) as (first, _):
        total.value = first


def leaving_a_parallel_loop(k):
    with k.section() as label, k.parallel(k.stop, 2, k.array(I64)):
        k.leave(label)


def mixing_types(k):
    k.array()[0] = k.number() + k.array(F32)[0]


def branching_on_a_number(k):
    with k.when(k.stop):
        pass


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (out_of_its_loop, "out of scope"),
        (across_a_suspension, "out of scope"),
        (around_a_suspension, "out of scope"),
        (suspending_a_counted_loop, "cannot suspend"),
        (sharing_a_variable, "variable of type i64 is out of scope"),
        (leaving_a_parallel_loop, "can be left"),
        (mixing_types, "`add` cannot take double, float"),
        (branching_on_a_number, "must be a mask"),
    ],
)
def test_the_verifier_refuses(write, message):
    write(k := host_kernel())
    with pytest.raises(MalformedKernel, match=message):
        verify(k.function)
