"""From the nodes of one scan to its recipe.

Each node is computed in the space where its reader needs it. A sparse reader asks for its operands on its own
pattern, and that request travels down through cellwise work until it meets a product, which becomes dot
products, or a stored matrix, which is sampled. Every weighted form follows from that alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from matfuse.ir import Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Axis, Reduce
from matfuse.plan import cost, roles
from matfuse.plan.fusion import DENSEST_SAMPLE
from matfuse.plan.recipe import COLUMN_SPACE, SCALAR_SPACE, Do, Instruction, Recipe, Space
from matfuse.plan.roles import Operand, is_sparse

NARROWEST_HALVED = 12  # a narrower symmetric product is a single register block anyway

Support = tuple[Node, ...]  # sparse inputs, in program order, outside whose cells a value is constant


class Condition(NamedTuple):
    """The recipe is right only if `op` gives zero here. None stands for a zero, a number for that input."""

    op: Cellwise
    operands: tuple[int | None, ...]


class Lowered:
    """A recipe, and the sizes and inputs of this use of it."""

    def __init__(
        self, nodes: tuple[Node, ...], outputs: tuple[Node, ...], share: Mapping[Node, float]
    ) -> None:
        self.inside = set(nodes)
        self.inputs: list[tuple[Node, bool]] = list(
            dict.fromkeys(
                (source, tiled)
                for node in nodes
                for source, tiled, _ in roles.operands(node)[: None if _reads_all_inputs(node) else 1]
                if source not in self.inside
            )
        )
        self.widths = [1]
        self.column_offsets: list[int] = []
        self._nodes, self._outputs, self._share = nodes, outputs, share
        self._instructions: list[Instruction] = []
        self._made: dict[object, int] = {}

    @cached_property
    def recipe(self) -> Recipe:
        for node in self._outputs:
            value = self._natural(node)
            self._add(Do.OUTPUT, self._space(value), value)
        return tuple(self._instructions)

    @property
    def arithmetic_seconds(self) -> float:
        halved = [
            n for n in self._nodes if n.op is MATMUL and roles.sums_over_rows(n) and roles.is_symmetric(n)
        ]
        seconds = cost.fused_seconds(self._nodes, self._share) - cost.fused_seconds(halved, self._share) / 2
        if sum(is_sparse(node) for node, _ in self.inputs) < 2:
            return seconds
        entries: dict[int | None, float] = {}  # in each pattern
        for at, (do, space, arguments, detail) in enumerate(self.recipe):
            if do is Do.PATTERN:
                entries[at] = self.inputs[detail][0].facts.stored
            elif do in (Do.MERGE, Do.LOOK_UP):
                sides = arguments if do is Do.MERGE else (space.pattern, self._space(arguments[0]).pattern)
                entries[at] = sum(entries[side] for side in sides)
                seconds += entries[at] * cost.SECONDS_PER_MERGED_ENTRY
        return seconds

    @property
    def template(self) -> str:
        kinds = {instruction.do for instruction in self.recipe}
        return "merge" if kinds & {Do.MERGE, Do.LOOK_UP} else "non-zeros" if Do.PATTERN in kinds else "rows"

    @cached_property
    def conditions(self) -> list[Condition]:
        """What the facts only guessed: that these scalars and divisors keep a sparse operand's zeros."""
        conditions = []
        for node in self._nodes:
            if isinstance(node.op, Cellwise) and is_sparse(node) and not self._absorbing(node):
                others = [each for each in roles.operands(node) if not _is_full_sparse(each.node, node)]
                if not all(each.node.is_literal or each.node in self.inside for each in others):
                    positions = [
                        self._position(each) if each in others else None for each in roles.operands(node)
                    ]
                    conditions.append(Condition(node.op, tuple(positions)))
        return conditions

    # Values

    def _natural(self, node: Node) -> int:
        """The node in the space in which it is stored."""
        return self._on(node, self._support(node)) if is_sparse(node) else self._dense(node)

    def _dense(self, node: Node) -> int:
        if node not in self._made:
            self._made[node] = self._make_dense(node)
        return self._made[node]

    def _make_dense(self, node: Node) -> int:
        space = self._dense_space(node)
        if is_sparse(node):
            return self._add(Do.SPREAD, space, self._natural(node))
        if node not in self.inside:
            return self._add(Do.TILE, space, detail=self._position(Operand(node, True)))
        operands = roles.operands(node)
        first = operands[0].node
        if isinstance(node.op, Cellwise):
            return self._add(Do.MAP, space, *map(self._broadcast, operands), detail=(node.op, ()))
        if isinstance(node.op, Reduce):
            return self._fold(node.op, first)
        if node.op is not MATMUL:
            left = node.inputs[3].value
            self.column_offsets.append(left or 0)
            return self._add(Do.COLUMNS, space, self._dense(first), detail=len(self.column_offsets) - 1)
        if roles.sums_over_rows(node):
            A, B = self._natural(first), self._natural(operands[1].node)
            return self._add(
                Do.ACCUMULATE,
                space,
                A,
                B,
                detail=node.shape[1] > NARROWEST_HALVED and roles.is_symmetric(node),
            )
        return self._add(
            Do.MULTIPLY, space, self._natural(first), self._whole(operands[1], operands[1].flipped)
        )

    def _broadcast(self, operand: Operand) -> int:
        """An operand of dense cellwise work."""
        if operand.tiled:
            return self._dense(operand.node)
        if operand.node.facts.cells == 1:
            return self._once(Do.SCALAR, SCALAR_SPACE, detail=self._position(operand))
        return self._once(Do.ROW, self._dense_space(operand.node), detail=self._position(operand))

    def _whole(self, operand: Operand, flipped: bool) -> int:
        width = self._width(operand.node.shape[0 if flipped else 1])
        return self._once(Do.WHOLE, Space(width), detail=(self._position(operand), flipped))

    def _fold(self, op: Reduce, cells: Node) -> int:
        space = {Axis.ALL: SCALAR_SPACE, Axis.ROW: COLUMN_SPACE, Axis.COL: self._dense_space(cells)}[op.axis]
        if support := self._support(cells):
            return self._add(Do.FOLD, space, self._on(cells, support), self._background(cells), detail=op)
        return self._add(Do.FOLD, space, self._dense(cells), detail=op)

    def _background(self, node: Node) -> int:
        """The value that a node has everywhere outside its support."""
        if is_sparse(node):
            return self._once(Do.ZERO, SCALAR_SPACE)
        if node.facts.is_scalar:
            return self._broadcast(Operand(node, False))
        if (key := (node, "background")) not in self._made:
            self._made[key] = self._add(
                Do.MAP, SCALAR_SPACE, *map(self._background, node.inputs), detail=(node.op, ())
            )
        return self._made[key]

    # Patterns

    def _support(self, node: Node) -> Support:
        """Empty if the node may take many values outside every sparse input's cells."""
        return self._supports.get(node, (node,) if is_sparse(node) else ())

    @cached_property
    def _supports(self) -> dict[Node, Support]:
        supports: dict[Node, Support] = {}
        for node in self._nodes:
            parts = [supports.get(source, (source,) if is_sparse(source) else ()) for source in node.inputs]
            if not isinstance(node.op, Cellwise) or node.shape[1] == 1:
                parts = []
            elif absorbing := self._absorbing(node):
                parts = [parts[min(absorbing, key=lambda position: node.inputs[position].facts.density)]]
            elif is_sparse(node):
                parts = [part for part, source in zip(parts, node.inputs) if _is_full_sparse(source, node)]
            elif not all(
                s.facts.is_scalar or (p and s.shape == node.shape) for p, s in zip(parts, node.inputs)
            ):
                parts = []
            supports[node] = tuple(
                sorted({leaf for part in parts for leaf in part}, key=attrgetter("serial"))
            )
        return supports

    def _pattern(self, support: Support) -> int:
        *rest, last = support
        space = self._dense_space(last)
        single = self._once(Do.PATTERN, space, detail=self._position(Operand(last, True)))
        return self._once(Do.MERGE, space, self._pattern(tuple(rest)), single) if rest else single

    def _on(self, node: Node, support: Support) -> int:
        """The node's values at the cells of a union of patterns."""
        if (node, support) not in self._made:
            self._made[node, support] = self._make_on(node, support)
        return self._made[node, support]

    def _make_on(self, node: Node, support: Support) -> int:
        pattern = self._pattern(support)
        space = Space(self._space(pattern).width, pattern)
        is_cellwise = node in self.inside and isinstance(node.op, Cellwise)
        if is_sparse(node):
            own = self._support(node)
            if own == support and not is_cellwise:
                return self._add(Do.STORED, space, pattern)
            if own != support and not (is_cellwise and self._is_within(node, support)):
                return self._move(self._on(node, own), own, support)
        if is_cellwise:
            arguments = [self._operand_on(operand, node, support, space) for operand in roles.operands(node)]
            exact = {at for at, made in enumerate(arguments) if self._instructions[made].do is Do.STORED}
            absorbing = tuple(position for position in self._absorbing(node) if position not in exact)
            return self._add(Do.MAP, space, *arguments, detail=(node.op, absorbing))
        if node in self.inside and node.op is MATMUL:
            U, V = roles.operands(node)
            if not is_sparse(U.node) and sum(leaf.facts.density for leaf in support) < DENSEST_SAMPLE:
                return self._add(Do.DOTS, space, self._dense(U.node), self._whole(V, not V.flipped))
        return self._add(Do.SAMPLE, space, self._dense(node))

    def _operand_on(self, operand: Operand, reader: Node, support: Support, space: Space) -> int:
        if operand.tiled and operand.node.shape == reader.shape:
            return self._on(operand.node, support)
        value = self._broadcast(operand)
        return value if self._space(value) == SCALAR_SPACE else self._once(Do.SAMPLE, space, value)

    def _is_within(self, node: Node, support: Support) -> bool:
        """Whether its operands are all at hand in the union, so that it needs no merge of its own."""
        matrices = [source for source in node.inputs if source.facts.is_matrix]
        return all(
            _is_full_sparse(each, node) and set(self._support(each)) <= set(support) for each in matrices
        )

    def _move(self, values: int, own: Support, support: Support) -> int:
        """From one pattern to another: through the merges that made the union, or else by a search."""
        pattern = self._pattern(support)
        space = Space(self._space(pattern).width, pattern)
        if len(support) > 1 and own == support[-1:]:
            return self._add(Do.PLACE, space, values, detail=1)
        if not set(own) <= set(support[:-1]):
            return self._add(Do.LOOK_UP, space, values)
        earlier = values if own == support[:-1] else self._move(values, own, support[:-1])
        return self._add(Do.PLACE, space, earlier, detail=0)

    @staticmethod
    def _absorbing(node: Node) -> list[int]:
        assert isinstance(node.op, Cellwise)
        return [position for position in node.op.absorbs if _is_full_sparse(node.inputs[position], node)]

    # Bookkeeping

    def _add(self, do: Do, space: Space, *arguments: int, detail: Any = None) -> int:
        self._instructions.append(Instruction(do, space, arguments, detail))
        return len(self._instructions) - 1

    def _once(self, do: Do, space: Space, *arguments: int, detail: Any = None) -> int:
        if (key := Instruction(do, space, arguments, detail)) not in self._made:
            self._made[key] = self._add(do, space, *arguments, detail=detail)
        return self._made[key]

    def _space(self, value: int) -> Space:
        return self._instructions[value].space

    def _dense_space(self, node: Node) -> Space:
        return Space(self._width(node.shape[1]))

    def _width(self, columns: int) -> int:
        if columns not in self.widths:
            self.widths.append(columns)
        return self.widths.index(columns)

    def _position(self, operand: Operand) -> int:
        return self.inputs.index((operand.node, operand.tiled))


def _is_full_sparse(operand: Node, reader: Node) -> bool:
    return is_sparse(operand) and operand.shape == reader.shape


def _reads_all_inputs(node: Node) -> bool:
    return isinstance(node.op, Cellwise) or node.op is MATMUL
