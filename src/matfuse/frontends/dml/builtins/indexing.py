"""`X[top:bottom, left:right]`, to read and to assign: DML's checked bounds, turned into a window."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from matfuse.ir import Facts, Kind, Node, NodeBuilder
from matfuse.ir.facts import Size
from matfuse.ops.core.basics import size_node
from matfuse.ops.core.update import UPDATE, require_fit, updated
from matfuse.ops.core.view import SLICE, part_of
from matfuse.ops.definition import Builtin
from matfuse.ops.library.bounds import BOUNDS, Range, extent, to_range
from matfuse.ops.signature import Parameter, facts_of
from matfuse.values import Matrix, Tensor

TARGET = Parameter.of("target", Matrix)
SIDES = ("row", "column")


class Indexing(Builtin):
    """The last four inputs are the bounds. A single index is the same node twice, and an omitted one None."""

    reads_part = cannot_grow = expands_at_any_size = True

    def window(self, build: NodeBuilder, X: Node, bounds: Sequence[Node]) -> list[Node]:
        window = []
        for axis, (side, low, high) in enumerate(zip(SIDES, bounds[::2], bounds[1::2])):
            if low.facts.kind is Kind.NOTHING:
                window += [low, low]
                continue
            size = size_node(build, X, axis)
            window.append(build.add(Range(side, "start"), low, high, size))
            window.append(
                build.literal(1) if low is high else build.add(Range(side, "count"), low, high, size)
            )
        return window

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        X, *value, top, bottom, left, right = [texts[node] for node in inputs]
        where = ", ".join(
            low if low == high else f"{low}:{high}" for low, high in ((top, bottom), (left, right))
        )
        return f"({X}[{where}] <- {value[0]})" if value else f"{X}[{where}]"


class Index(Indexing):
    name = "[]"
    working_copies = 0
    parameters = (TARGET, *BOUNDS)
    doc = "A rectangle of a matrix: `X[top:bottom, left:right]`."

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        return part_of(inputs[0], _extents(*inputs))

    def infer(self, *inputs: Node) -> Facts:
        X, *bounds = inputs
        sizes = zip(super().infer(*inputs).sizes, bounds[::2], bounds[1::2])
        return part_of(
            X.facts, tuple([1 if low is high and not low.is_literal else size for size, low, high in sizes])
        )

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node:
        X, *bounds = inputs
        return build.add(SLICE, X, *self.window(build, X, bounds))

    def reference(self, *values: Any) -> Any:
        X, *bounds = values
        if type(X) is not np.ndarray:
            self.check_kinds([facts_of(X)])
        return SLICE(X, *_checked_window(X, *bounds))


class LeftIndex(Indexing):
    name = "[]="
    parameters = (TARGET, Parameter.of("value", Matrix | float), *BOUNDS)
    doc = "A matrix with one rectangle replaced: `X[top:bottom, left:right] = value`."

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, value, *bounds = inputs
        if value.kind is not Kind.UNKNOWN:
            require_fit(value, _extents(X, *bounds))
        return updated(X, value)

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        X, value, *bounds = inputs
        window = self.window(build, X, bounds)
        if value.facts.is_scalar and not all(count.is_literal for count in window[1::2]):
            return None  # only DML refuses to fill several cells with it
        return build.add(UPDATE, X, value, *window)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return UPDATE.work(result, *inputs)

    def reference(self, *values: Any) -> Tensor:
        self.check_kinds([facts_of(values[0])])
        return UPDATE.reference(*self._arguments(*values))

    def bind_in_place(self) -> Callable[..., Any]:
        return lambda *values: UPDATE.overwrite(*self._arguments(*values))

    def _arguments(self, X: Matrix, value: Any, *bounds: Any) -> tuple[Any, ...]:
        window = _checked_window(X, *bounds)
        shape = value.shape if type(value) is np.ndarray else (1, 1) if type(value) in (int, float) else None
        if shape != window[1::2]:
            self.check_kinds([facts_of(X), facts_of(value)])
            require_fit(facts_of(value), window[1::2])
        return X, value, *window


def _extents(X: Facts, top: Facts, bottom: Facts, left: Facts, right: Facts) -> tuple[Size, Size]:
    rows, cols = X.sizes or (None, None)
    return extent(top, bottom, rows, "row"), extent(left, right, cols, "column")


def _checked_window(X: Matrix, top: Any, bottom: Any, left: Any, right: Any) -> tuple[int, ...]:
    r0, r1 = to_range(top, bottom, X.shape[0], "row")
    c0, c1 = to_range(left, right, X.shape[1], "column")
    return r0, r1 - r0, c0, c1 - c0


INDEX = Index()
INDEX.register(["[]"])
LEFT_INDEX = LeftIndex()
LEFT_INDEX.register(["[]="])
