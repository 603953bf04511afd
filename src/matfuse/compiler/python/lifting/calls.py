"""What a step's call means for many turns at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matfuse.compiler.python import calls, containers
from matfuse.compiler.python.context import current
from matfuse.compiler.python.definitions.products import summed
from matfuse.compiler.python.foresight import typical
from matfuse.compiler.python.indexing import complete
from matfuse.compiler.python.kinds import FLOAT64
from matfuse.compiler.python.lifting import numbers
from matfuse.compiler.python.lifting.numbers import (
    ALL,
    Batch,
    Chain,
    Level,
    batch_of,
    chosen_by,
    computed,
    folded,
)
from matfuse.compiler.python.lifting.regions import Contents, Memory, Region
from matfuse.compiler.python.maps import where
from matfuse.compiler.python.operands import (
    axes_of,
    constant,
    expect,
    require_equal,
    require_stretches,
)
from matfuse.compiler.python.values import (
    Array,
    Compound,
    Lifted,
    Method,
    apply,
    integer,
    parts_of,
    same,
)
from matfuse.frontends.python.snippets import iterator_of
from matfuse.loops.ir import F64
from matfuse.loops.values import Size

MOST_BYTES_STORED, MOST_CELLS = 1 << 25, 1 << 32  # in a chunk, which Ctrl-C cannot stop
LARGEST_MASKED = 16
INDEXING = (operator.getitem, operator.setitem, len)  # which do not go through their first operand
FOLDS = {
    key: getattr(np, name)
    for name in ("sum", "max", "min", "mean")
    for key in (getattr(np, name), Method(name))
}
PRODUCTS = (operator.matmul, np.matmul, np.dot, Method("dot"))
TOTALS = {
    operator.add: operator.add,
    operator.sub: operator.add,
    min: min,
    max: max,
}  # those that can be mixed
LARGEST_TURN = 1 << 16  # cells in an array of one turn. A larger one has threads and vectors by itself
SECONDS_PER_OPERATION = {False: 3e-8, True: 3e-7}  # at the least, on a number and on an array


class Lifter:
    """It stands in for `calls.call` while a nest is walked."""

    def __init__(self, depth: int) -> None:
        self.cx, self.depth, self.memory = current(), depth, Memory(depth)
        self.levels: list[Level] = []
        self.mask: Batch | None = None  # the turns that take this step
        self.seconds = 0.0  # that Python would take
        self.most_cells = 0
        self.allocations: list[tuple[Sequence[Any], int]] = []

    def allocating(self, shape: Sequence[Size], itemsize: int) -> None:
        """The plain loop needs no such array, so it must stay small. The chunks are cut to make that so."""
        self.allocations.append((shape, itemsize))
        self._require_at_most(shape, MOST_BYTES_STORED / itemsize)

    def attribute(self, owner: Any, name: str) -> Any:
        expect(isinstance(owner, Region | Batch) and owner.shape)
        if name == "T" and isinstance(owner, Region):
            return owner.transposed()
        expect(name == "shape" or Method(name) in (*FOLDS, *PRODUCTS, Method("copy")))
        return tuple(map(integer, owner.shape)) if name == "shape" else Compound(getattr, (owner, name))

    def call(self, function: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        """`NotImplemented` if it is the same in all turns, and touches no array."""
        arguments = [*map(self.cx.fully_resolved, arguments)]
        function = calls.IN_PLACE.get(written := function, function)
        is_scalar_function = (
            function in calls.UFUNCS or function in numbers.FROM_MATH or isinstance(function, np.ufunc)
        )
        if not any(map(_has_cells, (*arguments, *named.values()))):
            is_pure = is_scalar_function or function in (
                operator.getitem,
                range,
                len,
                min,
                max,
                int,
                float,
                iterator_of,
            )
            expect(is_pure and not (written is not function and containers.is_a(arguments[0], list)))
            return NotImplemented
        if function in (len, iterator_of) and isinstance(arguments[0], Array):
            return NotImplemented
        expect(written is not operator.imatmul)
        result = self._call(function, arguments, named, is_scalar_function)
        self._count(
            max(map(_shape, (result, *arguments[function in INDEXING :])), key=lambda shape: typical(*shape))
        )
        if written is not function and _shape(arguments[0]):
            expect(np.can_cast(result.dtype, _region(arguments[0]).array.dtype, "same_kind"))
            self._write(_region(arguments[0]), result)
            return arguments[0]
        return result

    def _count(self, shape: Sequence[Size]) -> None:
        """An operation on that shape in each turn. Under a mask it must be small, since all turns do it."""
        expect(typical(*shape) <= (LARGEST_MASKED if self.mask else LARGEST_TURN))
        turns = [level.count for level in self.levels]
        self.seconds += 0 if self.mask else typical(*turns) * SECONDS_PER_OPERATION[bool(shape)]
        self.most_cells = max(self.most_cells, typical(*turns, *shape))
        self._require_at_most([*turns, *shape], MOST_CELLS)
        if self.mask:
            self._require_at_most(shape, 4 * LARGEST_MASKED)

    def _require_at_most(self, sizes: Sequence[Size], most: float) -> None:
        """Of their product, which could overflow as an int."""
        k = self.cx.k
        self.cx.require(
            math.prod([k.constant(size).to(F64) for size in sizes], start=k.constant(1.0, F64)) <= float(most)
        )

    def _call(
        self, function: Any, arguments: list[Any], named: dict[str, Any], is_scalar_function: bool
    ) -> Any:
        if function in FOLDS and len(arguments) < 3 and {*named} <= {"axis", "keepdims"}:
            return self._fold(FOLDS[function], *arguments, **named)
        expect(not named)
        match arguments:
            case [Array() | Region() | Batch() as owner, key] if function is operator.getitem:
                return self._item(owner, key)
            case [owner, key, value] if function is operator.setitem:
                target = _region(owner).indexed(key)
                expect(target.array.is_writeable)
                if not (isinstance(value, Region) and value.key == target.key):
                    self._write(target, self.value(value, is_seen=False))
                return None
            case [a, b] if function in PRODUCTS:
                return self._product(self.value(a), self.value(b))
            case [a] if function is len and _shape(a):
                return integer(a.shape[0])
            case [a] if function == Method("copy"):
                return replace(self.value(a), chain=None)
            case [a] if function in (bool, float) and not (a := self.value(a)).rank and a.dtype.kind != "c":
                return Batch(
                    numbers.converted(a, FLOAT64 if function is float else np.dtype(bool), 0),
                    function,
                    bits=1,
                )
        expect(is_scalar_function or (function in (min, max) and len(arguments) == 2))
        ufunc = calls.UFUNCS.get(function) or numbers.FROM_MATH.get(function, function)
        expect(len(arguments) == getattr(ufunc, "nin", 2))
        return numbers.affine_result(function, arguments) or self.combined(
            function, [self.value(each, is_seen=False) for each in arguments]
        )

    # Values

    def value(self, given: Any, is_seen: bool = True) -> Batch:
        """Unless it `is_seen`, it may be a running total."""
        if isinstance(given, Array | Region):
            contents = self.memory.contents(_region(given))
            is_running = any(level in contents.totalled for level in self.levels)
            place = contents, contents.value, tuple(self.levels)
            given = replace(contents.value, chain=Chain(place), is_running=is_running)
        found = given if isinstance(given, Batch) else batch_of(given)
        return self._seen(found) if is_seen else found

    def _seen(self, value: Batch) -> Batch:
        expect(not value.is_running, "a running total")
        if value.chain and type(value.chain.place) is tuple:
            value.chain.place[0].looked_at.update(value.chain.place[2])
        return replace(value, chain=None)

    def combined(self, function: Any, operands: list[Batch]) -> Batch:
        """A sum or an extreme with a place's own value remembers that, in case it is written back there."""
        chain = None
        if function in TOTALS:
            is_swapped = function is operator.add and (operands[1].is_running or not operands[0].chain)
            total, term = operands[::-1] if is_swapped else operands
            if total.chain and all(TOTALS[each] is TOTALS[function] for each, _ in total.chain.terms):
                chain = Chain(total.chain.place, (*total.chain.terms, (function, term := self._seen(term))))
                if total.is_running:
                    return replace(total, chain=chain)
                operands = [term, replace(total, chain=None)][:: 1 if is_swapped else -1]
        given = [*map(self._seen, operands)]
        if function in (min, max):
            result = chosen_by(
                computed(operator.lt if function is min else operator.gt, given[::-1]), given[1], given[0]
            )
        else:
            result = computed(function, given)
        return replace(result, chain=chain)

    def _item(self, owner: Any, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if isinstance(owner, Batch):
            expect(
                owner.rank
                and all(
                    each is None or each is ... or (type(each) is slice and not _has_cells(each))
                    for each in items
                )
            )
            cells = self._seen(owner).cells[(*[ALL] * self.depth, *complete(key, owner.rank))]
            return Batch(cells, np.ndarray, cells.ndim - self.depth)
        if any(isinstance(each, Batch) for each in items):
            expect(isinstance(owner, Array))
            return self.memory.gathered(owner, [*map(self.value, items)])
        expect(not any(isinstance(each, Array | Region) for each in items))
        region = _region(owner).indexed(key)
        expect(region.shape or not any(each is ... for each in items))
        return region if region.shape else self.value(region, is_seen=False)

    def _fold(self, function: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Batch:
        x = self.value(a)
        expect(x.rank)
        axes = tuple(self.depth + each for each in axes_of(axis, x.rank))
        return self._from_cells(apply(function, x.cells, axes, keepdims=constant(keepdims)))

    def _product(self, a: Batch, b: Batch) -> Batch:
        expect(0 < a.rank <= 2 and 0 < b.rank <= 2)
        require_equal(a.shape[-1], b.shape[0])
        loops, left, right = (
            [*range(self.depth)],
            ["row", "summed"][-a.rank :],
            ["summed", "column"][: b.rank],
        )
        kept = [*loops, *left[:-1], *right[1:]]
        return self._from_cells(
            summed([a.cells, b.cells], [loops + left, loops + right], kept, range(len(kept)))
        )

    def _from_cells(self, cells: Array) -> Batch:
        rank = cells.ndim - self.depth
        return Batch(cells, np.ndarray if rank else cells.dtype.type, rank)

    # Writes

    def _write(self, region: Region, value: Batch) -> None:
        contents, dtype, rank = self.memory.contents(region), region.array.dtype, len(region.shape)
        expect(
            region.array.is_writeable
            and (np.can_cast(value.dtype, dtype, "same_kind") or (value.type is int and dtype.kind == "u"))
            and value.rank <= rank
        )
        if shared := [level for level in self.levels if level not in region.levels]:
            value = self._totalled(contents, value, shared)
        else:
            value = self._seen(value)
            if not (value.rank or value.is_python or np.can_cast(value.dtype, dtype)) and dtype.kind in "iu":
                expect(value.dtype != np.uint64)  # NumPy refuses a number that the cell cannot hold
                value = Batch(numbers.converted(value, np.dtype(int), 0), int, bits=64)
        require_stretches(value.shape, region.shape)
        cells = numbers.converted(value, dtype, rank)
        if self.mask and not shared:
            cells = where(self.mask.aligned(rank), cells, contents.value.cells, dtype)
        if not (isinstance(cells, Array) and all(map(same, cells.shape[self.depth :], region.shape))):
            cells = where(True, cells, contents.marked, dtype)
        contents.value, contents.is_written = replace(contents.value, cells=cells), True

    def _totalled(self, contents: Contents, value: Batch, levels: list[Level]) -> Batch:
        """Turns of those loops write the same cells, so each must add to what it finds."""
        expect(
            value.chain
            and value.chain.terms
            and value.chain.place == (contents, contents.value, tuple(self.levels))
        )
        assert value.chain
        kind, total = TOTALS[value.chain.terms[0][0]], contents.value
        expect(all(contents.totalled.setdefault(level, kind) is kind for level in levels))
        for function, term in value.chain.terms:
            part = folded(function, self.masked(term, self.mask), levels, total)
            total = replace(self.combined(function, [total, part]), chain=None)
            expect(total.dtype == contents.value.dtype == part.dtype)
        return total

    def masked(self, term: Batch, mask: Batch | None) -> Batch:
        return replace(term, mask=both(term.mask, mask))

    def check_totals(self) -> None:
        expect(all(each.looked_at.isdisjoint(each.totalled) for each in self.memory.all), "a running total")


def both(a: Batch | None, b: Batch | None) -> Batch | None:
    return computed(operator.and_, [a, b]) if a and b else a or b


def _region(value: Any) -> Region:
    expect(isinstance(value, Region) or (isinstance(value, Array) and value.ndim and not value.formula))
    return value if isinstance(value, Region) else Region.of(value)


def _has_cells(value: Any) -> bool:
    return isinstance(value, Lifted | Array) or any(map(_has_cells, parts_of(value)))


def _shape(value: Any) -> tuple[Size, ...]:
    """In one turn."""
    return tuple(value.shape) if isinstance(value, Array | Region | Batch) else ()
