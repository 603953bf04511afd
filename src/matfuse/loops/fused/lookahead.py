"""Fetching the next tile while this one is worked on.

Only the first phase of a tile waits for memory, and without help memory then idles through all the others.
So every inner loop asks for a little of the next tile, in proportion to its share of the arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.loops.builder import Kernel
from matfuse.loops.fused.phases import Phases
from matfuse.loops.fused.tile_program import Instruction, Opcode
from matfuse.loops.fused.tiles import Rows
from matfuse.loops.ir import BYTES, I8
from matfuse.loops.values import Value

LINE_BYTES = 64
TYPICAL_WIDTH = 1000  # stands for one that is not compiled in; it cancels out of most ratios
NARROWEST_STREAM = 4
MOST_STREAMS = 2
MOST_LINES_AT_ONCE = 4
FOLD_COST = 6


def cell_cost(instruction: Instruction) -> float:
    """The additions that a member of a cell loop takes for each cell."""
    return instruction.op.cost if instruction.opcode is Opcode.MAP else FOLD_COST


class Lookahead:
    def __init__(self, k: Kernel, phases: Phases, known_widths: Sequence[int | None]) -> None:
        program = phases.program
        widths = [known_widths[each.space.width] or TYPICAL_WIDTH for each in program]
        work_per_row = 0.0
        for at, each in enumerate(program):
            if each.opcode in (Opcode.MULTIPLY, Opcode.ACCUMULATE):
                work_per_row += (
                    widths[each.arguments[0]] * widths[each.arguments[1]] / (2 if each.upper else 1)
                )
            elif phases.loop_space[at]:
                work_per_row += (
                    cell_cost(each) * widths[at if each.opcode is Opcode.MAP else each.arguments[0]]
                )
        tiles = [
            at
            for at, each in enumerate(program)
            if each.opcode is Opcode.TILE and widths[at] >= NARROWEST_STREAM
        ]
        tiles.sort(key=lambda at: -widths[at])
        helps = len(phases.loops) > len(phases.outputs) + 1 or any(
            each.opcode in (Opcode.MULTIPLY, Opcode.ACCUMULATE) for each in program
        )
        if not (helps and work_per_row) or any(each.opcode is Opcode.PATTERN for each in program):
            tiles = []
        self.bytes_per_work = {
            at: program[at].dtype.itemsize * widths[at] / work_per_row for at in tiles[:MOST_STREAMS]
        }
        self.offsets = {at: k.variable(0) for at in self.bytes_per_work}
        self.tiles: dict[int, Rows] = {}

    def start_tile(self, at: int, tile: Rows, rows: Value) -> None:
        if at in self.offsets:
            self.tiles[at] = tile
            self.offsets[at].value = rows * tile.width * BYTES[tile.cells.element]

    def advance(self, work: float) -> None:
        """To be emitted in an inner loop, each pass of which does this many additions or multiply-adds."""
        for at, offset in self.offsets.items():
            step = min(round(work * self.bytes_per_work[at]), MOST_LINES_AT_ONCE * LINE_BYTES)
            if step >= 2:
                here = offset.value
                for line in range(0, step, LINE_BYTES):
                    self.tiles[at].cells.viewed_as(I8).prefetch(here + line, level=2)
                offset.value = here + step
