"""A matrix inside a block: its sizes, and an expression for any of its cells.

Maps and views only build expressions, and so fuse with whatever reads them. A view is pushed down to the
expression's leaves, where it is an offset and strides. A stride of 0 is a broadcast.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from matfuse.loops.builder import Kernel
from matfuse.loops.fused.tiles import Entries, is_one
from matfuse.loops.ir import F64
from matfuse.loops.nest.checks import is_same, known
from matfuse.loops.nest.scalars import CellMath
from matfuse.loops.values import Pointer, Size, Value
from matfuse.loops.vector_math import VectorMath
from matfuse.ops.core.arithmetic import ABS, ADD, EXP, MULTIPLY, SQRT, SQUARE
from matfuse.ops.core.map import Cellwise

Pair: TypeAlias = tuple[Size, Size]


@dataclass(eq=False)
class Buffer:
    """Memory that holds one matrix."""

    cells: Pointer
    stride: Size  # from one row to the next
    slot: int | None = None  # None on the stack
    is_variable: bool = False
    is_free: bool = True  # whether nothing needs its contents once the block has ended
    is_writable: bool = True  # as far as has been checked


@dataclass(frozen=True, eq=False)
class Affine:
    """Cell (i, j) is at `offset + i * strides[0] + j * strides[1]`. With no buffer, it is that number."""

    buffer: Buffer | None
    offset: Size
    strides: Pair
    origin: tuple[Pair, ...] = ()  # the terms of the offset, by which a window is recognised

    @property
    def cells(self) -> Pointer:
        assert self.buffer
        return self.buffer.cells + self.offset

    def is_same(self, other: Affine) -> bool:
        mine, theirs = (
            [size for pair in (each.strides, *each.origin) for size in pair] for each in (self, other)
        )
        return self.buffer is other.buffer and len(mine) == len(theirs) and all(map(is_same, mine, theirs))


@dataclass(frozen=True, eq=False)
class Formula:
    op: Cellwise
    operands: tuple[Cells, ...]
    absorbing: tuple[int, ...] = ()  # sparse operands, whose zeros give 0 even beside NaN


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Some whole rows of a sparse matrix. In an expression, the value of the entry that is being visited."""

    entries: Entries
    sizes: Pair
    source: Value
    is_indicator: bool = False  # each row has one entry, which is at the row's own number


Cells: TypeAlias = Value | Affine | Formula | SparseRows


@dataclass(frozen=True, eq=False)
class Tensor:
    sizes: Pair
    cells: Cells
    pattern: SparseRows | None = None  # outside of which it is 0, whatever `cells` says
    is_flipped: bool = False  # whether it has the pattern's transpose
    is_whole: bool = False  # whether it is all that a buffer holds, in that order

    @staticmethod
    def stored(buffer: Buffer, sizes: Pair) -> Tensor:
        return Tensor(sizes, Affine(buffer, 0, _without_single(sizes, (buffer.stride, 1))), is_whole=True)

    @property
    def place(self) -> Affine:
        assert isinstance(self.cells, Affine)
        return self.cells

    @property
    def is_single(self) -> bool:
        return all(map(is_one, self.sizes))

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.cells, Affine) and self.cells.buffer is not None and self.pattern is None

    @property
    def leaves(self) -> list[Affine]:
        return [part for part in parts(self.cells) if isinstance(part, Affine)]

    @property
    def cost(self) -> float:
        """For each cell, in additions."""
        return sum([part.op.cost if isinstance(part, Formula) else 1 for part in parts(self.cells)])

    def viewed(self, sizes: Pair, change: Callable[[Affine], Affine]) -> Tensor:
        def leaf(old: Affine) -> Affine:
            new = change(old)
            return replace(new, strides=_without_single(sizes, new.strides))

        return Tensor(sizes, with_leaves(self.cells, leaf), self.pattern, self.is_flipped)

    def resized(self, sizes: Pair) -> Tensor:
        """Under sizes that were checked to be its own, or that it broadcasts to."""
        return self.viewed(sizes, lambda leaf: leaf)

    @property
    def transposed(self) -> Tensor:
        view = self.viewed(self.sizes[::-1], lambda leaf: replace(leaf, strides=leaf.strides[::-1]))
        return replace(view, is_flipped=not self.is_flipped) if self.pattern else view

    @property
    def diagonal(self) -> Tensor:
        return self.viewed((self.sizes[0], 1), lambda leaf: replace(leaf, strides=(sum(leaf.strides), 0)))

    def window(self, starts: Pair, sizes: Pair, steps: tuple[int, ...] = (1, 1)) -> Tensor:
        def moved(leaf: Affine) -> Affine:
            terms = [(a, b) for a, b in zip(starts, leaf.strides) if not (is_same(a, 0) or is_same(b, 0))]
            down, across = [known(stride * step) for stride, step in zip(leaf.strides, steps)]
            offset = known(sum([start * stride for start, stride in terms], leaf.offset))
            return Affine(leaf.buffer, offset, (down, across), (*leaf.origin, *terms))

        return self.viewed(sizes, moved)

    @property
    def is_flat(self) -> bool:
        """Whether every leaf steps through its cells evenly, row after row."""
        rows, cols = self.sizes
        return (
            is_one(rows)
            or is_one(cols)
            or all(
                (is_same(down, cols) and is_one(across)) or (is_same(down, 0) and is_same(across, 0))
                for down, across in [leaf.strides for leaf in self.leaves]
            )
        )

    def reshaped(self, sizes: Pair) -> Tensor:
        """Of one that is flat."""

        def laid_out(leaf: Affine) -> Affine:
            step = leaf.strides[not is_one(self.sizes[1])]
            return replace(leaf, strides=(known(step * sizes[1]), step))

        return self.viewed(sizes, laid_out)


def _without_single(sizes: Pair, strides: Pair) -> Pair:
    """An axis of size 1 gets the stride 0, so that it broadcasts as it is."""
    return 0 if is_one(sizes[0]) else strides[0], 0 if is_one(sizes[1]) else strides[1]


def parts(cells: Cells) -> Iterator[Cells]:
    yield cells
    if isinstance(cells, Formula):
        for operand in {id(each): each for each in cells.operands}.values():
            yield from parts(operand)


def with_leaves(cells: Cells, change: Callable[[Affine], Cells]) -> Cells:
    if isinstance(cells, Formula):
        changed = {
            id(each): with_leaves(each, change) for each in {id(x): x for x in cells.operands}.values()
        }
        return replace(cells, operands=tuple([changed[id(each)] for each in cells.operands]))
    return change(cells) if isinstance(cells, Affine) else cells


def cannot_be_negative(cells: Cells) -> bool:
    if not isinstance(cells, Formula):
        return False
    if cells.op in (ADD, MULTIPLY):
        is_square = cells.op is MULTIPLY and cells.operands[0] is cells.operands[1]
        return is_square or all(map(cannot_be_negative, cells.operands))
    return cells.op.gives_mask or cells.op in (SQUARE, ABS, SQRT, EXP)


class Reader:
    """Computes cells from (i, j) along a row, one in each lane."""

    def __init__(self, k: Kernel, i: Size, j: Size, lanes: int = 1, entry: Size = 0) -> None:
        self.k, self.i, self.j, self.lanes, self.entry = k, i, j, lanes, entry
        self._values: dict[int, tuple[Cells, Value]] = {}

    def __getitem__(self, cells: Cells) -> Value:
        if id(cells) not in self._values:
            self._values[id(cells)] = cells, self._compute(cells).spread(self.lanes)
        return self._values[id(cells)][1]

    def __setitem__(self, place: Affine, value: Value) -> None:
        first, across = place.cells + self._offset(place), place.strides[1]
        if is_one(across):
            first[0] = value
        else:
            for lane in range(self.lanes):
                first[lane * across] = value.lane(lane)

    def _offset(self, leaf: Affine) -> Size:
        return self.i * leaf.strides[0] + self.j * leaf.strides[1]

    def _compute(self, cells: Cells) -> Value:
        k, lanes = self.k, self.lanes
        if isinstance(cells, Value):
            return cells
        if isinstance(cells, SparseRows):
            return cells.entries.cells[self.entry]
        if isinstance(cells, Formula):
            operands = [self[operand] for operand in cells.operands]
            result: Value = cells.op.formula(VectorMath(k) if lanes > 1 else CellMath(k), *operands)
            for position in cells.absorbing:
                result = k.where(operands[position] == 0, 0, result)
            return result
        offset, across = self._offset(cells), cells.strides[1]
        distinct = range(1 if is_same(across, 0) else lanes)
        if cells.buffer is None:
            return k.vector([k.constant(cells.offset + offset + lane * across).to(F64) for lane in distinct])
        first = cells.cells + offset
        return (
            first.load(0, lanes) if is_one(across) else k.vector([first[lane * across] for lane in distinct])
        )
