"""Fetching the next tile while this one is worked on.

Only the first phase of a tile waits for memory, and without help memory then idles through all the others.
So every inner loop asks for a little of the next tile, in proportion to its share of the arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.backends.cpu.builder import Kernel
from matfuse.backends.cpu.fused.phases import Phases
from matfuse.backends.cpu.fused.tiles import Rows
from matfuse.backends.cpu.values import I8, Value
from matfuse.plan.recipe import SCALAR_SPACE, Do, Recipe

LINE_BYTES = 64
TYPICAL_WIDTH = 1000  # stands for one that is not compiled in; it cancels out of most ratios
NARROWEST_STREAM = 4
MOST_STREAMS = 2
MOST_LINES_AT_ONCE = 4
FOLD_COST = 6


def cell_cost(recipe: Recipe, at: int) -> float:
    """The additions that a member of a cell loop takes for each cell."""
    return float(recipe[at].detail[0].cost) if recipe[at].do is Do.MAP else FOLD_COST


class Lookahead:
    def __init__(self, k: Kernel, phases: Phases, known_widths: Sequence[int | None]) -> None:
        recipe = phases.recipe
        widths = [known_widths[each.space.width or 0] or TYPICAL_WIDTH for each in recipe]
        work_per_row = 0.0
        for at, (do, _, arguments, detail) in enumerate(recipe):
            if do in (Do.MULTIPLY, Do.ACCUMULATE):
                work_per_row += widths[arguments[0]] * widths[arguments[1]] / (2 if detail else 1)
            elif do in (Do.MAP, Do.FOLD) and phases.loop_space[at] not in (None, SCALAR_SPACE):
                work_per_row += cell_cost(recipe, at) * widths[at if do is Do.MAP else arguments[0]]
        tiles = [
            at for at, each in enumerate(recipe) if each.do is Do.TILE and widths[at] >= NARROWEST_STREAM
        ]
        tiles.sort(key=lambda at: -widths[at])
        helps = len(phases.loops) > len(phases.outputs) + 1 or any(
            each.do in (Do.MULTIPLY, Do.ACCUMULATE) for each in recipe
        )
        if not (helps and work_per_row) or any(each.do is Do.PATTERN for each in recipe):
            tiles = []
        self.bytes_per_work = {at: 8 * widths[at] / work_per_row for at in tiles[:MOST_STREAMS]}
        self.offsets = {at: k.variable(0) for at in self.bytes_per_work}
        self.tiles: dict[int, Rows] = {}

    def start_tile(self, at: int, tile: Rows, rows: Value) -> None:
        if at in self.offsets:
            self.tiles[at] = tile
            self.offsets[at].value = rows * tile.width * 8

    def advance(self, work: float) -> None:
        """To be emitted in an inner loop, each pass of which does this many additions or multiply-adds."""
        for at, offset in self.offsets.items():
            step = min(round(work * self.bytes_per_work[at]), MOST_LINES_AT_ONCE * LINE_BYTES)
            if step >= 2:
                here = offset.value
                for line in range(0, step, LINE_BYTES):
                    self.tiles[at].cells.viewed_as(I8).prefetch(here + line, level=2)
                offset.value = here + step
