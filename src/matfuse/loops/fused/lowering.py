"""From a fused step to its tile program.

Each node is computed in the space where its reader needs it. A sparse reader asks for its operands on its own
pattern, and that demand travels down through maps until it meets a product, which becomes dot products, or a
stored matrix, which is sampled. Every weighted form follows from that alone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from matfuse.ir import Node
from matfuse.ir.facts import Dtype
from matfuse.loops.fused.tile_program import SCALAR_SPACE, Instruction, Opcode, Over, Space, TileProgram
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.decode import DECODE
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.pad import PAD
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import Transpose, View
from matfuse.plan import Fused
from matfuse.plan.fusion import DENSEST_SAMPLE
from matfuse.plan.supports import Support, absorbing_positions, is_full_sparse
from matfuse.plan.tiled_forms import Operand, is_sparse

NARROWEST_HALVED = 12  # a narrower symmetric product is a single register block anyway


class Condition(NamedTuple):
    """The program is right only if `op` gives zero here. None stands for a zero, a number for that input."""

    op: Cellwise
    dtype: Dtype
    operands: tuple[int | None, ...]


class Lowered(NamedTuple):
    """A tile program, and the sizes of this use of it."""

    program: TileProgram
    widths: list[int]
    view_strides: list[int]
    conditions: list[Condition]


def lower(step: Fused) -> Lowered:
    lowering = _Lowering(step)
    return Lowered(tuple(lowering.program), lowering.widths, lowering.view_strides, lowering.conditions())


class _Lowering:
    def __init__(self, step: Fused) -> None:
        self.step, self.inside, self.support = step, set(step.nodes), step.supports.of
        self.program: list[Instruction] = []
        self.widths = [1]
        self.view_strides: list[int] = []
        self._made: dict[object, int] = {}
        for node in step.outputs:
            value = self._natural(node)
            self._add(Instruction(Opcode.OUTPUT, self._space(value), node.facts.dtype, (value,)))

    def conditions(self) -> list[Condition]:
        """What the facts only guessed: that these scalars and divisors keep a sparse operand's zeros."""
        conditions = []
        for node in self.step.nodes:
            if isinstance(node.op, Cellwise) and is_sparse(node) and not absorbing_positions(node):
                operands = self.step.forms[node].operands
                others = [each for each in operands if not is_full_sparse(each.node, node)]
                if not all(each.node.is_literal or each.node in self.inside for each in others):
                    places = [self._place(each) if each in others else None for each in operands]
                    conditions.append(Condition(node.op, node.facts.dtype, tuple(places)))
        return conditions

    # Values

    def _natural(self, node: Node) -> int:
        """The node in the space in which it is stored."""
        return self._on(node, self.support(node)) if is_sparse(node) else self._dense(node)

    def _dense(self, node: Node) -> int:
        if node not in self._made:
            self._made[node] = self._add(self._make_dense(node))
        return self._made[node]

    def _make_dense(self, node: Node) -> Instruction:
        space, dtype, op = self._dense_space(node), node.facts.dtype, node.op
        if is_sparse(node):
            return Instruction(Opcode.SPREAD, space, dtype, (self._natural(node),))
        if node not in self.inside:
            place = self._place(Operand(node, True))
            if node in self.step.strided:
                opcode = Opcode.PAD if op is PAD else Opcode.PACK
                return Instruction(opcode, space, dtype, place=place, flipped=isinstance(op, Transpose))
            return Instruction(Opcode.TILE, space, dtype, place=place)
        form = self.step.forms[node]
        first = form.operands[0].node
        if isinstance(op, Cellwise):
            arguments = tuple([self._broadcast(operand, dtype) for operand in form.operands])
            return Instruction(Opcode.MAP, space, dtype, arguments, op=op)
        if op is DECODE:
            return Instruction(Opcode.DECODE, space, dtype, place=self._place(form.operands[0]))
        if isinstance(op, Reduce):
            return self._fold(op, first, space)
        if isinstance(op, View):
            source, place = self._dense(first), len(self.view_strides)
            self.view_strides += _offset_and_strides(op, node)
            return Instruction(Opcode.VIEW, space, dtype, (source,), place)
        A, B = self._natural(first), form.operands[1]
        if form.fold is None:
            return Instruction(Opcode.MULTIPLY, space, dtype, (A, self._whole(B, B.flipped)))
        upper = node.shape[1] > NARROWEST_HALVED and self.step.is_halved(node)
        return Instruction(Opcode.ACCUMULATE, space, dtype, (A, self._natural(B.node)), upper=upper)

    def _broadcast(self, operand: Operand, dtype: Dtype) -> int:
        """An operand of a dense map. A Python number takes `dtype`."""
        if operand.tiled:
            return self._dense(operand.node)
        facts, place = operand.node.facts, self._place(operand)
        if facts.cells == 1:
            return self._once(Instruction(Opcode.SCALAR, SCALAR_SPACE, dtype, place=place))
        return self._once(Instruction(Opcode.ROW, self._dense_space(operand.node), dtype, place=place))

    def _whole(self, operand: Operand, flipped: bool) -> int:
        space, dtype = self._space_of((operand.node.shape[0 if flipped else 1],)), operand.node.facts.dtype
        return self._once(
            Instruction(Opcode.WHOLE, space, dtype, place=self._place(operand), flipped=flipped)
        )

    def _fold(self, op: Reduce, cells: Node, space: Space) -> Instruction:
        axis = op.axes[0] if op.axes else 0
        if not axis:
            over = Over.FIRST if op.axes else Over.ALL
        else:
            is_innermost = math.prod(cells.shape[axis + 1 :]) == 1 and (cells.shape[axis] > 1 or axis == 1)
            over = Over.LAST if is_innermost else Over.MIDDLE
        support = self.support(cells)
        arguments = (self._on(cells, support), self._background(cells)) if support else (self._dense(cells),)
        return Instruction(Opcode.FOLD, space, cells.facts.dtype, arguments, axis, op.fold, over=over)

    def _background(self, node: Node) -> int:
        """The value that a node has everywhere outside its support."""
        dtype = node.facts.dtype
        if is_sparse(node):
            return self._once(Instruction(Opcode.ZERO, SCALAR_SPACE, dtype))
        if (key := (node, "background")) not in self._made:
            assert isinstance(node.op, Cellwise)
            arguments = [
                self._broadcast(each, dtype) if each.node.facts.is_scalar else self._background(each.node)
                for each in self.step.forms[node].operands
            ]
            self._made[key] = self._add(
                Instruction(Opcode.MAP, SCALAR_SPACE, dtype, tuple(arguments), op=node.op)
            )
        return self._made[key]

    # Patterns

    def _pattern(self, support: Support) -> int:
        *rest, last = support
        space, place = self._dense_space(last), self._place(Operand(last, True))
        single = self._once(Instruction(Opcode.PATTERN, space, last.facts.dtype, place=place))
        if not rest:
            return single
        return self._once(Instruction(Opcode.MERGE, space, arguments=(self._pattern(tuple(rest)), single)))

    def _space_on(self, support: Support) -> Space:
        pattern = self._pattern(support)
        return self._space(pattern)._replace(pattern=pattern)

    def _on(self, node: Node, support: Support) -> int:
        """The node's values at the cells of a union of patterns."""
        if (node, support) not in self._made:
            self._made[node, support] = self._make_on(node, support)
        return self._made[node, support]

    def _make_on(self, node: Node, support: Support) -> int:
        space, dtype = self._space_on(support), node.facts.dtype
        is_map = node in self.inside and node.op.is_cellwise
        if is_sparse(node):
            own = self.support(node)
            if own == support and not is_map:
                return self._add(Instruction(Opcode.STORED, space, dtype, (self._pattern(support),)))
            if own != support and not (is_map and self._is_within(node, support)):
                return self._move(self._on(node, own), own, support)
        if is_map:
            assert isinstance(node.op, Cellwise)
            arguments = tuple(
                [self._operand_on(each, node, support) for each in self.step.forms[node].operands]
            )
            exact = {at for at, made in enumerate(arguments) if self.program[made].opcode is Opcode.STORED}
            absorbing = tuple([position for position in absorbing_positions(node) if position not in exact])
            return self._add(
                Instruction(Opcode.MAP, space, dtype, arguments, op=node.op, absorbing=absorbing)
            )
        if node in self.inside and node.op is MATMUL:
            U, V = self.step.forms[node].operands
            if not is_sparse(U.node) and sum(leaf.facts.density for leaf in support) < DENSEST_SAMPLE:
                factors = self._dense(U.node), self._whole(V, not V.flipped)
                return self._add(Instruction(Opcode.DOTS, space, dtype, factors))
        return self._add(Instruction(Opcode.SAMPLE, space, dtype, (self._dense(node),)))

    def _operand_on(self, operand: Operand, reader: Node, support: Support) -> int:
        if operand.tiled and operand.node.shape == reader.shape:
            return self._on(operand.node, support)
        value = self._broadcast(operand, reader.facts.dtype)
        if self._space(value) == SCALAR_SPACE:
            return value
        return self._once(Instruction(Opcode.SAMPLE, self._space_on(support), reader.facts.dtype, (value,)))

    def _is_within(self, node: Node, support: Support) -> bool:
        """Whether its operands are all at hand in the union, so that it needs no merge of its own."""
        tensors = [source for source in node.inputs if source.facts.is_tensor]
        return all(is_full_sparse(each, node) and set(self.support(each)) <= set(support) for each in tensors)

    def _move(self, values: int, own: Support, support: Support) -> int:
        """From one pattern to another: through the merges that made the union, or else by a search."""
        space, dtype = self._space_on(support), self.program[values].dtype
        if len(support) > 1 and own == support[-1:]:
            return self._add(Instruction(Opcode.PLACE, space, dtype, (values,), place=1))
        if not set(own) <= set(support[:-1]):
            return self._add(Instruction(Opcode.LOOK_UP, space, dtype, (values,)))
        earlier = values if own == support[:-1] else self._move(values, own, support[:-1])
        return self._add(Instruction(Opcode.PLACE, space, dtype, (earlier,), place=0))

    # Bookkeeping

    def _add(self, instruction: Instruction) -> int:
        self.program.append(instruction)
        return len(self.program) - 1

    def _once(self, instruction: Instruction) -> int:
        if instruction not in self._made:
            self._made[instruction] = self._add(instruction)
        return self._made[instruction]

    def _space(self, value: int) -> Space:
        return self.program[value].space

    def _dense_space(self, node: Node) -> Space:
        return self._space_of(node.shape[1:]) if node.facts.is_tensor else SCALAR_SPACE

    def _space_of(self, sizes: tuple[int, ...]) -> Space:
        self.widths += [size for size in dict.fromkeys((*sizes, math.prod(sizes))) if size not in self.widths]
        return Space(tuple(map(self.widths.index, sizes)), self.widths.index(math.prod(sizes)))

    def _place(self, operand: Operand) -> int:
        return self.step.reads.index((operand.node, operand.tiled))


def _offset_and_strides(op: View, view: Node) -> list[int]:
    """In cells, within one row of its operand. NumPy works them out, on a row that nothing reads."""
    X, *numbers = view.inputs
    shape = (1, *X.shape[1:])
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    row = np.lib.stride_tricks.as_strided(np.empty(1, np.int8), shape, strides)
    part = op.of_dense(row, *[number.value for number in numbers])
    return [part.ctypes.data - row.ctypes.data, *part.strides[1:]]
