"""Inlining, constants, merging and sinking."""

import numpy as np
import pytest
from optimising import same_at_both_levels, verifying
from support import dml_values, run_dml

from matfuse.frontends.dml import translate
from matfuse.ir import Block, Call, For, If, While
from matfuse.ir.liveness import mark_last_uses
from matfuse.ir.program import walk
from matfuse.ir.text import graph_text, node_text
from matfuse.support.errors import Error, Stopped
from matfuse.transforms import optimise_body

TWICE = "twice = function(double x, double by = 2) return (double y) { y = x * by }\n"
NEED = """need = function(boolean holds, string what) { if (!holds) stop("need " + what) }
tall = function(matrix[double] M, int rows) { if (nrow(M) < rows) stop(nrow(M) + " rows of " + rows) }
"""
INPUTS = dict(zip("XUV", np.random.default_rng(3).uniform(0.5, 1, (3, 8, 8))), n=3)


def optimised(text):
    program = translate(text, inputs=INPUTS)
    with verifying():
        return optimise_body(program.body, program.functions)


def kinds(text):
    return [type(statement) for statement in walk(optimised(text))]


def printed_or_raised(text, level, capsys):
    try:
        dml_values(text, INPUTS, level=level)
    except Error as error:
        return capsys.readouterr().out, str(error)
    return capsys.readouterr().out, None


@pytest.mark.parametrize(
    ("text", "remaining"),
    [
        (TWICE + "a = twice(n); print(twice(x=a, by=3))", [Block]),
        (TWICE + "if (twice(2) > 3) print(1) else print(2); print(3)", [Block]),
        (
            "a = 1; while (FALSE) {}; for (i in seq(1, 0, 1)) a = 2; for (i in 4:4) a = a + i; print(a)",
            [Block],
        ),
        ("a = 0; if (n > 1) a = 5 else a = 5; if (a == 5) print(a)", [Block, If, Block, Block, Block]),
        (
            "a = 0; while (a < 2) a = a + 1; if (a == 0) print(a)",
            [Block, While, Block, Block, Block, If, Block],
        ),
        ("a = 0; for (i in 1:n) { if (a == 0) print(i); a = 1 }", [Block, For, Block, If, Block, Block]),
        ("a = X %*% U; s = time(); b = a + 1", [Block, Block, Block]),
        ("f = function(int k) return (int r) { if (k > 0) r = k } a = f(n)", [Call]),
        ("f = function(int k) return (int r) { r = 0; if (k > 0) r = f(k - 1) } a = f(n)", [Call]),
        (NEED + "need(min(X) > 0, 'positive cells'); tall(X, n); print(sum(log(X)))", [Block]),
        ("if (n < 0) stop('cell ' + as.scalar(X[-n, 1])); print(n)", [Block, If, Block, Block]),
        ("for (i in 1:n) if (i > 9) stop('too many')", [Block, For, Block, If, Block]),
    ],
)
def test_what_remains(text, remaining):
    assert kinds(text) == remaining


@pytest.mark.parametrize(
    "text",
    [
        TWICE + "x = 1; y = 2; by = 7; z = twice(y); print(x + ' ' + y + ' ' + by + ' ' + z)",
        "f = function(int k) return (int a, int b) { a = k + 1; b = k }\n"
        "a = 1; [b, a] = f(a); print(a + ' ' + b)",
        "f = function(int k) return (int r) { print('in'); r = k } print('a'); x = f(1) + f(1); print(x)",
        "f = function(int k) return (boolean r) { if (k == 1) v = 1; r = exists(v) }\n"
        "for (i in 1:2) print(f(i))",
        "f = function(int a, int b = a + 1) return (int r) { r = a * b } print(f(a=n))",
        "even = function(int k) return (boolean r) { r = TRUE; if (k > 0) r = odd(k - 1) }\n"
        "odd = function(int k) return (boolean r) { r = FALSE; if (k > 0) r = even(k - 1) }\n"
        "print(even(7)); print(even(n + 1))",
        "if (n > 5) v = 1; print(exists(v)); v = 2; while (FALSE) {}; print(exists(v))",
        "a = 1; if (n > 1) a = 1.0; print(a)",
        "print('first'); while (FALSE) {}; a = 0; b = 7 %/% a; print('never')",
        "a = X %*% U[1:2, ]; while (FALSE) {}; a = 1; print(a)",
        "if (n > 5) v = 1; print('first'); while (FALSE) {}; print(v)",
        TWICE + "print('first')\nprint(twice(X))",
        "g = function(matrix[double] M) return (matrix[double] R) {\n R = M %*% M[1, ] }\n"
        "f = function(matrix[double] M) return (matrix[double] R) {\n R = g(M) }\nprint(1)\nR = f(X)",
        "P = U %*% V[1:2, ]; if (sum(X) > 0) print('never'); print(sum(X * P))",
        "P = U %*% t(V); U = U + 1; if (sum(U) > 0) print(sum(P * U)) else print(0)",
        "P = U %*% t(V); if (sum(X) > 0) V = V * 0; print(sum(P * X))",
        NEED + "print(1)\nneed(n > 1, 'two')\nneed(sum(X) < 0, 'debts')\nprint(2)",
        NEED + "tall(X, n)\nprint(1)\ntall(U[1:2, ], n)\nprint(X + U[1:2, ])",
        NEED + "need(max(X) > 1, 'a category'); print(sum(table(X[, 1], 1, 3, 1)))",
        "if (n > 5) v = 1; if (n > 5) stop('v is ' + v); print(n)",
        "if (n > 5) stop('rows: ' + nrow(n)); print(n)",
        "if (X) stop('a matrix is no condition')",
    ],
)
def test_prints_and_errors_are_as_written(text, capsys):
    with verifying():
        got = printed_or_raised(text, 2, capsys)
    assert got == printed_or_raised(text, 0, capsys)
    assert got != ("", None)


@pytest.mark.parametrize(
    "text",
    [
        "P = U %*% t(V); if (sum(V) > 0) R = X / P else R = X * P",
        "P = U %*% t(V) + 1; Q = log(P); if (nrow(P) > 9) R = X else if (n > 1) R = X / Q else R = X",
        "P = U %*% t(V); if (n < 0) stop('no'); if (n > 9) print(n); R = X / P",
        "U = exp(U); P = U %*% t(V); R = X; if (sum(U) > 0) R = X / P",
    ],
)
def test_product_reaches_the_block_that_reads_it(text):
    same_at_both_levels(text, INPUTS)
    blocks = [s.graph for s in walk(mark_last_uses(optimised(text), ["R"])) if isinstance(s, Block)]
    (divides,) = [graph for graph in blocks if "X /" in graph_text(graph)]
    assert "%*%" in graph_text(divides)
    assert not any({"P", "Q"} & graph.outputs.keys() for graph in blocks)


@pytest.mark.parametrize(
    ("text", "sinks"),
    [
        ("P = U %*% t(V); R = X; for (i in 1:n) R = R / P", True),
        ("P = U - colMeans(U); R = X; while (sum(abs(R)) < 99) R = R + abs(P %*% R)", True),
        ("P = U %*% t(V); R = X; for (i in seq(1, n - 3, 1)) R = R / P", True),
        ("P = U %*% t(V); R = X; for (i in 1:n) { R = R / P; U = U + 1 }", False),
        ("P = U %*% t(V); R = X; for (i in 1:n) { R = R / P; P = R + 1 }", False),
        ("P = U %*% t(V); R = X; for (i in 1:n) { R = R / P; s = time() }", False),
        ("P = U %*% t(V); R = X; for (i in 1:n) R = R / P[i, ]", False),
        ("P = U %*% t(V); R = X; for (i in 1:n) R = R / P; R = R + P", False),
    ],
)
def test_value_made_before_a_loop(text, sinks):
    same_at_both_levels(text, INPUTS, ["R", "P"])
    assert ("P" not in mark_last_uses(optimised(text), ["R"])[0].graph.outputs) == sinks


def test_argument_stays_invariant_inside_an_inlined_branch():
    text = """f = function(matrix[double] M, matrix[double] v) return (matrix[double] r) {
      if (sum(v) > 0) r = exp(M) %*% v else r = v
    }
    R = U; for (i in 1:9) R = f(X, R) / 20"""
    assert list(map(node_text, same_at_both_levels(text, INPUTS).hoisted)) == ["exp(X)"]


def test_work_that_a_check_protects_does_not_run_before_it():
    text = "if (min(Y) < 1) stop('checked'); R = max(Y * t(table(labels, 1, 8, 1)))"
    with pytest.raises(Stopped):
        dml_values(text, {"Y": np.zeros((90_000, 8)), "labels": np.zeros((8, 1))}, ["R"], level=3)


def test_nothing_sinks_across_a_clock():
    body = optimised("P = U %*% t(V); if (n > 1) s = time(); R = X / P")
    assert "P" in body[0].graph.outputs


def test_blocks_and_inlining_stay_bounded():
    calls = "\n".join("n = twice(n) / 2" for _ in range(2000))
    body = optimised(f"{TWICE}{calls}\nprint(n)")
    assert max(len(s.graph.nodes) for s in body if isinstance(s, Block)) <= 1000
    assert any(isinstance(statement, Call) for statement in body)
    assert run_dml(f"{TWICE}n = sum(seq(1, 2))\n{calls[: 17 * 400]}\nprint(n)") == "3.0\n"
