"""Operators that only the optimiser introduces, to check at run time what a rewrite took for granted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np

from matfuse.ir import Facts, Graph, Node, Operator
from matfuse.ir.flat import FlatGraph
from matfuse.ops.definition import operator
from matfuse.values import Sparse, Value
from matfuse.values.encoded import decoded

VALUE = "%value"  # what the long way assigns
LINE_ALLOWANCE = 4  # a line of a sample has few cells, so it may seem to cancel that many times more

CELL_ALLOWANCE = 10  # and a single cell that many
FEW_CELLS, TIMES_EXPECTED = 2, 4  # what chance explains is the sum of these


class Daring(IntEnum):
    """Which rewrites may be tried. When a check fails, the long way is less daring."""

    SAFE = 0  # those that need no check
    REGROUPING = 1  # also any order of a chain
    CAUTIOUS = 2  # also distributing over a sum, if that leaves no sum to cancel at the end
    BOLD = 3


@dataclass(frozen=True, repr=False)
class Checked(Operator):
    """Of `quick`, some conditions and some operands: `quick`, if all the conditions hold.

    Otherwise it is what the graph `long_way` makes of the operands, which are its variables `names`.
    With `has_mask`, a last input tells which cells of a vector the first condition has found sound.
    """

    long_way: FlatGraph
    names: tuple[str, ...]
    conditions: int
    daring: Daring  # of the long way
    has_mask: bool

    name, encoded_from = "checked", 1
    reads_cells, reads_part, cannot_grow, working_copies = False, True, True, 0

    def facts(self, *inputs: Facts) -> Facts:
        return inputs[0]

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0

    def reference(self, *values: Any) -> Any:
        quick, *others = values
        if all(others[: self.conditions]):
            return quick
        graph, found = Graph.of(self.long_way), dict[Node, Any]()
        operands = dict(zip(self.names, map(decoded, others[self.conditions :])))
        for node in graph.nodes:
            if node.is_leaf:
                found[node] = node.value if node.is_literal else operands[node.name]
            else:
                found[node] = node.op.reference(*[found[source] for source in node.inputs])
        return found[graph.outputs[VALUE]]

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        return f"checked({', '.join([texts[node] for node in inputs[: 1 + self.conditions]])})"


@operator(work=lambda result, limit, by_cell, signs, *terms: len(terms) * max(term.cells for term in terms))
def KEEPS_DIGITS(limit: float, by_cell: bool, signs: str, *terms: Value) -> bool:
    """Whether a sum of terms, which may broadcast, is at least `1 / limit` of the largest of them.

    That is asked of the whole, and of each row or column along which a vector is repeated. With `by_cell`,
    no more cells may cancel than chance explains, since a mask or weights may keep only those.
    """
    with np.errstate(all="ignore"):
        cells = [
            np.array(x.to_dense() if isinstance(x, Sparse) else x, np.float64, copy=None, ndmin=2)
            for x in terms
        ]
        total: Any = sum([each if sign == "+" else -each for sign, each in zip(signs, cells)])
        if not limit * _size(total) >= max(map(_size, cells)) or not np.isfinite(total).all():
            return False
        for vector in cells:
            if vector.size > 1 and 1 in vector.shape and 1 not in total.shape:
                lines = np.abs(total).max(vector.shape.index(1), keepdims=True)
                # A line of zeros, as of a constant column less its mean, has no digits to lose.
                if np.any((LINE_ALLOWANCE * limit * lines < np.abs(vector)) & (lines > 0)):
                    return False
        return not (by_cell and _many_cancel(total, cells, limit))


def _many_cancel(total: Any, terms: list[Any], limit: float) -> bool:
    """By chance, the share of cells that keep less than `r` of their terms is under `limit * r`.

    A cell does not count if it is 0 in every term that does not broadcast, as a missing one is.
    """
    fullest = [np.abs(term) for term in terms if term.shape == total.shape] or [np.abs(total)]
    sizes = reduce(np.maximum, fullest)
    counted = (sizes > 0) & (total != 0)
    kept = np.abs(total[counted]) / sizes[counted]
    least = np.sort(kept[kept < 1 / (CELL_ALLOWANCE * limit)])
    few = min(FEW_CELLS, 0.9 * len(kept))  # a sparse sample may have only one or two
    explained = few + TIMES_EXPECTED * len(kept) * limit * least
    return bool((np.arange(1, len(least) + 1) > explained).any())


def _size(cells: Any) -> float:
    """The root of the mean square."""
    return (
        float(largest * np.sqrt(np.mean((cells / largest) ** 2))) if (largest := np.abs(cells).max()) else 0.0
    )
