"""Computing int expressions in floats, where the algebra can then see through their conversion.

In `(P @ Q.T) @ V` with ints in `P` and `Q`, a cast stands between the products, so they cannot be regrouped.
The cast may move down to `P` and `Q` only if no int overflows or exceeds 2^53, which depends on the data.
So the same run also computes a bound on their magnitudes, and its results count only if that holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from matfuse.frontends.numpy.dtypes import holds_all
from matfuse.frontends.numpy.nodes import Recorded, apply, cast, in_order, literal
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import ABS, ADD, MAXIMUM, MINIMUM, MULTIPLY, NEGATE, SQUARE, SUBTRACT
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reduce import MAX
from matfuse.ops.core.view import TRANSPOSE

ARITHMETIC = frozenset({ADD, SUBTRACT, NEGATE, MULTIPLY, SQUARE, MATMUL, TRANSPOSE})
TO_FLOAT = Cast(FLOAT64)
# The bound reads each operand once more, so some step must do several times that much work.
LEAST_WORK_PER_CELL, LEAST_WORK = 4, 1 << 16
# Rules may sum the terms of a difference apart. Two large ones, such as timestamps, would lose its digits.
LARGEST_CANCELLED = 2**24


class Speculation(NamedTuple):
    roots: list[Recorded]
    range_used: Recorded  # the share of their range that the ints may have reached; it must be under 1


def speculate(roots: Sequence[Recorded]) -> Speculation | None:
    """The same roots with their large int expressions in floats; None if they convert none."""
    new: dict[Recorded, Recorded] = {}
    shares = []
    for node in in_order(list(roots)):
        inputs = tuple([new.get(source, source) for source in node.inputs])
        if node.op is TO_FLOAT and _is_worth_it(steps := _expression(inputs[0])):
            new[node], bounds = _in_floats(steps)
            limit = min(np.iinfo(inputs[0].facts.dtype).max, 2**53)
            shares.append(apply(MULTIPLY, bounds[inputs[0]], 1 / limit))
            for step in filter(_is_step, steps):
                if step.op in (ADD, SUBTRACT):
                    smaller = apply(MINIMUM, *[bounds[term] for term in step.inputs])
                    shares.append(apply(MULTIPLY, smaller, 1 / LARGEST_CANCELLED))
        elif inputs != node.inputs:
            new[node] = Recorded(node.op, inputs, node.facts)
            new[node].span = node.span
    if not shares:
        return None
    return Speculation([new.get(root, root) for root in roots], reduce(partial(apply, MAXIMUM), shares))


def _is_step(node: Recorded) -> bool:
    return node.op in ARITHMETIC and node.facts.dtype.kind == "i" and not node.facts.is_scalar


def _expression(root: Recorded) -> list[Recorded]:
    """The int arithmetic that ends in `root`, with its operands, each before its readers."""
    order: dict[Recorded, None] = {}
    pending = [root]
    while pending:
        node = pending[-1]
        waiting = [source for source in node.inputs if source not in order] if _is_step(node) else []
        pending += waiting
        if not waiting:
            order[pending.pop()] = None
    return list(order)


def _is_worth_it(expression: list[Recorded]) -> bool:
    read = sum(node.facts.stored for node in expression if not _is_step(node))
    works = [x.op.work(x.facts, *[source.facts for source in x.inputs]) for x in filter(_is_step, expression)]
    return max(works, default=0) > max(LEAST_WORK_PER_CELL * read, LEAST_WORK)


def _in_floats(expression: list[Recorded]) -> tuple[Recorded, dict[Recorded, Recorded]]:
    """Its value, and for each node a bound on the magnitude of every cell on the way to it."""
    floats: dict[Recorded, Recorded] = {}
    bounds: dict[Recorded, Recorded] = {}
    for node in expression:
        if not _is_step(node):
            floats[node], bounds[node] = _operand(node)
            continue
        floats[node] = apply(node.op, *[floats[source] for source in node.inputs])
        floats[node].span = node.span
        first, last = bounds[node.inputs[0]], bounds[node.inputs[-1]]
        if node.op in (NEGATE, TRANSPOSE):
            bounds[node] = first
        else:
            bound = apply(ADD if node.op in (ADD, SUBTRACT) else MULTIPLY, first, last)
            terms = max(node.inputs[0].shape[1], 1) if node.op is MATMUL else 1
            bounds[node] = apply(MULTIPLY, bound, float(terms)) if terms > 1 else bound
    return floats[expression[-1]], bounds


def _operand(node: Recorded) -> tuple[Recorded, Recorded]:
    """As floats, with a bound of at least 1, so that a product's bound is also one for its factors."""
    if isinstance(node.op, Cast):
        (source,) = node.inputs
        if source.op.gives_mask:
            return cast(source, FLOAT64), literal(1.0)
        node = source if holds_all(node.facts.dtype, source.facts.dtype) else node
    value = cast(node, FLOAT64)
    if not node.facts.cells:
        return value, literal(1.0)
    size = apply(ABS, value)
    return value, apply(MAXIMUM, size if node.facts.is_scalar else apply(MAX, size), 1.0)
