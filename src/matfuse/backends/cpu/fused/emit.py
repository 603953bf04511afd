"""The kernel for a recipe: `f(arguments, start, stop, slot, worker)` takes rows `start` to `stop` through it.

The arguments are, in order: the scratch memory and its size for each worker; the rows in a tile; the most
entries in one; the widths; the column offsets; what each input instruction reads; and what each output fills.
Totals of folds go to row `slot % SLOTS` of their arrays, and totals of products to row `slot // SLOTS`.
"""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.backends.cpu.builder import Kernel
from matfuse.backends.cpu.fused import dense_products, patterns, sparse_folds, sparse_products
from matfuse.backends.cpu.fused.cells import CellLoop, apply_formula
from matfuse.backends.cpu.fused.folds import Accumulator, Fold
from matfuse.backends.cpu.fused.lookahead import Lookahead
from matfuse.backends.cpu.fused.phases import Phases
from matfuse.backends.cpu.fused.scratch import counts_entries, has_background, scratch_cells
from matfuse.backends.cpu.fused.tiles import Entries, Pattern, Rows, fill, is_one
from matfuse.backends.cpu.jit import Target
from matfuse.backends.cpu.values import F64, I32, I64, Pointer, Size, Value
from matfuse.ops.core.reduce import Axis
from matfuse.plan.recipe import Do, Space

SLOTS = 1 << 16


def accumulates_transposed(phases: Phases, at: int, widths: Sequence[int | None]) -> bool:
    """Whether `t(A) %*% B` is formed as `t(B) %*% A`: sparse goes left, and vectors run along the right."""
    A, B = (phases.recipe[source].space for source in phases.recipe[at].arguments)
    if A.pattern is not None or B.pattern is not None:
        return B.pattern is not None

    def vector_use(width: int | None) -> float:
        return 0.99 if width is None else width / max(-(-width // 4) * 4, 8)

    return vector_use(widths[A.width or 0]) > 1.02 * vector_use(widths[B.width or 0])


class Emitter:
    def __init__(self, phases: Phases, known_widths: Sequence[int | None], target: Target) -> None:
        self.k = k = Kernel(target)
        self.phases, self.recipe, self.known_widths = phases, phases.recipe, known_widths
        memory = k.array() + k.size() * k.worker
        tile_rows, self.capacity = k.size(), k.size()
        given_widths = [k.size() for _ in known_widths]
        self.widths: list[Size] = [known or given for known, given in zip(known_widths, given_widths)]
        self.column_offsets = [k.size() for each in self.recipe if each.do is Do.COLUMNS]

        self.scratch: dict[int, Pointer] = {}
        for at, count in scratch_cells(phases, self.widths, tile_rows, self.capacity).items():
            self.scratch[at], memory = memory, memory + count
        self.scalars: dict[int, Value] = {}
        self.arrays: dict[int, list[Pointer]] = {}  # whole inputs and outputs
        self.totals: dict[int, Pointer] = {}
        self.accumulators: dict[int, Accumulator] = {}
        for at in range(len(self.recipe)):
            self._take_input(at)
        for at in phases.outputs:
            self._take_output(at)

        self.cells: dict[int, Pointer] = {}  # this tile's part of each value
        self.patterns: dict[int, Pattern] = {}
        self.unions: dict[int, patterns.Union] = {}
        self.ahead = Lookahead(k, phases, known_widths)
        with k.range(k.start, k.stop, tile_rows) as self.first_row:
            self.rows = k.smaller(tile_rows, k.stop - self.first_row)
            self._tile()
        self._finish_totals()

    def width(self, space: Space) -> Size:
        return self.widths[space.width or 0]

    def _take_input(self, at: int) -> None:
        k, instruction = self.k, self.recipe[at]
        if instruction.do in (Do.SCALAR, Do.ZERO):
            self.scalars[at] = k.number() if instruction.do is Do.SCALAR else k.constant(0.0, F64)
        elif self.phases.is_scalar_map(at):
            self.scalars[at] = apply_formula(k, instruction, [self.scalars[x] for x in instruction.arguments])
        elif instruction.do in (Do.TILE, Do.ROW, Do.WHOLE):
            self.arrays[at] = [k.array()]
        elif instruction.do is Do.PATTERN:
            self.arrays[at] = [k.array(I32), k.array(I32), k.array()]

    def _take_output(self, at: int) -> None:
        k, (do, space, arguments, op) = self.k, self.recipe[at]
        if do is Do.ACCUMULATE:
            A, B = (self.width(self.recipe[source].space) for source in arguments)
            self.totals[at] = k.array() + k.slot // SLOTS * A * B
        elif self.phases.is_total(at):
            fold, width = Fold(k, op.fold), self.width(space)
            self.totals[at] = k.array() + k.slot % SLOTS * width * fold.parts
            if is_one(width):
                self.accumulators[at] = Accumulator(fold, k.lanes)
            elif counts_entries(self.recipe, at):
                fill(k, self.scratch[at].viewed_as(I64), 0, width)
        elif self.phases.is_merged(at):
            self.arrays[at] = [k.array(), k.array(I32), k.array(I32), k.array(I64) + k.slot % SLOTS]
        else:
            self.arrays[at] = [k.array()]

    def _locate(self, at: int) -> None:
        """Find this tile's part of an input or output."""
        do, space, arguments, _ = self.recipe[at]
        if do is Do.PATTERN:
            indptr, indices, _ = self.arrays[at]
            self.patterns[at] = Pattern(indptr + self.first_row, indices, self.rows, indptr[self.k.stop] - 1)
        elif do is Do.STORED:
            self.cells[at] = self.arrays[arguments[0]][-1]
        elif at in self.arrays and not self.phases.is_merged(at):
            is_by_rows = space.pattern is None and do not in (Do.ROW, Do.WHOLE)
            self.cells[at] = self.arrays[at][0] + (self.first_row * self.width(space) if is_by_rows else 0)
            self.ahead.start_tile(at, self._dense(at), self.rows)

    def _buffer(self, at: int) -> Pointer:
        """Scratch memory, placed so that a pattern's entries have the same numbers in it."""
        pattern = self.recipe[at].space.pattern
        return self.scratch[at] if pattern is None else self.scratch[at] + -self.patterns[pattern].first

    def _tile(self) -> None:
        for at in range(len(self.recipe)):
            self._locate(at)
        for loop in self.phases.loops:
            self.cells |= {at: self._buffer(at) for at in loop if at in self.phases.buffered}
            if space := self.phases.loop_space[loop[0]]:
                CellLoop(self, loop, space).emit()
            else:
                self._instruction(loop[0])

    def _instruction(self, at: int) -> None:
        k, (do, space, arguments, detail) = self.k, self.recipe[at]
        dense, entries, first = self._dense, self._entries, arguments[0]
        match do:
            case Do.MULTIPLY if self._is_sparse(first):
                cold = self.phases.readers[arguments[1]][0] == at
                sparse_products.multiply(k, entries(first), dense(arguments[1]), dense(at), cold)
            case Do.MULTIPLY:
                dense_products.multiply(
                    k, dense(first), dense(arguments[1]), dense(at), self.rows, self.ahead
                )
            case Do.ACCUMULATE:
                A, B = arguments[:: -1 if accumulates_transposed(self.phases, at, self.known_widths) else 1]
                if self._is_sparse(A):
                    sparse_products.accumulate(
                        k, entries(A), dense(B), Rows(self.totals[at], self._width_of(B))
                    )
                else:
                    dense_products.accumulate(
                        k, dense(A), dense(B), self.totals[at], self.rows, self.ahead, detail
                    )
            case Do.DOTS:
                sparse_products.dots(k, dense(first), dense(arguments[1]), entries(at))
            case Do.FOLD if detail.axis is Axis.ROW:
                background = self.scalars[arguments[1]] if has_background(self.recipe, at) else None
                width = self._width_of(first)
                sparse_folds.fold_rows(
                    Fold(k, detail.fold), entries(first), background, width, self.cells[at]
                )
            case Do.FOLD:
                counts = self.scratch[at].viewed_as(I64) if counts_entries(self.recipe, at) else None
                width = self.width(space)
                sparse_folds.fold_columns(
                    Fold(k, detail.fold), entries(first), width, self.totals[at], counts
                )
            case Do.COLUMNS:
                with k.range(0, self.rows) as i:
                    source, out = dense(first).row(i) + self.column_offsets[detail], dense(at).row(i)
                    for [(j, lanes)] in k.vectors(0, self.width(space)):
                        out[j] = source.load(j, lanes)
            case Do.MERGE:
                patterns.merge(k, self._union(at))
            case Do.PLACE:
                patterns.place(k, entries(first), self.unions[space.pattern or 0].places[detail], entries(at))
            case Do.LOOK_UP:
                patterns.look_up(k, entries(first), entries(at))
            case Do.SAMPLE if self.recipe[first].do is Do.ROW:
                patterns.sample_row(k, self.cells[first], entries(at))
            case Do.SAMPLE:
                patterns.sample(k, dense(first), entries(at))
            case Do.SPREAD:
                patterns.spread(k, entries(first), dense(at))
            case Do.OUTPUT if self.phases.is_merged(first):
                data, columns, lengths, cursor = self.arrays[first]
                patterns.append_nonzeros(k, entries(first), data, columns, lengths + self.first_row, cursor)

    def _union(self, at: int) -> patterns.Union:
        left, right = (self.patterns[side] for side in self.recipe[at].arguments)
        columns, left_places, right_places, starts = (
            self.scratch[at].viewed_as(I32) + self.capacity * part for part in range(4)
        )
        self.patterns[at] = Pattern(starts, columns, self.rows, self.capacity - 1)
        places = (left_places + -left.first, right_places + -right.first)
        self.unions[at] = patterns.Union(self.patterns[at], (left, right), places)
        return self.unions[at]

    def _finish_totals(self) -> None:
        k = self.k
        for at, totals in self.totals.items():
            _, space, arguments, op = self.recipe[at]
            if accumulator := self.accumulators.get(at):
                fold = accumulator.fold
                fold.store(totals, 0, 1, fold.join(fold.load(totals, 0, 1), accumulator.total()))
            elif counts_entries(self.recipe, at):
                background, counts = self.scalars[arguments[1]], self.scratch[at].viewed_as(I64)
                rows = k.stop - k.start
                sparse_folds.add_background(
                    Fold(k, op.fold), background, rows, self.width(space), totals, counts
                )

    def _width_of(self, at: int) -> Size:
        return self.width(self.recipe[at].space)

    def _is_sparse(self, at: int) -> bool:
        return self.recipe[at].space.pattern is not None

    def _dense(self, at: int) -> Rows:
        return Rows(self.cells[at], self._width_of(at))

    def _entries(self, at: int) -> Entries:
        return Entries(self.cells[at], self.patterns[self.recipe[at].space.pattern or 0])
