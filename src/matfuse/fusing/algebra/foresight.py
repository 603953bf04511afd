"""The least time that a first call's products and solvers will take, from the shapes of its arguments.

A search needs more of the compiler than a short call could wait for, and this decides whether to import it.
"""

from __future__ import annotations

import ast
import math
from typing import Any

import numpy as np

from matfuse.frontends.python.steps import Do, Step
from matfuse.fusing.activation import Scope
from matfuse.fusing.algebra.mentions import SOLVERS
from matfuse.support.settings import machine_cores

OPERATIONS_PER_SECOND, CELLS_PER_SECOND = 50e9, 1e9  # of BLAS on each core; and into fresh memory

Shape = tuple[int, ...]


def sure_seconds(step: Step, scope: Scope) -> float:
    """Of the steps before any branch or loop. An array stands as its shape, and a function as its name."""
    known, seconds = {name: _outline(value) for name, value in scope.variables.items()}, 0.0

    def of(node: ast.expr) -> Any:
        name = getattr(node, "id", "")
        return known[name] if name in known else _outline(scope.globals.get(name))

    while isinstance(step, Do):
        found, operations = None, 0.0
        match getattr(step.node, "value", None):
            case ast.Name() as name:
                found = of(name)
            case ast.Attribute(owner, attribute):
                found = of(owner)[::-1] if attribute == "T" and type(of(owner)) is tuple else attribute
            case ast.BinOp(left, ast.MatMult(), right):
                found, operations = _product(of(left), of(right))
            case ast.BinOp(left, _, right):
                found = max(
                    (x for x in (of(left), of(right)) if type(x) is tuple), key=math.prod, default=None
                )
            case ast.Call(callee, [first, *rest]) if type(shape := of(first)) is tuple:
                if of(callee) in ("dot", "matmul") and rest:
                    found, operations = _product(shape, of(rest[0]))
                elif of(callee) == "diag" and len(shape) == 1:
                    found = shape * 2
                elif of(callee) in SOLVERS and len(shape) == 2:
                    is_inverse = of(callee) == "inv"
                    found = shape if is_inverse else of(rest[0]) if rest else None
                    operations = shape[0] ** 3 * (8 / 3 if is_inverse else 2 / 3)
        if operations:
            seconds += operations / OPERATIONS_PER_SECOND / machine_cores()
            seconds += math.prod(found) / CELLS_PER_SECOND if type(found) is tuple else 0
        known |= dict.fromkeys(step.writes, found)
        step = step.next
    return seconds


def _outline(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.shape
    return value.__name__ if type(value) is type(np.sum) else None


def _product(a: Any, b: Any) -> tuple[Shape | None, float]:
    if not (type(a) is type(b) is tuple and 0 < len(a) <= 2 and 0 < len(b) <= 2):
        return None, 0
    return a[:-1] + b[1:], math.prod(a + b[1:]) * (1 if a == b[::-1] else 2)
