"""Where generated code finds each value of a tile program."""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.loops.builder import Kernel
from matfuse.loops.fused.folds import Accumulator, Fold
from matfuse.loops.fused.lookahead import Lookahead
from matfuse.loops.fused.phases import Phases
from matfuse.loops.fused.tile_program import Space
from matfuse.loops.fused.tiles import Entries, Pattern, Rows
from matfuse.loops.values import Pointer, Size, Value


class Frame:
    """The dictionaries are keyed by instruction."""

    rows: Value  # in this tile

    def __init__(self, k: Kernel, phases: Phases, known_widths: Sequence[int | None]) -> None:
        self.k, self.program = k, phases.program
        given_widths = [k.size() for _ in known_widths]
        self.widths: list[Size] = [known or given for known, given in zip(known_widths, given_widths)]
        self.ahead = Lookahead(k, phases, known_widths)
        self.scalars: dict[int, Value] = {}
        self.cells: dict[int, Pointer] = {}  # this tile's part of a tensor
        self.patterns: dict[int, Pattern] = {}
        self.totals: dict[int, Pointer] = {}  # of folds and products over all tiles
        self.accumulators: dict[int, Accumulator] = {}  # the same, where it fits in registers

    def width(self, space: Space) -> Size:
        return self.widths[space.width]

    def sizes(self, at: int) -> list[Size]:
        """Of every axis but the first."""
        return [self.widths[axis] for axis in self.program[at].space.axes]

    def fold(self, at: int) -> Fold:
        return Fold(self.k, self.program[at].op, self.program[at].dtype)

    def dense(self, at: int) -> Rows:
        return Rows(self.cells[at], self.width(self.program[at].space))

    def entries(self, at: int) -> Entries:
        return Entries(self.cells[at], self.patterns[self.program[at].space.pattern or 0])
