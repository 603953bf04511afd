"""Which loops the dependency check lets through."""

import itertools
import random

import pytest

from matfuse.frontends.dml import translate
from matfuse.support.errors import ParseError

SETUP = "R = matrix(0, 99, 99); X = R; n = nrow(X); k = ncol(X); s = 0\n"

INDEPENDENT = [
    "parfor (i in 1:n) R[i, ] = R[i, ] + X[i - 1, ]",
    "parfor (i in 1:n) R[, n - i + 1] = X[, i] * nrow(R)",
    "parfor (i in 2:n) R[i, 1] = R[i - 1, 2]",
    "parfor (i in 1:n) { R[2 * i, 1] = 1; R[2 * i + 3, 1] = 2 }",
    "parfor (i in 1:n) R[i + n, 1] = R[i, 1]",
    "parfor (i in 2:n) R[i, ] = R[1, ]",
    "parfor (i in 1:n) R[(i - 1) * k + 1 : i * k, ] = X",
    "parfor (i in 1:n) { a = (i - 1) * k + 1; b = min(a + k - 1, nrow(R)); R[a:b, ] = X }",
    "parfor (i in 1:n) R[(i - 1) * ncol(X) + 1 : i * ncol(X), ] = X",
    "parfor (i in seq(1, n, k)) R[i : i + k - 1, ] = X",
    "parfor (i in 1:n) for (j in 1:k) R[(i - 1) * k + j, 1] = 1",
    "parfor (i in 1:n) parfor (j in 1:k) R[i, j] = R[i, j] + 1",
    "parfor (i in 1:n) { if (i > 1) j = i else j = i; R[j, 1] += 1 }",
    "parfor (i in 1:n) { R += X; R += X }",
    "parfor (i in 1:n) { t = i } parfor (i in 1:n) { t = i }",
    "parfor (i in 1:n, check=0) { R[1, 1] = i; s += 1 }",
]

DEPENDENT = [
    ("parfor (i in 2:n) R[i, 1] = R[i - 1, 1]", "that another reads"),
    ("parfor (i in 1:n) { R[i, 1] = 1; R[i + 1, 1] = 2 }", "that another writes"),
    ("parfor (i in 1:n) R[i, 1] = sum(R)", "that another reads"),
    ("parfor (i in 1:n) for (j in 1:n) R[i, j] = R[j, i]", "that another reads"),
    ("parfor (i in 1:n) R[1, 1] = i", "the same cells of `R`"),
    ("parfor (i in 1:n) R[i / 2, 1] = i", "the same cells"),
    ("parfor (i in 1:n) R[i %% 2 + 1, 1] = i", "the same cells"),
    ("parfor (i in 1:n) R[i : i + 1, ] = X", "the same cells"),
    ("parfor (i in 1:n) R[(i - 1) * k + 1 : i * k + 1, ] = X", "the same cells"),
    ("parfor (i in 1:n) R[as.scalar(X[i, 1]), 1] = i", "the same cells"),
    ("parfor (i in 1:n) R[i + as.scalar(rand(rows=1, cols=1, max=9)), 1] = i", "the same cells"),
    ("parfor (i in 1:n) { j = i; if (i > 3) j = 1; R[j, 1] = i }", "the same cells"),
    ("parfor (i in 1:n) { j = i; while (j > 1) { R[j, 1] = i; j = j - 1 } }", "the same cells"),
    ("parfor (i in 1:n) { i = 1; R[i, 1] = 1 }", "the same cells"),
    ("parfor (i in 1:n) parfor (j in 1:k) R[i, 1] = j", "the same cells"),
    ("parfor (i in 1:n) R = R + i", "assigns the outer variable `R`"),
    ("parfor (i in 1:n) s = i", "assigns the outer variable `s`"),
    ("parfor (i in 1:n) s += i", "outer scalar `s`"),
    ("parfor (i in 1:n) { R += X; print(sum(R)) }", "cannot read it"),
    ('parfor (i in 1:n) if (i > 2) stop("no")', "`stop` is not allowed"),
    ("parfor (i in 1:n, chek=0) print(i)", "did you mean `check`?"),
    ("parfor (i in 1:n) { t = i } print(t)", "`t` is used before"),
]


@pytest.mark.parametrize("loop", INDEPENDENT)
def test_accepted(loop):
    assert translate(SETUP + loop).body[-1].parallel


@pytest.mark.parametrize(("loop", "words"), DEPENDENT)
def test_refused(loop, words):
    with pytest.raises(ParseError) as caught:
        translate(SETUP + loop)
    assert words in str(caught.value)
    assert caught.value.span.line == 2


def test_no_accepted_loop_has_a_conflict():
    """Random ranges, against the cells that each iteration really touches."""
    choose, accepted = random.Random(3), 0
    for _ in range(700):
        first, last, step = choose.randint(1, 6), choose.randint(1, 6), choose.choice([None, 1, 2, -1, -3])
        slope = choose.randint(-3, 3)
        lines = [
            (choose.choice([slope, slope, 0, 2]), choose.randint(30, 36), choose.choice([0, 0, 1, 2]))
            for _ in "wr"
        ]
        write, read = (f"{a} * i + {b} : {a} * i + {b + width}" for a, b, width in lines)
        bounds = f"seq({first}, {last}, {step})" if step else f"{first}:{last}"
        script = f"parfor (i in {bounds}) R[{write}, ] = R[{read}, ]"
        try:
            translate(script, inputs=["R"])
        except ParseError:
            continue
        accepted += 1
        step = step or (1 if first <= last else -1)
        iterations = range(first, last + (1 if step > 0 else -1), step)
        rows = {
            i: [set(range(a * i + b, a * i + b + width + 1)) for a, b, width in lines] for i in iterations
        }
        for i, j in itertools.permutations(iterations, 2):
            assert not rows[i][0] & (rows[j][0] | rows[j][1]), script
    assert accepted > 70
