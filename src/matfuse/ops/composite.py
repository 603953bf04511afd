"""Operators that are a formula in other operators.

The formula is written once, as calls of `apply(op, *operands)`, and `apply` is its interpreter. With
`evaluate` it is the reference, and with `building(build)` the expansion. Values and nodes have a `shape`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from matfuse.ir import Node, NodeBuilder, Operator
from matfuse.values import Value

Interpreter = Callable[..., Any]


def evaluate(op: Operator, *operands: Value) -> Any:
    return op.reference(*operands)


def building(build: NodeBuilder) -> Callable[..., Node]:
    def apply(op: Operator, *operands: Any) -> Node:
        inputs = [operand if isinstance(operand, Node) else build.literal(operand) for operand in operands]
        return build.add(op, *inputs)

    return apply


def expansion(formula: Callable[..., Any]) -> Callable[..., Node | None]:
    """The `expand` of an operator whose inputs are the formula's operands."""
    return lambda build, *inputs: formula(building(build), *inputs)
