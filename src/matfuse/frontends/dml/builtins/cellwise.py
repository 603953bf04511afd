"""Offering a map to DML, whose rule for broadcasting is narrower than the IR's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
from matfuse.ir.facts import known_unequal
from matfuse.ops.core.basics import size_node
from matfuse.ops.core.map import Cellwise, shapes_mismatch
from matfuse.ops.core.view import BROADCAST
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import SCALARS, describe, facts_of
from matfuse.support.errors import ArgumentError

ARITHMETIC = frozenset({"+", "-", "*", "/", "^", "%%", "%/%"})


class RightBroadcast(Builtin):
    """A binary map under DML's rule: only the right operand may be the smaller matrix."""

    is_cellwise = expands_at_any_size = True

    def __init__(self, cellwise: Cellwise) -> None:
        self.cellwise = cellwise
        self.name, self.parameters, self.doc = cellwise.name, cellwise.parameters, cellwise.doc
        self.likely_constants = cellwise.likely_constants

    @property
    def key(self) -> tuple[str, str]:
        module, name = self.cellwise.key
        return module, f"DML {name}"

    def facts(self, *inputs: Facts) -> Facts:
        a, b = inputs
        if not (a.is_matrix and b.is_matrix):
            if (
                self.name in ARITHMETIC
                and (a.is_matrix or b.is_matrix)
                and bool in (a.scalar_type, b.scalar_type)
            ):
                raise ArgumentError(
                    f"cannot apply `{self.name}` to {describe(a)} and {describe(b)}",
                    hint="as.double() makes a boolean a number",
                )
            return self.cellwise.facts(a, b)
        if (known_unequal(a.rows, b.rows) and b.rows != 1) or (known_unequal(a.cols, b.cols) and b.cols != 1):
            raise shapes_mismatch(self.name, a, b)
        return self.cellwise.facts(a, b)._replace(sizes=a.sizes)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return self.cellwise.index_maps(result, *inputs)

    def reference(self, *values: Any) -> Any:
        a, b = values
        if type(a) in SCALARS and type(b) in SCALARS:
            return self.cellwise.scalar(a, b)
        if type(a) is not np.ndarray or not (
            type(b) is float or (type(b) is np.ndarray and a.shape == b.shape)
        ):
            self.facts(facts_of(a), facts_of(b))
        return self.cellwise.on_tensors(a, b)

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node:
        a, b = inputs
        narrow = [mine == 1 != theirs for mine, theirs in zip(a.facts.sizes, b.facts.sizes)]
        if any(narrow):  # a symbolic size must turn out to be 1, or the map would broadcast `a`
            sizes = [
                build.literal(1) if is_one else size_node(build, b, at) for at, is_one in enumerate(narrow)
            ]
            b = build.add(BROADCAST, b, *sizes)
        return build.add(self.cellwise, a, b)


def offer(op: Cellwise, names: str = "") -> Cellwise:
    """Let DML call it by any of the space-separated `names`; by default, by its own."""
    (RightBroadcast(op) if len(op.parameters) == 2 else op).register(names.split() or [op.name])
    return op


def cellwise(name: str, formula: Callable[..., Any], doc: str, **properties: Any) -> Cellwise:
    """Define a map, with the properties that `Cellwise` lists, and offer it to DML."""
    return offer(Cellwise(name, formula, doc, **properties))
