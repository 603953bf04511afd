"""One worker's scratch memory. The same sums size it in Python and divide it up in the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matfuse.loops.fused.phases import Phases
from matfuse.loops.fused.tile_program import Opcode, Over, TileProgram
from matfuse.loops.values import LINE
from matfuse.ops.core.arithmetic import ADD

OVERRUN = 16  # cells that a loop over entries may write past its end


def scratch_cells(phases: Phases, widths: Sequence[Any], tile_rows: Any, capacity: Any) -> dict[int, Any]:
    """The doubles that each instruction needs, given the most entries that any pattern has in one tile."""
    program = phases.program
    cells = {}
    for at, each in enumerate(program):
        if each.opcode is Opcode.MERGE:
            cells[at] = 2 * capacity + tile_rows  # four arrays of 32-bit integers
        elif counts_entries(program, at):
            cells[at] = widths[each.space.width]
        elif at in phases.buffered:
            count = tile_rows * widths[each.space.width] if each.space.pattern is None else capacity
            cells[at] = count if each.dtype.itemsize == 8 else count // (8 // each.dtype.itemsize)
    return {at: (count + OVERRUN + LINE) // LINE * LINE for at, count in cells.items()}


def has_background(program: TileProgram, at: int) -> bool:
    """Whether the cells outside its pattern matter to a fold."""
    arguments, op = program[at].arguments, program[at].op
    return len(arguments) == 2 and not (op is ADD and program[arguments[1]].opcode is Opcode.ZERO)


def counts_entries(program: TileProgram, at: int) -> bool:
    return program[at].over is Over.FIRST and has_background(program, at)
