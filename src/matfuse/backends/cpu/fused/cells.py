"""The cell loop: any cellwise expressions of one space, with their stores and folds, in one vector pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matfuse.backends.cpu.fused.folds import Accumulator, Fold
from matfuse.backends.cpu.fused.lookahead import cell_cost
from matfuse.backends.cpu.fused.tiles import is_one
from matfuse.backends.cpu.values import Size, Value
from matfuse.backends.cpu.vector_math import VectorMath
from matfuse.ops.core.reduce import Axis
from matfuse.plan.recipe import COLUMN_SPACE, SCALAR_SPACE, Do, Instruction, Space

if TYPE_CHECKING:
    from matfuse.backends.cpu.builder import Kernel
    from matfuse.backends.cpu.fused.emit import Emitter


LONG_CHAIN = range(20, 100)  # the costs of inline formulas in which each step waits for the last


def apply_formula(k: Kernel, instruction: Instruction, operands: list[Value]) -> Value:
    op, absorbing = instruction.detail
    result: Value = op.formula(VectorMath(k), *operands)
    for position in absorbing:
        result = k.where(operands[position] == 0.0, 0.0, result)
    return result


class CellLoop:
    def __init__(self, emitter: Emitter, members: list[int], space: Space) -> None:
        self.e, self.k, self.members, self.space = emitter, emitter.k, members, space
        self.recipe, self.width = emitter.recipe, emitter.width(space)
        sources = [source for at in members for source in self.recipe[at].arguments]
        self.operands = [source for source in dict.fromkeys(sources) if source not in members]
        self.folds = {axis: [at for at in members if self._folds(at, axis)] for axis in Axis}
        self.row_totals: dict[int, Accumulator] = {}
        self.cost = sum(cell_cost(self.recipe, at) for at in members)
        # Two vectors at once give the processor something to do while it waits.
        self.lanes = self.k.lanes * (
            2 if any(cell_cost(self.recipe, at) in LONG_CHAIN for at in members) else 1
        )

    def emit(self) -> None:
        k, rows = self.k, self.e.rows
        if self.space.pattern is not None:
            pattern = self.e.patterns[self.space.pattern]
            self._flat(pattern.first, pattern.end)
            for at in self.folds[Axis.ALL]:
                outside = rows * self.width - (pattern.end - pattern.first)
                self.e.accumulators[at].add_repeated(self.e.scalars[self.recipe[at].arguments[1]], outside)
        elif is_one(self.width) or not (self.folds[Axis.ROW] or self.folds[Axis.COL] or self._broadcasts()):
            self._flat(0, rows * self.width)
        else:
            with k.range(0, rows) as i:
                self._row(i)

    def _flat(self, start: Size, stop: Size) -> None:
        """Where rows do not matter, the tile is one long run of cells."""
        for [(index, lanes)] in self.k.vectors(start, stop, width=self.lanes):
            self._cells({}, index, index, lanes)

    def _row(self, i: Value) -> None:
        k = self.k
        per_row = {at: self.e.cells[at][i] for at in self.operands if self.recipe[at].space == COLUMN_SPACE}
        lanes = min(k.lanes, 1 << (self.width - 1).bit_length()) if isinstance(self.width, int) else k.lanes
        self.row_totals = {at: Accumulator(self._fold(at), lanes) for at in self.folds[Axis.ROW]}
        row_start = i * self.width
        for [(j, lanes)] in k.vectors(0, self.width, width=self.lanes):
            self._cells(per_row, row_start + j, j, lanes)
        for at, accumulator in self.row_totals.items():
            self.e.cells[at][i] = accumulator.fold.result(accumulator.total())

    def _cells(self, per_row: dict[int, Value], index: Size, column: Size, lanes: int) -> None:
        """The loop's body: load, compute, and only then store, since an output may replace an input."""
        e, values = self.e, {}
        e.ahead.advance(lanes * self.cost)
        for at in self.operands:
            if self.recipe[at].space == SCALAR_SPACE or at in per_row:
                values[at] = (per_row[at] if at in per_row else e.scalars[at]).spread(lanes)
            else:
                values[at] = e.cells[at].load(column if self.recipe[at].do is Do.ROW else index, lanes)
        for at in self.members:
            instruction = self.recipe[at]
            operands = [values[source] for source in instruction.arguments]
            if instruction.do is Do.MAP:
                values[at] = apply_formula(self.k, instruction, operands)
            elif at in e.accumulators:
                e.accumulators[at].add(operands[0])
            elif at in self.row_totals:
                self.row_totals[at].add(operands[0])
            elif at in e.totals:
                fold = self._fold(at)
                state = fold.add(fold.load(e.totals[at], column, self.width, lanes), operands[0])
                fold.store(e.totals[at], column, self.width, state)
            else:
                values[at] = operands[0]  # the fold of a row of one cell
        for at in self.members:
            if at in values and at in e.cells:
                e.cells[at][index] = values[at]

    def _broadcasts(self) -> bool:
        return any(
            self.recipe[at].do is Do.ROW or self.recipe[at].space == COLUMN_SPACE for at in self.operands
        )

    def _folds(self, at: int, axis: Axis) -> bool:
        return self.recipe[at].do is Do.FOLD and self.recipe[at].detail.axis is axis

    def _fold(self, at: int) -> Fold:
        return Fold(self.k, self.recipe[at].detail.fold)
