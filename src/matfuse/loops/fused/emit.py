"""The kernel for a tile program. `f(arguments, start, stop, slot, worker)` takes those rows through it.

The arguments are, in order: the scratch memory and its size for each worker; the rows in a tile; the most
entries in one; the widths; the offsets and strides of views; what each input reads; and what each output
fills. Totals of folds go to row `slot % SLOTS` of their arrays, and those of products to `slot // SLOTS`.
"""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.loops.builder import Kernel
from matfuse.loops.fused import decoding, dense_products, patterns, sparse_folds, sparse_products, views
from matfuse.loops.fused.cells import CellLoop, apply_formula
from matfuse.loops.fused.folds import Accumulator, fold_middle
from matfuse.loops.fused.frame import Frame
from matfuse.loops.fused.phases import Phases
from matfuse.loops.fused.scratch import counts_entries, has_background, scratch_cells
from matfuse.loops.fused.tile_program import Opcode, Over
from matfuse.loops.fused.tiles import Pattern, Rows, cells_in, fill, is_one
from matfuse.loops.ir import F64, I32, I64, Target
from matfuse.loops.values import Pointer, Size, element_of

SLOTS = 1 << 16


def accumulates_transposed(phases: Phases, at: int, widths: Sequence[int | None]) -> bool:
    """Whether `t(A) %*% B` is formed as `t(B) %*% A`: sparse goes left, and vectors run along the right."""
    A, B = (phases.program[source].space for source in phases.program[at].arguments)
    if A.pattern is not None or B.pattern is not None:
        return B.pattern is not None

    def vector_use(width: int | None) -> float:
        return 0.99 if width is None else width / max(-(-width // 4) * 4, 8)

    return vector_use(widths[A.width]) > 1.02 * vector_use(widths[B.width])


class Emitter:
    def __init__(self, phases: Phases, known_widths: Sequence[int | None], target: Target) -> None:
        self.k = k = Kernel(target)
        self.phases, self.program, self.known_widths = phases, phases.program, known_widths
        memory = k.array() + k.size() * k.worker
        tile_rows, self.capacity = k.size(), k.size()
        self.f = f = Frame(k, phases, known_widths)
        views_ = [each for each in self.program if each.opcode is Opcode.VIEW]
        self.view_strides = [k.size() for each in views_ for _ in range(1 + len(each.space.axes))]
        self.scratch: dict[int, Pointer] = {}
        for at, count in scratch_cells(phases, f.widths, tile_rows, self.capacity).items():
            self.scratch[at], memory = memory, memory + count
        self.arrays: dict[int, list[Pointer]] = {}  # whole inputs and outputs
        self.strided: dict[int, tuple[Pointer, list[Size]]] = {}
        self.windows: dict[int, list[tuple[Size, Size]]] = {}  # of a pad: each axis's start and stop
        self.column_tables: dict[int, Pointer] = {}  # of compressed inputs
        self.unions: dict[int, patterns.Union] = {}
        for at in range(len(self.program)):
            self._take_input(at)
        for at in phases.outputs:
            self._take_output(at)
        with k.range(k.start, k.stop, tile_rows) as self.first_row:
            f.rows = k.smaller(tile_rows, k.stop - self.first_row)
            self._tile()
        self._finish_totals()

    def _take_input(self, at: int) -> None:
        k, instruction, scalars = self.k, self.program[at], self.f.scalars
        element = element_of(instruction.dtype)
        match instruction.opcode:
            case Opcode.SCALAR:
                scalars[at] = k.number() if element == F64 else k.array(element).load(0, 1)
            case Opcode.ZERO:
                scalars[at] = k.constant(0, element)
            case Opcode.MAP if self.phases.is_scalar_map(at):
                scalars[at] = apply_formula(k, instruction, [scalars[x] for x in instruction.arguments])
            case Opcode.TILE | Opcode.ROW | Opcode.WHOLE:
                self.arrays[at] = [k.array(element)]
            case Opcode.PACK | Opcode.PAD:
                axes = range(1 + len(instruction.space.axes))
                self.strided[at] = k.array(element), [k.size() for _ in axes]
                if instruction.opcode is Opcode.PAD:
                    self.windows[at] = [(k.size(), k.size()) for _ in axes]
            case Opcode.DECODE:
                self.column_tables[at] = k.array(I64)
            case Opcode.PATTERN:
                self.arrays[at] = [k.array(I32), k.array(I32), k.array(element)]

    def _take_output(self, at: int) -> None:
        k, f, instruction = self.k, self.f, self.program[at]
        cells = k.array(element_of(instruction.dtype))
        if instruction.opcode is Opcode.ACCUMULATE:
            A, B = map(self._width_of, instruction.arguments)
            f.totals[at] = cells + k.slot // SLOTS * A * B
        elif self.phases.is_total(at):
            fold, width = f.fold(at), self._width_of(at)
            f.totals[at] = cells + k.slot % SLOTS * width * fold.parts
            if is_one(width):
                f.accumulators[at] = Accumulator(fold, k.lanes * 8 // max(instruction.dtype.itemsize, 4))
            elif counts_entries(self.program, at):
                fill(k, self.scratch[at].viewed_as(I64), 0, width)
        elif self.phases.is_merged(at):
            self.arrays[at] = [cells, k.array(I32), k.array(I32), k.array(I64) + k.slot % SLOTS]
        else:
            self.arrays[at] = [cells]

    def _locate(self, at: int) -> None:
        """Find this tile's part of an input or output."""
        f, instruction = self.f, self.program[at]
        if instruction.opcode is Opcode.PATTERN:
            indptr, indices, _ = self.arrays[at]
            f.patterns[at] = Pattern(indptr + self.first_row, indices, f.rows, indptr[self.k.stop] - 1)
        elif instruction.opcode is Opcode.STORED:
            f.cells[at] = self.arrays[instruction.arguments[0]][-1]
        elif at in self.arrays and not self.phases.is_merged(at):
            is_by_rows = instruction.space.pattern is None and instruction.opcode not in (
                Opcode.ROW,
                Opcode.WHOLE,
            )
            f.cells[at] = self.arrays[at][0] + (self.first_row * self._width_of(at) if is_by_rows else 0)
            f.ahead.start_tile(at, f.dense(at), f.rows)

    def _buffer(self, at: int) -> Pointer:
        """Scratch memory, placed so that a pattern's entries have the same numbers in it."""
        cells, pattern = (
            self.scratch[at].viewed_as(element_of(self.program[at].dtype)),
            self.program[at].space.pattern,
        )
        return cells if pattern is None else cells + -self.f.patterns[pattern].first

    def _tile(self) -> None:
        for at in range(len(self.program)):
            self._locate(at)
        for loop in self.phases.loops:
            self.f.cells |= {at: self._buffer(at) for at in loop if at in self.phases.buffered}
            if space := self.phases.loop_space[loop[0]]:
                CellLoop(self.f, loop, space).emit()
            elif self.program[loop[0]].opcode is Opcode.PACK:
                self._pack(loop[0])
            elif self.program[loop[0]].opcode is Opcode.PAD:
                self._pad(loop[0])
            elif self.program[loop[0]].opcode is Opcode.DECODE:
                tile = self.f.dense(loop[0])
                table = self.column_tables[loop[0]]
                decoding.decode(self.k, table, self.first_row, self.f.rows, tile.width, tile.cells)
            else:
                self._instruction(loop[0])

    def _pack(self, at: int) -> None:
        f, (cells, strides) = self.f, self.strided[at]
        source = cells + self.first_row * strides[0]
        if self.program[at].flipped and len(strides) == 2:
            views.pack_transposed(self.k, source, f.cells[at], f.rows, self._width_of(at), strides)
        else:
            views.pack(self.k, source, f.cells[at], [f.rows, *f.sizes(at)], strides)

    def _pad(self, at: int) -> None:
        f, (cells, strides), ((top, bottom), *others) = self.f, self.strided[at], self.windows[at]
        window = [(top - self.first_row, bottom - self.first_row), *others]
        views.pad(self.k, cells, f.cells[at], [f.rows, *f.sizes(at)], strides, window)

    def _instruction(self, at: int) -> None:
        k, f, instruction = self.k, self.f, self.program[at]
        dense, entries, arguments, first = f.dense, f.entries, instruction.arguments, instruction.arguments[0]
        match instruction.opcode:
            case Opcode.MULTIPLY if self._is_sparse(first):
                cold = self.phases.readers[arguments[1]][0] == at
                sparse_products.multiply(k, entries(first), dense(arguments[1]), dense(at), cold)
            case Opcode.MULTIPLY:
                dense_products.multiply(k, dense(first), dense(arguments[1]), dense(at), f.rows, f.ahead)
            case Opcode.ACCUMULATE:
                A, B = arguments[:: -1 if accumulates_transposed(self.phases, at, self.known_widths) else 1]
                if self._is_sparse(A):
                    sparse_products.accumulate(k, entries(A), dense(B), Rows(f.totals[at], self._width_of(B)))
                else:
                    dense_products.accumulate(
                        k, dense(A), dense(B), f.totals[at], f.rows, f.ahead, instruction.upper
                    )
            case Opcode.DOTS:
                sparse_products.dots(k, dense(first), dense(arguments[1]), entries(at))
            case Opcode.FOLD if instruction.over is Over.MIDDLE:
                sizes, axis = [f.rows, *f.sizes(first)], instruction.place
                outer, inner = cells_in(sizes[:axis]), cells_in(sizes[axis + 1 :])
                fold_middle(f.fold(at), f.cells[first], f.cells[at], outer, sizes[axis], inner)
            case Opcode.FOLD if instruction.over is Over.LAST:
                background = f.scalars[arguments[1]] if has_background(self.program, at) else None
                sparse_folds.fold_rows(
                    f.fold(at), entries(first), background, self._width_of(first), f.cells[at]
                )
            case Opcode.FOLD:
                counts = self.scratch[at].viewed_as(I64) if counts_entries(self.program, at) else None
                sparse_folds.fold_columns(
                    f.fold(at), entries(first), self._width_of(at), f.totals[at], counts
                )
            case Opcode.VIEW:
                offset, *strides = self.view_strides[instruction.place :][: 1 + len(instruction.space.axes)]
                sizes = [f.rows, *f.sizes(at)]
                views.pack(k, f.cells[first] + offset, f.cells[at], sizes, [self._width_of(first), *strides])
            case Opcode.MERGE:
                patterns.merge(k, self._union(at))
            case Opcode.PLACE:
                places = self.unions[instruction.space.pattern or 0].places[instruction.place]
                patterns.place(k, entries(first), places, entries(at))
            case Opcode.LOOK_UP:
                patterns.look_up(k, entries(first), entries(at))
            case Opcode.SAMPLE if self.program[first].opcode is Opcode.ROW:
                patterns.sample_row(k, f.cells[first], entries(at))
            case Opcode.SAMPLE:
                patterns.sample(k, dense(first), entries(at))
            case Opcode.SPREAD:
                patterns.spread(k, entries(first), dense(at))
            case Opcode.OUTPUT if self.phases.is_merged(first):
                data, columns, lengths, cursor = self.arrays[first]
                patterns.append_nonzeros(k, entries(first), data, columns, lengths + self.first_row, cursor)

    def _union(self, at: int) -> patterns.Union:
        f = self.f
        left, right = (f.patterns[side] for side in self.program[at].arguments)
        columns, left_places, right_places, starts = (
            self.scratch[at].viewed_as(I32) + self.capacity * part for part in range(4)
        )
        f.patterns[at] = Pattern(starts, columns, f.rows, self.capacity - 1)
        places = (left_places + -left.first, right_places + -right.first)
        self.unions[at] = patterns.Union(f.patterns[at], (left, right), places)
        return self.unions[at]

    def _finish_totals(self) -> None:
        k, f = self.k, self.f
        for at, totals in f.totals.items():
            if accumulator := f.accumulators.get(at):
                fold = accumulator.fold
                fold.store(totals, 0, 1, fold.join(fold.load(totals, 0, 1), accumulator.total()))
            elif counts_entries(self.program, at):
                background, counts = f.scalars[self.program[at].arguments[1]], self.scratch[at].viewed_as(I64)
                sparse_folds.add_background(
                    f.fold(at), background, k.stop - k.start, self._width_of(at), totals, counts
                )

    def _width_of(self, at: int) -> Size:
        return self.f.width(self.program[at].space)

    def _is_sparse(self, at: int) -> bool:
        return self.program[at].space.pattern is not None
