"""The nodes that NumPy code records.

They belong to no graph and are not interned, so each lives only as long as some tensor depends on it.
`flatten` makes a graph of those that are wanted.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from typing import Any
from typing import cast as known_to_be

import numpy as np

from matfuse.frontends.numpy.operators import CheckedCast, Mark
from matfuse.ir import LITERAL, VARIABLE, Constant, Facts, Node, Operator
from matfuse.ir.facts import FLOAT64, INT64, Dtype
from matfuse.ir.flat import FlatGraph, Line, Literal, Variable
from matfuse.ir.graph import reachable
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.core.call import ScalarCall
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reshape import RESHAPE, laid_out
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, Transpose
from matfuse.support.errors import Span

AS_FLOAT = ScalarCall(float, float)  # a tenth of the time that `Cast` takes for a scalar

place: ContextVar[Span | None] = ContextVar("place", default=None)  # given to the nodes made from now on


class Recorded(Node):
    __slots__ = ("data", "depth", "holder", "largest_leaf", "span", "trace")
    inputs: tuple[Recorded, ...]

    def __init__(self, op: Operator, inputs: tuple[Recorded, ...], facts: Facts, data: Any = None) -> None:
        super().__init__(op, inputs, facts)
        self.data = data  # a variable's; that of a scalar outside any trace is its value
        self.span = place.get()
        self.trace: Any = None  # if it depends on arguments that have no values yet, whose they are
        self.depth = 0  # the longest chain of operators behind it
        self.largest_leaf = facts.stored if op is VARIABLE else 0  # the most cells that a leaf stores
        self.holder: Callable[[], Any] | None = None  # a weak reference to the tensor that it is the value of
        for source in inputs:
            self.depth = max(self.depth, source.depth + 1)
            self.largest_leaf = max(self.largest_leaf, source.largest_leaf)
            self.trace = source.trace or self.trace

    @property
    def known(self) -> Any:
        """A scalar's value, or None if only a run can tell."""
        is_given = self.op is VARIABLE and self.facts.is_scalar and self.trace is None
        return self.data if is_given else self.facts.value


def scalar_of(number: Any, dtype: Dtype) -> Any:
    """As the IR holds it."""
    with np.errstate(over="ignore"):
        return float(number) if dtype == FLOAT64 else dtype.type(number)


def literal(value: Constant | None) -> Recorded:
    return Recorded(LITERAL, (), Facts.constant(value))


def variable(data: Any, facts: Facts) -> Recorded:
    return Recorded(VARIABLE, (), facts, data)


def apply(op: Operator, *operands: Recorded | Constant | None) -> Recorded:
    inputs = tuple([item if isinstance(item, Recorded) else literal(item) for item in operands])
    first = inputs[0]
    if op is TRANSPOSE is first.op or (
        op is AS_SCALAR and first.op is BROADCAST and first.inputs[0].facts.is_scalar
    ):
        return first.inputs[0]
    node = Recorded(op, inputs, op.infer(*inputs))
    if node.facts.scalar_type is bool:  # a comparison of Python's floats, which must not be added as an int
        return apply(AS_FLOAT, node) if node.value is None else literal(float(node.value))
    return node if node.value is None else literal(node.value)


def relaid(node: Recorded, sizes: tuple[int, ...]) -> Recorded:
    """The same cells, in C order, under other sizes."""
    while node.facts.sizes != sizes and (node.op is RESHAPE or (node.op is TRANSPOSE and 1 in node.shape)):
        node = node.inputs[0]
    return known_to_be(Recorded, laid_out(apply, node, sizes))


def unordered(node: Recorded) -> Recorded:
    """The node whose cells this one only reshapes or transposes."""
    while node.op is RESHAPE or isinstance(node.op, Transpose):
        node = node.inputs[0]
    return node


def cast(node: Recorded, dtype: Dtype) -> Recorded:
    """As `astype` converts. It goes beneath a transpose, which products and the algebra must see."""
    if node.facts.dtype == dtype:
        return node
    if node.op is TRANSPOSE:
        return apply(TRANSPOSE, cast(node.inputs[0], dtype))
    if isinstance(node.op, Iota) and dtype in (INT64, FLOAT64):
        return apply(Iota(dtype), *node.inputs)
    if isinstance(node.op, CheckedCast) and dtype.kind in "fc":  # a float holds what the int may not
        (source,) = node.inputs
        return cast(apply(AS_FLOAT, source) if source.facts.is_scalar else source, dtype)
    if node.is_variable and node.known is not None:
        return variable(Cast(dtype).reference(node.known), Facts.tensor((), dtype))
    is_real_scalar = node.facts.is_scalar and node.facts.dtype.kind != "c" and not node.is_literal
    return apply(AS_FLOAT if is_real_scalar and dtype == FLOAT64 else Cast(dtype), node)


def in_order(roots: list[Recorded], stop: Container[Node] = ()) -> list[Recorded]:
    """The roots and all that they depend on, as they were recorded, not looking behind those in `stop`."""
    return known_to_be(list[Recorded], reachable(roots, stop))


def flatten(
    outputs: Mapping[str, Recorded], name_of: Callable[[Recorded], str], given: Container[Node] = ()
) -> FlatGraph:
    """Its variables have only a rank and a dtype, so that it serves data of other sizes and storages.

    The nodes that are `given` become variables too.
    """
    lines: dict[Line, int] = {}
    numbers: dict[Recorded, int] = {}
    for node in in_order(list(outputs.values()), given):
        if node.is_literal:
            line = Line.of(Literal(node.value))
        elif node.is_variable or node in given:
            line = Line.of(Variable(name_of(node), _unsized(node.facts)))
        elif type(node.op) is Mark:
            numbers[node] = numbers[node.inputs[0]]
            continue
        else:
            line = Line(node.op, tuple([numbers[source] for source in node.inputs]), None, node.span)
        numbers[node] = lines.setdefault(line, len(lines))
    return FlatGraph(tuple(lines), tuple([(name, numbers[node]) for name, node in outputs.items()]))


def _unsized(facts: Facts) -> Facts:
    """A value that only DML has, such as a string or a frame, is left to the block's guards."""
    is_numeric = facts.is_tensor or (facts.is_scalar and facts.scalar_type not in (bool, int, str))
    return Facts.tensor((None,) * facts.rank, facts.dtype, None) if is_numeric else Facts()


def are_alike(a: Recorded, b: Recorded) -> bool:
    """Whether two nodes are the same expression of the same data."""
    pending, seen = [(a, b)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is not b and pair not in seen:
            same_leaf = a.data is b.data and a.facts.sizes == b.facts.sizes
            if not (a.op == b.op and len(a.inputs) == len(b.inputs) and repr(a.known) == repr(b.known)):
                return False
            if a.known is None and not same_leaf:
                return False
            seen.add(pair)
            pending += zip(a.inputs, b.inputs)
    return True
