"""The cell loop: any maps of one space, with their stores and folds, in one vector pass."""

from __future__ import annotations

from matfuse.loops.builder import Kernel
from matfuse.loops.fused.folds import Accumulator
from matfuse.loops.fused.frame import Frame
from matfuse.loops.fused.lookahead import cell_cost
from matfuse.loops.fused.tile_program import SCALAR_SPACE, Instruction, Opcode, Over, Space
from matfuse.loops.fused.tiles import is_one
from matfuse.loops.values import Size, Value, element_of
from matfuse.loops.vector_math import VectorMath

LONG_CHAIN = range(20, 100)  # the costs of inline formulas in which each step waits for the last
NARROWEST_CELL = 2  # bytes; more lanes than these fill would leave long remainders


def apply_formula(k: Kernel, instruction: Instruction, operands: list[Value]) -> Value:
    result: Value = instruction.op.formula(VectorMath(k, element_of(instruction.dtype)), *operands)
    for position in instruction.absorbing:
        result = k.where(operands[position] == 0, 0, result)
    return result


class CellLoop:
    def __init__(self, frame: Frame, members: list[int], space: Space) -> None:
        self.f, self.k, self.members, self.space = frame, frame.k, members, space
        self.program = program = frame.program
        sources = [source for at in members for source in program[at].arguments]
        self.operands = [source for source in dict.fromkeys(sources) if source not in members]
        self.folds = {over: [at for at in members if program[at].over is over] for over in Over}
        self.row_totals: dict[int, Accumulator] = {}
        self.cost = sum(cell_cost(program[at]) for at in members)
        widest = max(NARROWEST_CELL, *[program[at].dtype.itemsize for at in (*members, *self.operands)])
        self.register_lanes = self.k.lanes * 8 // widest
        # Two vectors at once give the processor something to do while it waits.
        self.lanes = self.register_lanes * (1 + any(cell_cost(program[at]) in LONG_CHAIN for at in members))
        # Vectors run along the last axis whose size is not 1.
        self.depth = max([place + 1 for place, axis in enumerate(space.axes) if axis], default=0)

    def emit(self) -> None:
        f, width = self.f, self.f.width(self.space)
        if self.space.pattern is not None:
            pattern = f.patterns[self.space.pattern]
            self._flat(pattern.first, pattern.end)
            for at in self.folds[Over.ALL]:
                outside = f.rows * width - (pattern.end - pattern.first)
                f.accumulators[at].add_repeated(f.scalars[self.program[at].arguments[1]], outside)
        elif is_one(width) or not (self.folds[Over.FIRST] or self.folds[Over.LAST] or self._broadcasts()):
            self._flat(0, f.rows * width)
        else:
            with self.k.range(0, f.rows) as i:
                self._nest([i])

    def _flat(self, start: Size, stop: Size) -> None:
        """Where axes do not matter, the tile is one long run of cells."""
        for [(index, lanes)] in self.k.vectors(start, stop, width=self.lanes):
            self._cells({}, dict.fromkeys(self.operands, index), index, index, lanes)

    def _nest(self, position: list[Size]) -> None:
        """The loops inside those whose counters are in `position`."""
        f, k = self.f, self.k
        size = f.widths[self.space.axes[len(position) - 1]]
        if len(position) < self.depth:
            with k.range(0, size) as counter:
                self._nest([*position, counter])
            return
        fixed, starts = {}, {}
        for at in self.operands:
            if (space := self.program[at].space) != SCALAR_SPACE:
                row = self._offset(
                    space, [0, *position[1:]] if self.program[at].opcode is Opcode.ROW else position
                )
                if space.axes[self.depth - 1]:
                    starts[at] = row * size
                else:
                    fixed[at] = f.cells[at].load(row, 1)
        lanes = self.register_lanes
        lanes = min(lanes, 1 << (size - 1).bit_length()) if isinstance(size, int) else lanes
        self.row_totals = {at: Accumulator(f.fold(at), lanes) for at in self.folds[Over.LAST]}
        row = self._offset(self.space, position)
        start, start_in_row = row * size, self._offset(self.space, [0, *position[1:]]) * size
        for [(j, lanes)] in k.vectors(0, size, width=self.lanes):
            self._cells(
                fixed, {at: first + j for at, first in starts.items()}, start + j, start_in_row + j, lanes
            )
        for at, accumulator in self.row_totals.items():
            f.cells[at][row] = accumulator.fold.result(accumulator.total())

    def _offset(self, space: Space, position: list[Size]) -> Size:
        """How many runs of the innermost axis precede a position, in a value whose axes may broadcast."""
        offset = position[0]
        for axis, counter in zip(space.axes, position[1:]):
            offset = offset * self.f.widths[axis] + counter if axis else offset
        return offset

    def _cells(
        self, fixed: dict[int, Value], places: dict[int, Size], index: Size, in_row: Size, lanes: int
    ) -> None:
        """The loop's body: load, compute, and only then store, since an output may replace an input."""
        f, values = self.f, {}
        f.ahead.advance(lanes * self.cost)
        for at in self.operands:
            if at in fixed or at in f.scalars:
                values[at] = (fixed[at] if at in fixed else f.scalars[at]).spread(lanes)
            else:
                values[at] = f.cells[at].load(places[at], lanes)
        for at in self.members:
            instruction = self.program[at]
            operands = [values[source] for source in instruction.arguments]
            if instruction.opcode is Opcode.MAP:
                values[at] = apply_formula(self.k, instruction, operands)
            elif at in f.accumulators:
                f.accumulators[at].add(operands[0])
            elif at in self.row_totals:
                self.row_totals[at].add(operands[0])
            elif at in f.totals:
                fold, width = f.fold(at), f.width(self.space)
                state = fold.add(fold.load(f.totals[at], in_row, width, lanes), operands[0])
                fold.store(f.totals[at], in_row, width, state)
            else:
                values[at] = operands[0]  # the fold of a row of one cell
        for at in self.members:
            if at in values and at in f.cells:
                f.cells[at][index] = values[at]

    def _broadcasts(self) -> bool:
        operands = [self.program[at] for at in self.operands]
        return any(
            each.opcode is Opcode.ROW or each.space not in (self.space, SCALAR_SPACE) for each in operands
        )
