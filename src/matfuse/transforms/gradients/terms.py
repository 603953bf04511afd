"""The notation in which derivatives are written: nodes, with Python's operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from matfuse.frontends.numpy import nodes
from matfuse.frontends.numpy.nodes import AS_FLOAT, Recorded, cast, literal, scalar_of
from matfuse.ir import Operator
from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.ops.core import arithmetic as core
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.elementary import EXACT_PRODUCT
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import SUM, Reduce
from matfuse.ops.core.view import BROADCAST, TRANSPOSE

Sizes = tuple[Any, ...]  # constants, since all that is recorded has them


class Zeros(IntEnum):
    """What the zeros of a term may stand for. Only those that need it pay for a guard against NaN."""

    NUMBERS = 0
    EXACT = 1  # cells that lost, as in a maximum. They win against NaN in a map
    BRANCH = 2  # cells that a branch or an index did not take. They win in a matrix product too


def _operator(op: Cellwise) -> tuple[Callable[[Term, Any], Term], Callable[[Term, Any], Term]]:
    return lambda a, b: a.mapped(op, a, b), lambda b, a: b.mapped(op, a, b)


class Term:
    """A node of floats. It may stand for a larger tensor, to which it broadcasts."""

    __slots__ = ("node", "zeros")

    def __init__(self, node: Recorded, zeros: Zeros = Zeros.NUMBERS) -> None:
        if node.facts.scalar_type in (bool, int):
            node = literal(float(node.value)) if node.is_literal else nodes.apply(AS_FLOAT, node)
        self.node, self.zeros = node, zeros

    @staticmethod
    def number(value: float, dtype: Dtype) -> Term:
        return Term(literal(scalar_of(value, dtype)))

    @property
    def dtype(self) -> Dtype:
        return self.node.facts.dtype

    @property
    def sizes(self) -> Sizes:
        return self.node.facts.sizes

    @property
    def is_sparse(self) -> bool:
        return bool(self.node.facts.sparse)

    @property
    def exact(self) -> Term:
        return Term(self.node, max(self.zeros, Zeros.EXACT))

    @property
    def branch(self) -> Term:
        return Term(self.node, Zeros.BRANCH)

    @property
    def holds(self) -> Term:
        """1 where it is not zero."""
        return self if self.node.op.gives_mask else core.UNEQUAL(self, 0)

    def mapped(self, op: Cellwise, *operands: Term | float) -> Term:
        terms = [a for a in operands if isinstance(a, Term)]
        dtype = next((a.dtype for a in terms if a.dtype != FLOAT64), FLOAT64)
        return apply(op, *[a if isinstance(a, Term) else Term.number(a, dtype) for a in operands])

    __add__, __radd__ = _operator(core.ADD)
    __sub__, __rsub__ = _operator(core.SUBTRACT)
    __truediv__, __rtruediv__ = _operator(core.DIVIDE)
    __gt__, __lt__ = _operator(core.GREATER)

    def __neg__(self) -> Term:
        is_negative = self.node.op is core.NEGATE
        return Term(self.node.inputs[0], self.zeros) if is_negative else core.NEGATE(self)

    def __mul__(self, other: Term | float) -> Term:
        other = other if isinstance(other, Term) else Term.number(other, self.dtype)
        for number, rest in ((self, other), (other, self)):
            value = number.node.value
            if value in (1, -1):
                return rest if value == 1 else -rest
            if value and math.isfinite(value):
                return self.mapped(core.MULTIPLY, Term(number.node), rest)
        return self.mapped(EXACT_PRODUCT if self.zeros or other.zeros else core.MULTIPLY, self, other)

    __rmul__ = __mul__

    def __pow__(self, other: Term | float) -> Term:
        exponent = other.node.value if isinstance(other, Term) else other
        if exponent in (0, 1):
            return self if exponent else Term.number(1, self.dtype)
        return self.mapped(core.POWER, self, other)

    def __matmul__(self, other: Term) -> Term:
        return apply(MATMUL, self, other)

    @property
    def T(self) -> Term:
        """A product is turned over by its factors, so that a reader can still ask for single cells of it."""
        if not self.sizes:
            return self
        if self.node.op is MATMUL:
            a, b = [Term(nodes.apply(TRANSPOSE, factor), self.zeros) for factor in self.node.inputs]
            return b @ a
        return apply(TRANSPOSE, self)

    def astype(self, dtype: Dtype) -> Term:
        return Term(cast(self.node, dtype), self.zeros)

    def spread(self, sizes: Sizes) -> Term:
        """With all its cells."""
        return self if self.sizes == sizes else apply(BROADCAST, self, *sizes)

    def summed(self, sizes: Sizes, to: Sizes) -> Term:
        """The transpose of a broadcast from `to` to `sizes`, of which this is the adjoint."""
        own = self.sizes or (1,) * len(sizes)
        axes = [axis for axis, size in enumerate(sizes) if not to or to[axis] != size]
        added = tuple([axis for axis in axes if own[axis] != 1])
        if self.sizes and not to:
            total = apply(SUM, self)
        else:
            total = apply(Reduce(core.ADD, added), self) if added else self
        return total * math.prod([sizes[axis] for axis in axes if axis not in added])


def apply(op: Operator, *operands: Any) -> Term:
    """Its zeros count as the strictest of its operands' do. Those may be plain nodes and constants too."""
    zeros = max([a.zeros for a in operands if isinstance(a, Term)], default=Zeros.NUMBERS)
    return Term(nodes.apply(op, *[a.node if isinstance(a, Term) else a for a in operands]), zeros)
