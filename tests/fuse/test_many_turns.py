"""Loops of which the code takes many turns at once, and loops that only look as if it could."""

import os
import signal
import textwrap
import threading
import tracemalloc

import numpy as np
import pytest
from fuse.agreement import difference, magnified, module_of

import matfuse as mf

ARGUMENTS = "n, x, y, A, B, C, picks, starts, small"
MODULE = f"""\
import math
import numpy as np
def halvings(value):
    count = 0
    while value > 0.01:
        value, count = value / 2, count + 1
    return count
def make():
    rng, n = np.random.default_rng(0), 90
    (x, y), (A, B, C) = rng.random((2, n)), rng.random((3, n, n))
    picks, starts, small = rng.integers(0, n, n), np.sort(rng.integers(0, n, n + 1)), np.zeros(n, np.int8)
    return {ARGUMENTS}
def run({ARGUMENTS}):
"""
FORMULA, THREADS, TILES = "as one formula", "with its turns on threads", "in cache tiles"


def remarks_after(body, compiled):
    """What became of each loop, from the outside in, in the code that ran last."""
    assert difference(MODULE + textwrap.indent(textwrap.dedent(body), "    ")) is None
    return [*compiled[-1].unit.remarks.values()]


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(1, n - 1):\n    y[i] = math.sin(x[i - 1]) + x[i + 1] / i",
        "for i in reversed(range(n)):\n    x[i], y[i] = y[i], x[i] + A[i, picks[i]]",
        "s = 0\nfor a, b in zip(x, y):\n    s += a * b\nreturn s",
        "s, c = 0, 0\nfor a in x:\n    if a > 0.5:\n        s += a\n        c += 1\nreturn s, c",
        "s = 0\nfor a in x:\n    if a > 2:\n        s += a\nreturn s",
        "x[7] = np.nan\nbest = -math.inf\nfor a in x:\n    best = max(best, a)\nreturn best",
        "for i in range(n):\n    y[i] = x[i] if x[i] > 0.5 else 0.0\n    small[i] = i",
        "for i, row in enumerate(A):\n    B[i] -= row * (row @ x)\n    y[i] = row.max()",
        "for i in range(n):\n    x += A[i] * y[i]",
        "for j in range(1, n):\n    A[0, j] -= A[1:, 0] @ A[1:, j]",
        "for i in range(9):\n    for j in range(10):\n        y[10 * i + j] = A[i : i + 3, j : j + 3].sum()",
        """
        for i in range(n):
            for j in range(n):
                total = 0.0
                for k in range(n):
                    total += A[i, k] * B[k, j]
                C[i, j] = total / n
        """,
    ],
)
def test_independent_turns_are_one_formula(body, compiled):
    assert remarks_after(body, compiled) == [FORMULA]


def test_a_product_in_three_loops_is_a_call_of_blas(compiled):
    @mf.fuse(strict=True)
    def multiply(A, B, C):
        for i in range(len(A)):
            for k in range(len(B)):
                for j in range(B.shape[1]):
                    C[i, j] += A[i, k] * B[k, j]

    A, B, C = np.random.default_rng(0).random((3, 700, 700))
    wanted = C + A @ B
    multiply(A, B, C)
    np.testing.assert_allclose(C, wanted, rtol=1e-12)
    assert [*compiled[-1].unit.called.values()] == [{"blas"}]


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(n):\n    a, b = starts[i], starts[i + 1]\n    y[i] = x[a:b] @ A[0, picks[a:b]]",
        "for i in range(n):\n    for j in range(n):\n        C[i, j] = halvings(A[i, j])",
        "s, c = 0, 0\nfor i in range(n):\n    s += A[i, :i].sum()\n    c -= halvings(x[i])\nreturn s, c",
        "for i in range(n):\n    for j in range(1, i):\n        A[i, j] += A[i, j - 1] / 2",
    ],
)
def test_ragged_turns_run_on_threads(body, compiled):
    with magnified():
        assert THREADS in remarks_after(body, compiled)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(1, n):\n    x[i] += x[i - 1]",
        "v = x[::-1]\nfor i in range(n):\n    x[i] = v[i] + 1",
        "for i in range(n):\n    x[i] = x[picks[i]] + 1",
        "s = 0.0\nfor i in range(n):\n    s += x[i]\n    y[i] = s",
        "for i in range(n):\n    x[0] += y[i]\n    A[0, i] = x[0]",
        "first = x[0]\nfor i in range(n):\n    x[0] = first + y[i]",
        "for i in range(n):\n    last = x[i]\nreturn last",
        "for i in range(n):\n    y[i] = halvings(x[i] + y[i - 1])",
        "T = A.T\nfor i in range(n):\n    A[i, 0] = halvings(T[i, 3] + T[0, 3])",
        "s = 1\nfor i in range(n):\n    s += i**12\nreturn s",
        "for i in range(n):\n    y[i] = 1 / (i - 50)",
        "x[60] = -1\nfor i in range(n):\n    y[i] = math.sqrt(x[i])",
        "for i in range(n):\n    small[i] = 2 * i",
        "picks[70] = n\nfor i in range(n):\n    y[i] = x[picks[i]]",
        "picks[70] = n\nfor i in range(n):\n    y[i] += halvings(x[picks[i]])",
    ],
)
def test_turns_that_meet_or_fail_are_taken_one_by_one(body, compiled):
    with magnified():
        assert not remarks_after(body, compiled)


@pytest.mark.parametrize(
    "body",
    [
        """
        small[:] = 100
        s = 0.0
        for i in range(n):
            for j in range(i):
                s += small[j]
            s += 0.5
        return s
        """,
        """
        small[:] = 100
        for i in range(n):
            t = 0
            for j in range(n):
                t += small[j]
                t += x[j]
            y[i] = t
        """,
        "for i in range(n):\n    t = max(0.0, x[i])\n    y[i] = (t > 0.2) + (t > 0.5)",
        "c = 0\nfor i in range(n):\n    c += max(0.0, x[i]) > 0.5\nreturn c",
        """
        x[:2], half = (-np.inf, -0.0), x[9] * 0 + 0.5
        for i in range(n):
            y[i], A[0, i] = 1 / x[i] ** 0.5, x[i] ** half
        """,
        "x[5], z = 0, x + 0j\nfor i in range(n):\n    z[i] = 1j / x[i]",
        "for i in range(n):\n    B[i] = (A[i] > 0.5) ** 2 * 100 * 2",
        "for i in range(n):\n    A[i] @= x",
        "for i in range(n):\n    y[i] = x[1 if n > 3 else 2]",
        "R = np.broadcast_to(x, A.shape)\nfor i in range(n):\n    R[i] = R[i]",
    ],
)
def test_many_turns_keep_the_types_and_the_rules_of_single_numbers(body, compiled):
    with magnified():
        assert difference(MODULE + textwrap.indent(textwrap.dedent(body), "    ")) is None


@pytest.mark.parametrize(
    ("body", "unwanted"),
    [
        ("for i in range(n):\n    if x[i] > 0.99:\n        y[i] = np.exp(A * x[i]).sum()", FORMULA),
        ("H = np.ones((9000, n))\nfor i in range(n):\n    H[5, i] = halvings(x[i])\nreturn H[5]", THREADS),
    ],
)
def test_turns_are_not_taken_together_if_that_is_far_more_work(body, unwanted, compiled):
    assert unwanted not in remarks_after(body, compiled)


def test_a_chunk_that_was_cut_for_a_small_call_does_not_take_a_large_one_whole(compiled):
    @mf.fuse(strict=True)
    def pairs(x, y):
        for i in range(len(x)):
            for j in range(len(x)):
                y[i] += abs(x[i] - x[j])

    for size in (100, 70_000):
        pairs(np.arange(size) % 2.0, y := np.zeros(size))
        assert (y == size / 2).all()
    outer, inner = [[loop.line for loop in run.unit.remarks] for run in (compiled[0], compiled[-1])]
    assert outer[0] + 1 in inner


@pytest.mark.parametrize(
    ("sweeps", "is_tiled"),
    [
        ("B[1:-1] = (A[2:] + A[:-2]) / 2; A[1:-1, 1:] = B[1:-1, :-1] - C[1:-1, 1:] * B[2:, 1:]", True),
        ("B[2:-2] = (A[4:] + A[:-4] - B[2:-2]) / 2; B[0] = B[1]; B[-1] = 0; A, B, C = B, C, A", True),
        ("y[1:] = x[:-1] / 2; x[:-1] = y[1:] + y[:-1]", True),
        ("B[1:-1] = A[2:] / 2; B[0] = B[-2]; A, B = B, A", False),
        ("B[1:-1] = A[2:] / A.max(); A, B = B, A", False),
        ("A[1:-1] = (A[2:] + A[:-2]) / 2", False),
    ],
)
def test_sweeps_go_together_if_they_read_only_near_rows(sweeps, is_tiled, compiled):
    with magnified():
        remarks = remarks_after(f"for _ in range(7):\n    {sweeps}\nreturn A, B", compiled)
    assert remarks == [TILES] * is_tiled


def test_explain_says_how_a_loop_is_taken():
    module = module_of(MODULE + "    for i in range(n):\n        y[i] = 2 * x[i]")
    assert f"compiled {FORMULA}" in mf.fuse(module.run).explain(*module.make())


def test_a_lifted_loop_stores_no_more_than_a_chunk(compiled):
    @mf.fuse(strict=True)
    def squares_of_sums(n, x):
        total = 0.0
        for i in range(n):
            inner = 0.0
            for a in x:
                inner += a * i
            total += inner * inner
        return total

    squares_of_sums(20_000_000, np.zeros(10))
    tracemalloc.start()
    total = squares_of_sums(20_000_000, np.ones(10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == pytest.approx(100 * 2e7**3 / 3) and peak < 20e6
    assert [*compiled[-1].unit.remarks.values()] == [FORMULA]


def test_ctrl_c_ends_a_turn_that_never_does(compiled):
    @mf.fuse
    def settle(x, y):
        for i in range(len(x)):
            value = x[i]
            while value != 0:
                value *= 0.5
            y[i] = 1

    x, y = np.ones(5000), np.zeros(5000)
    settle(x, y)
    assert [*compiled[-1].unit.remarks.values()] == [THREADS]
    x[3000], y[:] = np.nan, 0
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        settle(x, y)
    assert (np.diff(y) <= 0).all() and not y[3000]
