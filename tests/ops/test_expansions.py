"""DML's spellings of primitives: what they expand to, and that the answers stay DML's."""

import numpy as np
import pytest
from ops.harness import check, column, scattered
from support import dml_values

from matfuse.compiler.specialise import specialise
from matfuse.frontends.dml import catalogue  # noqa: F401  (importing it defines the builtins)
from matfuse.ir import Builder, Facts
from matfuse.ops.calls import call
from matfuse.values import Sparse, as_sparse

KNOWN = {"X": Facts.matrix(4, 6), "b": Facts.matrix(2, 1)}


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("matrix", (1.5, 2, 3), ["broadcast"]),
        ("matrix", ("X", 8, 3.9), ["reshape"]),
        ("matrix", ("X", 8, 3, False), ["t", "reshape", "t"]),
        ("rev", ("X",), ["slice"]),
        ("seq", (9, 1, -2), ["iota"]),
        ("seq", (True, 3.5), ["iota"]),
        ("seq", (0, 1, 0.1), ["PROGRESSION"]),
        ("seq", (2.0**53, 2.0**53 + 8, 2), ["PROGRESSION"]),
        ("bias_add", ("X", "b"), ["broadcast", "reshape", "+"]),
        ("countDistinct", ("X", "r"), ["rowCountDistinct"]),
    ],
)
def test_what_is_left_after_specialising(name, arguments, expected):
    build = Builder()
    inputs = [build.variable(each) if each in KNOWN else build.literal(each) for each in arguments]
    graph = specialise(build.finish({"R": call(build, name, *inputs)}), KNOWN)
    assert [node.op.name for node in graph.nodes if not node.is_leaf] == expected


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ("3, 3, 0", [3]),
        ("3, 3, 1e300", [3]),
        ("1, 3.5", [1, 2, 3]),
        ("2, -3.5, -2", [2, 0, -2]),
        ("0, 1e15, 1e30", [0]),
        ("0, 0.35, 0.1", [0, 0.1, 0.2, 0.1 + 0.1 + 0.1]),
        ("matrix(2, 1, 1), 4", [2, 3, 4]),
    ],
)
def test_sequences(arguments, values):
    check(f"seq({arguments})", column(values), levels=(0, 2, 3))


@pytest.mark.parametrize("level", [0, 2, 3])
def test_a_reversed_matrix_is_not_overwritten_while_it_is_read(level):
    X = np.arange(6000.0).reshape(2000, 3)
    text = "A = X + 1; B = X * 2; for (i in 1:3) { A = rev(A) - 2 * A; B[1:1500,] = rev(B[1:1500,]) }"
    got = dml_values(text, {"X": X}, "AB", level=level)
    A, B = X + 1, X * 2
    for _ in range(3):
        A, B[:1500] = A[::-1] - 2 * A, B[:1500][::-1].copy()
    np.testing.assert_array_equal(got["A"], A)
    np.testing.assert_array_equal(got["B"], B)


def test_a_reversed_sparse_matrix_stays_sparse():
    X = scattered(100, 50, 0.05)
    result = dml_values("R = rev(X)", {"X": as_sparse(X)}, "R")["R"]
    assert isinstance(result, Sparse)
    np.testing.assert_array_equal(result.to_dense(), X[::-1])
