import re
import threading

import numpy as np
import pytest

import matfuse as mf


def smoothed(x):
    return np.sort(x) / 2


@mf.fuse
def relax(x, log):
    for _ in range(3):
        x[:] = smoothed(x)
    log.write(str(x.sum()))
    return x * 2


class Log:
    text = ""

    def write(self, text):
        self.text = self.text.join(["", text])

    @mf.fuse
    def scale(self, x):
        self.text = x
        x *= 2


def row(report, text):
    (line,) = [line for line in str(report).splitlines() if text in line]
    return line


def test_each_line_is_compiled_or_has_a_reason():
    report = relax.explain(np.arange(4.0), Log())
    assert row(report, "x[:] = smoothed(x)").endswith("compiled")
    assert row(report, "np.sort(x)").endswith("compiled, and calls `sort`")
    assert row(report, "log.write").endswith("Python: it calls `str`")
    assert row(report, "return x * 2").endswith("compiled")
    assert 95 <= sum(map(int, re.findall(r"(\d+)% \|", str(report)))) <= 105


def test_the_arguments_and_self_are_left_as_they_were():
    x, log = np.arange(4.0), Log()
    relax.explain(x, log=log)
    assert row(log.scale.explain(x), "x *= 2").endswith("compiled")
    assert x.tolist() == [0, 1, 2, 3] and log.text == ""


def test_arguments_that_overlap_are_explained_as_overlapping():
    @mf.fuse
    def first(a, b):
        a[1] = 7
        if b[0] != 7:
            raise ValueError("they no longer overlap")

    x = np.zeros(3)
    assert "compiled" in first.explain(x, x[1:])
    assert not x.any()


def test_a_lock_is_shared_and_a_generator_cannot_be_copied():
    @mf.fuse
    def locked(x, lock):
        with lock:
            x += 1

    x = np.zeros(3)
    assert row(locked.explain(x, threading.Lock()), "x += 1").endswith("compiled")
    with pytest.raises(mf.ArgumentError, match=r"works on copies.*generator"):
        locked.explain(x, (value for value in x))
    assert not x.any()


def test_a_recursive_function_is_explained():
    @mf.fuse
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert "recursive" in power.explain(np.ones(3), 3)


def test_strict_names_the_line_and_the_reason():
    with pytest.raises(mf.UnsupportedError, match=r"left to Python, since it calls `str`\n.*log\.write"):
        mf.fuse(relax, strict=True)(np.ones(3), Log())


def test_strict_looks_into_helpers():
    def noisy(x):
        print(x)

    with pytest.raises(mf.UnsupportedError, match=r"calls `print`\n.*print\(x\)"):
        mf.fuse(strict=True)(lambda x: noisy(x + 1))(np.ones(3))


def test_strict_lets_the_functions_own_errors_through(native_runs):
    with pytest.raises(IndexError, match="index 5 is out of bounds for axis 0 with size 3"):
        mf.fuse(lambda x, i: x[i] + 1, strict=True)(np.ones(3), 5)
    assert native_runs


@pytest.mark.filterwarnings("error")
def test_strict_compiles_under_a_warnings_filter_and_explain_mentions_it(native_runs):
    fused = mf.fuse(smoothed, strict=True)
    assert fused(np.ones(2)).tolist() == [0.5, 0.5] and native_runs
    assert 'a warnings filter says "error"' in fused.explain(np.ones(2))


def test_few_steps_that_make_very_much_code_are_compiled_in_pieces(compiled, monkeypatch):
    def turn_about(x):
        x[:] = x.T + 1
        x[:] = x.T * 2
        x[:] = x.T - 3
        x[:] = x.T * x
        return x

    monkeypatch.setattr("matfuse.compiler.python.walking.MOST_WRITTEN", 100)
    x = np.arange(2.0**6).reshape((2,) * 6)
    assert np.array_equal(mf.fuse(turn_about)(x.copy()), turn_about(x.copy()))
    assert len(compiled) > 1
    assert "already very long" in str(mf.fuse(turn_about).explain(x))
