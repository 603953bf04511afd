"""Long scripts run, and those past a limit are refused by its name: each in a process with caps."""

import subprocess
import sys

import pytest
from support import run_dml

from matfuse.ir.liveness import _Liveness
from matfuse.transforms.passes.block_merging import _Merger

CPU_SECONDS, BYTES = 60, 3 << 30
CAPPED = (
    "import resource, sys; from matfuse.cli import main\n"
    f"resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS},) * 2)\n"
    f"resource.setrlimit(resource.RLIMIT_DATA, ({BYTES},) * 2)\n"
    "sys.exit(main())"
)
X = "X = matrix(1, 40, 30)\n"


def else_ifs(count):
    return " else ".join(f"if (i == {k}) s = s + {k}" for k in range(count)) + " else s = s + 1000000"


def live_across_ifs(count):
    values = "".join(f"x{k} = 1\n" for k in range(count))
    branches = "".join(f"if (c) x{k} = 2\n" for k in range(count))
    return f"c = sum(seq(1, 1)) > 1\n{values}{branches}print({' + '.join(f'x{k}' for k in range(count))})"


LARGE = {
    "a sum of 5,000 scalars": ("x = sum(seq(1, 1)); print(" + " + ".join(["x"] * 5000) + ")", "5000.0"),
    "a sum of 5,000 matrices": (
        X + "print(sum(" + " + ".join(f"X * {k}" for k in range(5000)) + "))",
        "1.4997E10",
    ),
    "20,000 statements": ("x = 0\n" + "x = x + 1\n" * 20_000 + "print(x)", "20000"),
    "20,000 variables": (
        "x0 = 0\n" + "".join(f"x{k + 1} = x{k} + 1\n" for k in range(20_000)) + "print(x20000)",
        "20000",
    ),
    "2,000 variables that live across as many ifs": (live_across_ifs(2000), "2000"),
    "5,000 matrix statements": (X + "X = abs(X) + 1\n" * 5000 + "print(sum(X))", "6001200.0"),
    "2,000 calls": (
        "f = function(int x) return (int y) { y = x + 1 } x = 0\n" + "x = f(x)\n" * 2000 + "print(x)",
        "2000",
    ),
    "300 else ifs": (f"s = 0; for (i in 0:300) {{ {else_ifs(300)} }} print(s)", "1044850"),
    "30 nested loops": (
        "s = 0\n" + "".join(f"for (i{k} in 1:{1 + k % 3 // 2})\n" for k in range(30)) + "s += 1; print(s)",
        "1024",
    ),
    "100 nested ifs": ("x = sum(seq(1, 1))\n" + "if (x > 0) " * 100 + "print(x)", "1.0"),
    "900 nested calls": ("print(" + "abs(" * 900 + "-1.5" + ")" * 901, "1.5"),
    "a value reused 200 levels deep": (X + "X = (X + X) / 2 * X\n" * 200 + "print(sum(X))", "1200.0"),
    "a matrix grown 2,000 times": (
        "R = matrix(0, 0, 4); for (i in 1:2000) R = rbind(R, matrix(i, 1, 4) * 2); print(sum(R))",
        "1.6008E7",
    ),
    "a parfor of 2,000 statements": (
        "R = matrix(0, 2, 2000); parfor (i in 1:2) {"
        + "".join(f"R[i, {k + 1}] = i\n" for k in range(2000))
        + "} print(sum(R))",
        "6000.0",
    ),
    "a list nested 20,000 deep": (
        "L = list(); for (i in 1:20000) L = list(L); print(toString(L) > 'List')",
        "TRUE",
    ),
    "2^50 rows of no cells": ("print(ncol(t(lower.tri(target=matrix(1, 2^50, 0)))))", str(2**50)),
    "more than 2^31 cells": (
        "S = table(seq(1, 100000), seq(100000, 1)); print(length(S) + ' ' + sum((S * 3 + t(S)) %*% S))",
        "10000000000 400000.0",
    ),
}

TOO_LARGE = {
    "parentheses": ("x = " + "(" * 20_000 + "1" + ")" * 20_000, "limit of 1000 levels"),
    "signs": ("x = " + "-" * 20_000 + "1", "limit of 1000 levels"),
    "brackets": ("x = 1; y = " + "x[" * 20_000, "limit of 1000 levels"),
    "statements": ("while (TRUE) {" * 20_000, "limit of 100 levels"),
    "recursion": (
        "f = function(int n) return (int r) { r = f(n + 1) + 1 } print(f(1))",
        "more than 10000 deep",
    ),
    "recursion by eval": (
        "f = function(int n) return (double r) { r = sum(eval('f', n)) } print(f(1))",
        "10000 deep",
    ),
    "memory": ("X = rand(rows=1e7, cols=1e7); print(toString(X))", "800 TB of memory"),
    "not text": ("\x7fELF\0\0\0", "not a text file"),
}


def run_capped(script, folder):
    (folder / "big.dml").write_text(script)
    command = [sys.executable, "-c", CAPPED, "big.dml", "--threads", "2", "-exec", "singlenode"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("name", LARGE)
def test_runs(name, tmp_path):
    script, expected = LARGE[name]
    done = run_capped(script, tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, expected + "\n", "")


@pytest.mark.parametrize("name", TOO_LARGE)
def test_is_refused(name, tmp_path):
    script, words = TOO_LARGE[name]
    done = run_capped(script, tmp_path)
    assert done.returncode == 1
    assert words in done.stderr
    assert len(done.stderr) < 2000


def test_the_passes_hand_a_branch_only_the_variables_that_it_names(monkeypatch):
    handed = []

    def record(kind, method, size):
        original = getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda *a, **k: handed.append(size(*a)) or original(*a, **k))

    record(_Liveness, "body", lambda self, body, live: len(live))
    record(_Merger, "whole", lambda self, body, frame: len(self.constants))
    assert run_dml(live_across_ifs(200)) == "200\n"
    assert len(handed) > 800 and max(handed) <= 2
