"""What must be finite for the IR's answer to be NumPy's.

The IR may take 0 * NaN for 0, and leaves out work that nothing reads. A region's inputs are finite, so a NaN
can come only from the likes of a logarithm. Where that meets a product, its sum becomes one more result.
"""

from __future__ import annotations

import math

from matfuse.frontends.numpy.nodes import Recorded, apply, cast, in_order, unordered
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core import arithmetic as core
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.core.contract import Contract
from matfuse.ops.core.gather import Gather, Indexed
from matfuse.ops.core.map import Cast
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.reduce import MAX, MIN, SUM
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.linalg.solvers import SOLVE

MOST_COLUMNS = 32
# Finite operands give these a finite result, unless it overflows.
TOTAL = frozenset({
    core.ADD, core.SUBTRACT, core.MULTIPLY, core.DIVIDE, core.NEGATE, core.SQUARE, core.ABS, core.MINIMUM,
    core.MAXIMUM, core.IF_ELSE, core.KEEP, core.TANH, core.SIN, core.COS,
})  # fmt: skip


class Doubts:
    def __init__(self) -> None:
        self.required: list[Recorded] = []
        self.may_raise: list[list[Recorded]] = []  # the results of each solver, and of `average`
        self.doubtful: set[Recorded] = set()  # which may not be finite, even if all the checks are
        self.masked: set[Recorded] = set()  # maps that SciPy too computes only at the stored cells
        self.foreign: set[Recorded] = set()  # those of a gradient, which has the IR's meaning in any case

    def checks(self, outputs: list[Recorded], results: list[Recorded]) -> list[Recorded]:
        """Numbers that must be finite. `results` are all that the steps computed, read or not."""
        read = set(in_order(outputs))
        unread = [nodes[0] for nodes in self.may_raise if nodes and read.isdisjoint(map(unordered, nodes))]
        checked, doubtful = [*self.required, *unread], self.doubtful
        for node in in_order([*outputs, *checked]):
            operands = [source for source in node.inputs if source in doubtful]
            if node in self.foreign:
                checked += [source for source in operands if source not in self.foreign]
                doubtful.add(node)
                continue
            if node in self.masked:
                checked += [node] * bool(operands or _divides(node) or _is_partial(node))
                continue
            if _divides(node):
                checked.append(apply(core.DIVIDE, 1.0, cast(node.inputs[1], FLOAT64)))
            if operands and _may_hide(node):
                checked += operands
            elif (operands or _is_partial(node)) and not node.op.gives_mask:
                doubtful.add(node)
        for node in in_order(results):
            if isinstance(node.op, Indexed) and node not in self.foreign:
                checked += _bounds(node)
        return [node if node.facts.is_scalar else apply(SUM, node) for node in dict.fromkeys(checked)]


def only_solved(nodes: list[Recorded]) -> dict[Recorded, list[Recorded]]:
    """The inputs that are only the matrices of systems with few right-hand sides, each with its solutions.

    A factorisation leaves a matrix that is not finite to NumPy, so it is enough to test those.
    """
    solutions: dict[Recorded, list[Recorded]] = {node: [] for node in nodes if node.is_variable}
    for node in nodes:
        for at, source in enumerate(node.inputs if node.op is not TRANSPOSE else ()):
            matrix = source.inputs[0] if source.op is TRANSPOSE else source
            if node.op is SOLVE and at == 0 and node.shape[1] <= MOST_COLUMNS and matrix in solutions:
                solutions[matrix].append(node)
            else:
                solutions.pop(matrix, None)
    return {matrix: found for matrix, found in solutions.items() if found and not matrix.facts.sparse}


def _divides(node: Recorded) -> bool:
    return node.op is core.DIVIDE and not (node.inputs[1].is_literal and node.inputs[1].value)


def _is_partial(node: Recorded) -> bool:
    if node.is_leaf:
        return node.is_literal and isinstance(node.value, float) and not math.isfinite(node.value)
    if node.op is core.POWER:
        return node.inputs[1].value not in range(64)
    if node.op.is_cellwise:
        return node.op not in TOTAL and not isinstance(node.op, Cast)
    return node.facts.is_scalar and not isinstance(node.op, Primitive) and node.op is not AS_SCALAR


def _may_hide(node: Recorded) -> bool:
    if node.op in (core.MULTIPLY, core.DIVIDE):
        return not any(each.is_literal and each.value and not _is_partial(each) for each in node.inputs)
    return isinstance(node.op, Contract) or not (node.op.is_cellwise or isinstance(node.op, Primitive))


def _bounds(node: Recorded) -> list[Recorded]:
    """Square roots, which are NaN if an index is out of range. The IR may pick from only some of them."""
    assert isinstance(node.op, Indexed)
    found = []
    for axis, index in zip(node.op.axes, node.inputs[1 if isinstance(node.op, Gather) else 2 :]):
        size = float(node.inputs[0].shape[axis])
        lowest, highest = (cast(apply(extreme, unordered(index)), FLOAT64) for extreme in (MIN, MAX))
        room = apply(core.MINIMUM, apply(core.ADD, lowest, size), apply(core.SUBTRACT, size - 1, highest))
        found.append(apply(core.SQRT, room))
    return found
