"""A formula that is transposed, scaled, shifted, reordered or bracketed anew is planned about as cheaply."""

import ast
import itertools
import random

import pytest
from optimising import rewritten

from matfuse.plan import make_plan

# In Python's syntax, so that `ast` can change them. The sizes are those of `optimising.LARGE`.
FORMULAS = [
    "t(A) @ A @ x",
    "t(A @ B) @ C @ x",
    "A @ B + A @ C",
    "B @ A - 2 * (C @ A)",
    "(A * x) @ B - (A @ C) * x / 3",
    "(A - t(B) @ B) @ x",
    "diag(x) @ A @ B @ diag(y) @ x",
    "diag(A @ B + t(C))",
    "trace(A @ diag(x) @ B @ diag(y))",
    "trace(A @ x @ t(y) @ B)",
    "sum(A @ B @ C)",
    "rowSums(A @ B - t(C) @ A)",
    "X @ t(X) @ U",
    "(X - colMeans(X)) @ V",
    "t(X - U @ t(V)) @ U",
    "sum((X - U @ t(V)) ** 2)",
    "rowSums((U @ t(V) - X) ** 2)",
    "colSums((X - colMeans(X)) ** 2)",
    "var(U @ t(V))",
    "sum(U @ t(V) - X * log(U @ t(V)))",
    "((1 + 5 * X) * (U @ t(V) - (X != 0))) @ V",
    "((U @ t(V)) * (sqrt(U) @ t(V))) @ V[:, 1]",
    "(diag(y) - x @ t(x)) @ A @ (diag(y) - y @ t(x))",
    "t(y) @ inv(A) @ B @ x",
    "inv(t(A) @ inv(B) @ A) @ t(A) @ inv(B) @ y",
    "inv(diag(U[:, 1]) + U @ t(U)) @ U[:, 2]",
    "diag(T @ inv(t(T) @ T) @ t(T))",
    "inv(t(T) @ diag(w) @ T) @ t(T) @ diag(w) @ z",
]


def parsed(template, **parts):
    texts = {name: f"({ast.unparse(part)})" for name, part in parts.items()}
    return ast.parse(template.format(**texts), mode="eval").body


def is_product(node):
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)


def changes(node):
    """Expressions that an expert would compute in about the same time."""
    if is_product(node):
        yield parsed("t(t({b}) @ t({a}))", a=node.left, b=node.right)
        yield parsed("({a} * 3) @ {b}", a=node.left, b=node.right)
        yield parsed("{a} @ ({b} / s)", a=node.left, b=node.right)
        yield parsed("-({a} @ {b})", a=node.left, b=node.right)
        if is_product(node.left):
            yield parsed("{a} @ ({b} @ {c})", a=node.left.left, b=node.left.right, c=node.right)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield parsed("{whole} * 0.5", whole=node)
        yield parsed("t(t({whole}))", whole=node)
        yield parsed("{whole} + 1", whole=node)
        if "colMeans" not in ast.unparse(node.right):  # DML wants a vector on the right
            yield parsed(
                "-{b} + {a}" if isinstance(node.op, ast.Sub) else "{b} + {a}", a=node.left, b=node.right
            )


def perturbed(text, chance):
    tree = ast.parse(text, mode="eval")
    sites = [node for node in ast.walk(tree) if any(changes(node))]
    chosen = chance.choice(sites)
    new = ast.unparse(chance.choice(list(changes(chosen))))

    class Everywhere(ast.NodeTransformer):
        def visit(self, node):
            return parsed(new) if ast.dump(node) == ast.dump(chosen) else self.generic_visit(node)

    return ast.unparse(Everywhere().visit(tree))


class Bracketed(ast.NodeTransformer):
    """DML's `%*%` binds more tightly than Python's `@`."""

    def visit_BinOp(self, node):
        return ast.Name(f"({ast.unparse(self.generic_visit(node))})")


def seconds(text):
    text = ast.unparse(Bracketed().visit(ast.parse(text)))
    dml = text.replace("@", "%*%").replace("**", "^").replace("[:,", "[,")
    return make_plan(rewritten(f"R = {dml}")[1].graph).seconds


@pytest.mark.parametrize("formula", FORMULAS)
def test_planned_cost_stays_within_twice_the_best(formula):
    chance, texts = random.Random(formula), {formula}
    for steps, _ in itertools.product((1, 2, 3), range(4)):
        text = formula
        for _ in range(steps):
            text = perturbed(text, chance)
        texts.add(text)
    costs = {text: seconds(text) for text in texts}
    assert len(costs) > 4
    assert max(costs.values()) <= 2 * min(costs.values()), max(costs, key=costs.get)
