"""What large expressions become. Only facts are computed, so the sizes can be realistic."""

import tomllib
from pathlib import Path
from unittest import mock

import pytest
from optimising import LARGE, gram, large_block, rewritten

from matfuse.ir import Builder, Facts
from matfuse.ir.graph import reachable
from matfuse.ir.text import node_text
from matfuse.ops.core.arithmetic import ADD, EXP, LOG, MULTIPLY
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.library.guards import Checked
from matfuse.plan import make_plan
from matfuse.support import settings
from matfuse.transforms import Loop, optimise_block, rewriter, rule
from matfuse.transforms.algebra.forms import Forms
from matfuse.transforms.patterns import Apply
from matfuse.transforms.rules.vocabulary import ALWAYS, Matrix

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
STRAIGHT_PAIRS = {
    name: pair
    for table in sorted(BENCHMARKS.glob("algebra*.toml"))
    for name, pair in tomllib.loads(table.read_text()).items()
    if "\n" not in pair["textbook"]
}


def quick(node):
    return node.inputs[0] if isinstance(node.op, Checked) else node


def loop(trips):
    return Loop(frozenset(LARGE) - {"p", "s", "i"}, trips)


@pytest.mark.parametrize("name", STRAIGHT_PAIRS)
def test_textbook_form_is_planned_as_cheaply_as_the_experts(name):
    pair = STRAIGHT_PAIRS[name]
    textbook, expert = make_plan(rewritten(pair["textbook"])[1].graph), make_plan(large_block(pair["expert"]))
    assert textbook.seconds <= 1.3 * expert.seconds + 5e-3
    assert textbook.memory <= 1.3 * expert.memory + 80e6


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("R = t(t(A) %*% t(B) - C)", "R = (B %*% A) - t(C)"),
        ("R = t(C %% (t(A) %*% t(B)))", "R = t(C) %% (B %*% A)"),
        ("R = diag(x) %*% A %*% y", "R = x * (A %*% y)"),
        ("R = A %*% (B %*% t(B)) %*% t(A)", "_1 = A %*% B\nR = _1 %*% t(_1)"),
        ("R = diag(t(A) %*% B)", "R = t(colSums(A * B))"),
        ("R = inv(t(U) %*% U) %*% t(U) %*% U[, 1]", "_1 = t(U)\nR = inv(_1 %*% U) %*% (_1 %*% U[, 1])"),
        ("R = (A > 1) == 0", "R = !(A > 1)"),
    ],
)
def test_becomes(text, result):
    assert rewritten(text)[0] == result


@pytest.mark.parametrize(
    "text",
    [
        "R = t(T) %*% (w * (T %*% p))",
        "R = t(T) %*% (T %*% p - z)",
        "R = ((X != 0) * (U %*% t(V) - X)) %*% V",
        "R = sum(X * log(U %*% t(V) + 1e-9))",
        "R = sum((T %*% p - z) ^ 2)",
        "R = (A + B) %*% x",
        "R = (A - colMeans(A)) %*% B",
        "R = (S / t(x)) %*% A",
        "Q = A * B; R = Q * B * A",
        'R = outer(x * 2, t(y) * 3, "*")',
        "Q = A %*% B; R = Q[2, 2]",
        "P = A %*% B; R = exp(P); Q = P %*% C[, 1:1400]",
        "R = trace(rev(A))",
    ],
)
def test_left_alone(text):
    assert rewritten(text)[1].fired == []


def test_shared_product_vanishes_when_every_reader_can_do_without():
    _, optimised = rewritten("P = A %*% B; R = rowSums(P); Q = colSums(P) * mean(P)")
    assert all(node.facts.cells <= 3000 for node in optimised.graph.nodes if node.inputs)


@pytest.mark.parametrize(
    ("text", "trips", "hoisted"),
    [
        ("R = t(T) %*% (T %*% p)", 30, gram("t(T) %*% T", "T")),
        ("R = t(T) %*% (T %*% p)", 2, []),
        ("R = t(T) %*% (T %*% p - z)", 30, [*gram("t(T) %*% T", "T"), "t(T) %*% z"]),
        ("R = t(T) %*% (w * (T %*% p))", 30, gram("t(T * w) %*% T", "T, w")),
        ("R = t(T) %*% (tanh(T %*% p) - z)", 30, []),
        ("R = exp(A) %*% (x * s)", 5, ["exp(A) %*% x"]),
        ("R = ((X != 0) * (U %*% t(tanh(V * s)) - X)) %*% V", 30, []),
        ("R = (X * s) * exp(U %*% t(V))", 30, ["X * exp(U %*% t(V))"]),
        ("R = S * (x * s) + t(S) * s - S * t(S)", 30, ["t(S)"]),
        ("C = S * (x * s) + S2 * s - S * S2; R = rowSums(C ^ 2); Q = colSums(C > 0.5)", 30, []),
        ("R = A * s + rand(rows=3000, cols=3000)", 30, []),
    ],
)
def test_hoisting(text, trips, hoisted):
    optimised = rewritten(text, loop(trips))[1]
    conditions = [x for n in optimised.graph.nodes if isinstance(n.op, Checked) for x in n.inputs[1:]]
    for_checks = set(reachable(conditions)) - set(reachable([quick(optimised.graph.outputs["R"])]))
    assert sorted(node_text(node) for node in optimised.hoisted if node not in for_checks) == hoisted


@pytest.mark.parametrize(
    ("text", "invariant", "hoisted"),
    [
        ("R = sum((T %*% p - z) ^ 2)", "Tz", {"t(T) %*% T", "t(T) %*% z", "sum(z ^ 2)"}),
        ("R = T %*% (p + s * p ^ 2)", "Tp", {"T %*% p", "T %*% (p ^ 2)"}),
    ],
)
def test_residual_norms_and_line_searches_leave_the_tall_matrix_alone(text, invariant, hoisted):
    assert hoisted <= set(map(node_text, rewritten(text, Loop(frozenset(invariant), 500))[1].hoisted))


def test_factoring_a_long_sum_looks_at_each_term_a_bounded_number_of_times():
    def looks(terms):
        with mock.patch.object(Forms, "join", autospec=True, side_effect=Forms.join) as join:
            rewritten("R = " + " + ".join(f"(A * {n + 2}) %*% B" for n in range(terms)))
        return join.call_count

    assert 120 <= looks(120) < 5 * looks(40)


def test_sum_stays_in_the_scan_that_makes_its_operand():
    text = "C = S * (x * s) + S2 * s - S * S2; R = rowSums(C ^ 2); Q = sum(C) + colSums(C > 0.5)"
    assert "distribute over a sum" not in [firing.rule for firing in rewritten(text, loop(5))[1].fired]


def test_hoisting_keeps_within_the_memory_budget():
    text = "R = tanh(exp(A) * s)"
    assert rewritten(text, loop(30))[1].hoisted
    with settings.use(settings.Settings(memory=100_000_000)):
        assert not rewritten(text, loop(30))[1].hoisted


@pytest.mark.parametrize("op", [ADD, MULTIPLY, MATMUL], ids=str)
def test_thousands_of_links_build_a_linear_number_of_nodes(op):
    build, square = Builder(), Facts.matrix(500, 500)
    chain = build.variable("first", square)
    for position in range(5000):
        chain = build.add(op, chain, build.variable(f"M{position % 50}", square))
    graph = build.finish({"R": build.add(MATMUL, chain, build.variable("v", Facts.matrix(500, 1)))})
    optimised = optimise_block(graph).graph
    assert build.literal(0).serial - graph.nodes[-1].serial < 20 * len(graph.nodes)
    assert op is not MATMUL or all(node.shape == (500, 1) for node in optimised.nodes if node.inputs)


def test_rules_that_undo_each_other_are_reported(monkeypatch):
    monkeypatch.setattr(rule, "RULES", [])
    monkeypatch.setattr(rule, "ENTRIES", [])
    monkeypatch.setattr(
        "matfuse.transforms.block.entries_for", lambda op, _: [e for e in rule.ENTRIES if e.root is op]
    )

    def there(X: Matrix):
        return rule.Rewrite(Apply(EXP, X), becomes=Apply(LOG, X))

    def back(X: Matrix):
        return rule.Rewrite(Apply(LOG, X), becomes=Apply(EXP, X))

    for function in (there, back):
        rule.rule(ALWAYS, example="")(function)
    with pytest.raises(rewriter.RewriteCycle, match="there -> back"):
        rewritten("R = exp(A)")
