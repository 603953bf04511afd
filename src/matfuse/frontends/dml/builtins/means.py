"""Means: a sum and a division."""

from __future__ import annotations

from typing import Any

from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ops.core.arithmetic import DIVIDE, MAXIMUM
from matfuse.ops.core.basics import LENGTH, size_node
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM, Reduce
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import facts_of


class Mean(Builtin):
    parameters = Reduce.parameters
    cannot_grow = expands_at_any_size = True

    def __init__(self, names: list[str], total: Reduce, doc: str) -> None:
        self.name, self.total, self.doc = names[0], total, doc
        self.register(names)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        return self.total.facts(*inputs)

    def reference(self, *values: Any) -> Any:
        self.check_kinds([facts_of(values[0])])
        return DIVIDE.reference(self.total.compute(values[0]), self._divisor(values[0].shape))

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node:
        total = build.add(self.total, *inputs)
        if inputs[0].facts.is_sized:
            return build.add(DIVIDE, total, build.literal(self._divisor(inputs[0].shape)))
        count = build.add(LENGTH, *inputs)
        if self.total.axes:
            count = build.add(MAXIMUM, size_node(build, inputs[0], self.total.axes[0]), build.literal(1))
        return build.add(DIVIDE, total, count)

    def _divisor(self, shape: tuple[int, ...]) -> float:
        # The mean of no cells is NaN, but that of an empty row or column is 0.
        return float(self.total.count(shape) or self.total is not SUM)


MEAN = Mean(["mean", "avg"], SUM, "The mean of all cells.")
ROW_MEANS = Mean(["rowMeans"], ROW_SUMS, "The mean of each row.")
COL_MEANS = Mean(["colMeans"], COL_SUMS, "The mean of each column.")
