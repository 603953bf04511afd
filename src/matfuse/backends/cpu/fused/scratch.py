"""One worker's scratch memory. The same sums size it in Python and divide it up in the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matfuse.backends.cpu.fused.memory import LINE
from matfuse.backends.cpu.fused.phases import Phases
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.reduce import Axis
from matfuse.plan.recipe import Do, Recipe

OVERRUN = 16  # cells that a loop over entries may write past its end


def scratch_cells(phases: Phases, widths: Sequence[Any], tile_rows: Any, capacity: Any) -> dict[int, Any]:
    """The doubles that each instruction needs, given the most entries that any pattern has in one tile."""
    recipe = phases.recipe
    cells = {}
    for at, (do, space, _, _) in enumerate(recipe):
        if do is Do.MERGE:
            cells[at] = 2 * capacity + tile_rows  # four arrays of 32-bit integers
        elif counts_entries(recipe, at):
            cells[at] = widths[space.width or 0]
        elif at in phases.buffered:
            cells[at] = tile_rows * widths[space.width or 0] if space.pattern is None else capacity
    return {at: (count + OVERRUN + LINE) // LINE * LINE for at, count in cells.items()}


def has_background(recipe: Recipe, at: int) -> bool:
    """Whether the cells outside its pattern matter to a fold."""
    _, _, arguments, op = recipe[at]
    return len(arguments) == 2 and not (op.fold is ADD and recipe[arguments[1]].do is Do.ZERO)


def counts_entries(recipe: Recipe, at: int) -> bool:
    return recipe[at].do is Do.FOLD and recipe[at].detail.axis is Axis.COL and has_background(recipe, at)
