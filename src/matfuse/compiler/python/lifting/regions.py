"""The cells that a nest reads and writes. Writes wait until its end, though later reads see them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.formulas import uses_in
from matfuse.compiler.python.indexing import complete, picked_by, position, sliced
from matfuse.compiler.python.lifting.numbers import Affine, Batch, Level, as_affine
from matfuse.compiler.python.maps import cast, moved
from matfuse.compiler.python.memory import placed_view, view
from matfuse.compiler.python.operands import broadcast, expect, shape_of, size
from matfuse.compiler.python.overlaps import may_overlap, meet, negated
from matfuse.compiler.python.runs import identity_of
from matfuse.compiler.python.scans import store_dear_parts, stored
from matfuse.compiler.python.values import Along, Array, Lifted, Term, known, same
from matfuse.loops.values import Size


@dataclass(eq=False)
class Region(Lifted):
    """A view, in each turn. For each axis of the array: where it begins, and its own axis there."""

    array: Array
    firsts: tuple[Affine, ...]
    axes: tuple[int | None, ...]
    shape: tuple[Size, ...]

    @staticmethod
    def of(array: Array) -> Region:
        return Region(array, (Affine(0, bits=0),) * array.ndim, tuple(range(array.ndim)), array.shape)

    @property
    def levels(self) -> set[Level]:
        return {level for first in self.firsts for level in first.steps}

    @property
    def key(self) -> Any:
        firsts = [
            (
                identity_of(each.first),
                *sorted((id(level), str(identity_of(step))) for level, step in each.steps.items()),
            )
            for each in self.firsts
        ]
        return id(self.array), *firsts, self.axes, *map(identity_of, self.shape)

    def transposed(self) -> Region:
        axes = tuple(None if axis is None else len(self.shape) - 1 - axis for axis in self.axes)
        return replace(self, axes=axes, shape=self.shape[::-1])

    def indexed(self, key: Any) -> Region:
        shape: list[Size] = []
        found: list[tuple[Affine, int | None]] = []
        for item in complete(key, len(self.shape)):
            if item is None:
                shape.append(1)
            elif type(item) is slice:
                first, count = _run(item, self.shape[len(found)])
                found.append((first, len(shape)))
                shape.append(count)
            else:
                found.append((_position(item, self.shape[len(found)]), None))
        expect(all(same(self.shape[own], 1) or own in self.axes for own in range(len(found))))
        firsts = [
            first if own is None else first.plus(found[own][0]) for first, own in zip(self.firsts, self.axes)
        ]
        axes = [None if own is None else found[own][1] for own in self.axes]
        expect(all(own in axes or same(length, 1) for own, length in enumerate(shape)))
        return Region(self.array, tuple(firsts), tuple(axes), tuple(shape))

    def moves(self, depth: int) -> list[list[tuple[int, Size, Size]]]:
        """For each axis of the array, the axes that move along it, each with its step and its length."""
        return [
            [(level.axis, step, level.count) for level, step in first.steps.items()]
            + ([] if own is None or same(self.shape[own], 1) else [(depth + own, 1, self.shape[own])])
            for first, own in zip(self.firsts, self.axes)
        ]

    def view(self, depth: int) -> Array:
        """Of all the turns."""
        moves, expected = self.moves(depth), current().k.expected
        shape: list[Size] = [*[1] * depth, *self.shape]
        strides: list[Size] = [0] * len(shape)
        for along, stride in zip(moves, self.array.place.strides):
            for axis, step, length in along:
                shape[axis], strides[axis] = length, known(strides[axis] + step * stride)
        order = sorted(range(len(shape)), key=lambda axis: -abs(expected.typical(strides[axis], 1 << 40)))
        if all(len(along) < 2 for along in moves):
            axes = [
                Along(along[0][0], first.first, along[0][1]) if along else Along(None, first.first)
                for along, first in zip(moves, self.firsts)
            ]
            return placed_view(Term(self.array, tuple(axes)), shape, order, False)
        offset = sum(first.first * stride for first, stride in zip(self.firsts, self.array.place.strides))
        return view(self.array, shape, strides, order, False, offset)

    def require_distinct_cells(self, depth: int) -> None:
        """Along each axis of the array, a longer step must pass over all that the shorter ones reach."""
        cx = current()
        for along in self.moves(depth):
            reach: Size = 1
            for _, step, length in sorted(along, key=lambda move: cx.k.expected.typical(move[1], 1 << 40)):
                cx.require(step >= reach if len(along) > 1 else step != 0)
                reach = reach + step * (length - 1)


def _position(index: Any, length: Size) -> Affine:
    if not isinstance(index, Affine):
        return Affine(position(size(index), length))
    low, high = index.bounds()
    current().require_all([low >= 0, high < length])
    return index


def _run(part: slice, length: Size) -> tuple[Affine, Size]:
    expect(part.step is None)
    if not any(isinstance(each, Lifted) for each in (part.start, part.stop)):
        first, count, _ = sliced(part, length)
        return Affine(first), count
    start, stop = as_affine(part.start), as_affine(part.stop)
    expect(start and stop and not stop.plus(start, -1).steps)
    assert start and stop
    count = stop.plus(start, -1).first
    current().require_all([start.bounds()[0] >= 0, count >= 0, stop.bounds()[1] <= length])
    return start, count


@dataclass(eq=False)
class Contents:
    """What is known of a region as the turns are walked."""

    region: Region
    view: Array
    marked: Array
    value: Batch
    is_written: bool = False
    looked_at: set[Level] = field(default_factory=set)  # the loops in which a turn has used the value
    totalled: dict[Level, Any] = field(default_factory=dict)  # those whose turns fold into it, and by what


class Memory:
    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._contents: dict[Any, Contents] = {}
        self._gathered: list[Array] = []

    @property
    def all(self) -> list[Contents]:
        return [*self._contents.values()]

    def contents(self, region: Region) -> Contents:
        if (key := region.key) not in self._contents:
            cells, rank = region.view(self.depth), len(region.shape)
            # An origin of its own marks the views that are made of it.
            marked = Array(
                cells.dtype, cells.shape, cells.order, cells.place._replace(origin=-current().k.new_token())
            )
            self._contents[key] = Contents(
                region, cells, marked, Batch(marked, np.ndarray if rank else cells.dtype.type, rank)
            )
        return self._contents[key]

    def gathered(self, array: Array, indices: Sequence[Batch]) -> Batch:
        """One cell in each turn, at indices that come from data."""
        expect(
            len(indices) == array.ndim
            and all(each.dtype.kind in "iu" and each.dtype != np.uint64 and not each.rank for each in indices)
        )
        expect(any(isinstance(each.cells, Array) for each in indices))
        self._gathered.append(array)
        shape, axes = broadcast(*[shape_of(each.cells) for each in indices]), range(self.depth)
        term = Term(
            array, tuple(picked_by(each.cells, length, axes) for each, length in zip(indices, array.shape))
        )
        order = next(each.cells.order for each in indices if isinstance(each.cells, Array))
        return Batch(moved(term, shape, order, operator.getitem), array.dtype.type)

    def prepare_writes(self) -> list[tuple[list[Array], list[Any]]]:
        """Tests that no two turns meet in a cell, and gives the targets and the sources of each pass."""
        cx, written = current(), [each for each in self._contents.values() if each.is_written]
        passes: dict[Any, tuple[list[Array], list[Any]]] = {}
        for contents in written:
            contents.region.require_distinct_cells(self.depth)
            for other in [
                *[each.view for each in self._contents.values() if each is not contents],
                *self._gathered,
            ]:
                cx.require(negated(meet(contents.view, other)))
            targets, sources = passes.setdefault(tuple(map(identity_of, contents.view.shape)), ([], []))
            targets.append(contents.marked)
            sources.append(contents.value.cells)
        earlier: list[Array] = []
        for targets, sources in passes.values():
            store_dear_parts(sources, {})
            for at, source in enumerate(sources):
                # What a target held can be read only in its own pass, at the index that is being written.
                if any(
                    may_overlap(use.array, target)
                    and not (use.is_aligned and any(use.array is each for each in targets))
                    for use in uses_in(source)
                    for target in (earlier + targets if not use.array.formula else ())
                ):
                    sources[at] = stored(cast(source, source.dtype), {})
            earlier += targets
        return [*passes.values()]
