"""Sizes that are not constants are expressions of symbols, which the primitives carry along."""

import numpy as np
import pytest
from support import LEVELS, dml_values

from matfuse.compiler.specialise import cut_at_unknowns, specialise
from matfuse.frontends.dml import translate
from matfuse.ir import Facts
from matfuse.ir.liveness import mark_last_uses
from matfuse.ir.polynomial import Polynomial
from matfuse.plan import make_plan
from matfuse.support.errors import BoundsError, ShapeError

n = Polynomial.symbol("n")
FACTS = {
    "A": Facts.matrix(100, 100),
    "N": Facts.tensor((n, 5)),
    **dict.fromkeys("ikb", Facts.scalar(int)),
    "x": Facts.scalar(float),
}


def block(expression):
    [block] = mark_last_uses(translate(f"R = {expression}", inputs=FACTS).body, ["R"])
    return specialise(block.graph, FACTS)


@pytest.mark.parametrize(
    ("expression", "sizes"),
    [
        ("A[k:100, k:100]", "(101 - k) x (101 - k)"),
        ("t(A[k:100, ]) %*% exp(A[k:100, 1:i])", "100 x i"),
        ("A[k:100, ] / rowSums(A[k:100, ])", "(101 - k) x 100"),
        ("A[((i - 1) * b + 1):(i * b), ]", "b x 100"),
        ("rbind(N, N, A[1:3, 1:5])", "(2*n + 3) x 5"),
        ("matrix(1, nrow(N) - 1, length(N))", "(n - 1) x 5*n"),
        ("colSums(N * 2)", "1 x 5"),
        ("A[i:(i + 9), (k %% 7 + 1):(k %% 7 + 2)]", "10 x 2"),
        ("A[x:(x + 9), ]", "? x 100"),  # the sum of doubles is rounded, and then truncated
    ],
)
def test_sizes_follow_from_the_symbols(expression, sizes):
    assert block(expression).outputs["R"].facts.size_text == sizes


def test_a_window_that_moves_is_planned_with_the_work_on_it():
    graph = block("sum(exp(A[i:(i + 9), 2:50]) * 2)")
    assert cut_at_unknowns(graph) is None
    *_, view, fused = make_plan(graph).steps
    assert view.is_strided and len(fused.nodes) == 3


@pytest.mark.parametrize("level", LEVELS)
def test_a_window_of_constant_length_is_still_checked(level):
    A = np.arange(20.0).reshape(10, 2)
    loop = "s = 0.0; for (i in {}) {{ {} }}"
    windows = "s = s + sum(B[i:(i + 2), ])"
    got = dml_values("B = A + 1;" + loop.format("1:8", windows), {"A": A}, "s", level=level)["s"]
    assert got == sum((A + 1)[i : i + 3].sum() for i in range(8))
    for steps, body, error, words in [
        ("1:9", "s = s + sum(A[i:(i + 2), ])", BoundsError, "9:11 is outside"),
        ("0:3", "s = s + sum(A[i:(i + 2), ])", BoundsError, "0:2 is outside"),
        ("3:4", "s = s + sum(A[i:(i - 1), ])", BoundsError, "runs backwards"),
        ("1:3", "A[i:(i + 2), ] = A[1:2, ]; s = sum(A)", ShapeError, "2 x 2 matrix to a 3 x 2 range"),
    ]:
        with pytest.raises(error, match=words):
            dml_values(loop.format(steps, body), {"A": A}, "s", level=level)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    "step",
    [
        "B = X[i:(i + 3), ]; R = R + nrow(B)",
        "B = X[i:(i + 3), ] + 1",
        "B = X; B[i:(i + 3), ] = X[1:4, ]; R = R + ncol(B)",
        "B = X[i:(i + 3), ]; C = removeEmpty(target=X, margin='rows'); R = R + nrow(B) + nrow(C)",
    ],
)
def test_a_window_is_checked_even_if_no_cell_of_it_is_read(step, level):
    script = f"X = matrix(1, 10, 3); R = 0; for (i in seq(1, 13, 4)) {{ {step} }}"
    with pytest.raises(BoundsError, match="range 9:12 is outside the 10 rows"):
        dml_values(script, {}, ["R"], level=level)
