"""Reading and writing the cells along one axis, several at a time.

Reading has two phases. `Run.cells` writes the code that is the same for the whole run: the addresses at its
start, and the parts of a formula that do not change along it. It gives a function that writes the rest, for
some lanes, inside the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from matfuse.compiler.python.cells import constant_cell, converted, element_for, spread
from matfuse.compiler.python.context import abandon_unless, current
from matfuse.compiler.python.kinds import NUMBERS
from matfuse.compiler.python.values import Along, Array, Cell, Complex, Picked, Scalar, Term, known, same
from matfuse.loops.ir import BYTES, I64, MASK
from matfuse.loops.values import Pointer, Size, Value

LONGEST_SHUFFLED = 4  # cells: at a longer stride, lanes are gathered


class Lanes(NamedTuple):
    """`count` cells from the run's `first` on. If only the `wanted` ones exist, the rest are masked."""

    first: Size = 0
    count: int = 1  # type: ignore[assignment]
    wanted: Size | None = None

    def mask(self) -> Value | None:
        return None if self.wanted is None else current().k.first_lanes(self.wanted, self.count)


class Ramp(NamedTuple):
    """A position that moves evenly along the run."""

    first: Size
    step: Size = 1


Cells: TypeAlias = Any  # a cell for the whole run, or a function from some lanes to theirs
Position: TypeAlias = Value | int | Ramp | Callable[[Lanes], Value]
Index: TypeAlias = tuple[Any, ...]  # of positions


def in_lanes(cells: Cells, lanes: Lanes) -> Any:
    return spread(cells(lanes) if callable(cells) else cells, lanes.count)


class Run:
    """If it `is_flat`, all the arrays are dense and alike, and the one position counts their cells.

    A formula whose index wraps round shortens `length` to where it does.
    """

    def __init__(self, length: Size = 1, is_flat: bool = False) -> None:
        self.k, self.length, self.is_flat = current().k, length, is_flat
        self._found: dict[Any, tuple[Cells, Any]] = {}

    def cells(self, value: Any, index: Index) -> Cells:
        """Of an array, a scalar or a constant, broadcast to the index."""
        if not isinstance(value, Array):
            return (
                value.cell
                if isinstance(value, Scalar)
                else constant_cell(self.k, value, NUMBERS[type(value)])
            )
        array, index = self._resolved(value, index)
        if (key := (id(array), *map(identity_of, index))) not in self._found:
            self._found[key] = self._cells(array, index), (array, index)  # which keeps their ids unique
        return self._found[key][0]

    def writer(self, array: Array, index: Index) -> Callable[[Lanes, Cell], None]:
        return _Memory(*self._resolved(array, index), self.is_flat).store

    def _resolved(self, array: Array, index: Index) -> tuple[Array, Index]:
        """A view is read through its whole array, so that neighbours in a stencil share their addresses."""
        if self.is_flat:
            return array, index if array.ranked else (0,)
        own = index[len(index) - array.ndim :]
        index = tuple([0 if same(size, 1) else position for size, position in zip(array.shape, own)])
        whole = None if array.formula else array.place.whole
        return (whole.value, self.moved(whole, index)) if whole else (array, index)

    def _cells(self, array: Array, index: Index) -> Cells:
        current().check_time()
        if not (formula := array.formula):
            memory = _Memory(array, index, self.is_flat)
            return _once(memory.load) if memory.moves else memory.load(Lanes())
        assert formula.mask is None
        given = [self.cells(term.value, self.moved(term, index)) for term in formula.terms]
        given = given or [self._as_cells(index[0])]
        if not any(map(callable, given)):
            return formula.cell(*given)
        return _once(lambda lanes: formula.cell(*[in_lanes(each, lanes) for each in given]))

    def _as_cells(self, position: Position) -> Cells:
        if not isinstance(position, Ramp):
            return position if callable(position) else self.k.constant(position)
        k, (first, step) = self.k, position
        return lambda lanes: k.lane_numbers(lanes.count) * step + (first + lanes.first * step)

    def moved(self, term: Term, index: Index) -> Index:
        return index if term.axes is None else tuple([self._position(each, index) for each in term.axes])

    def _position(self, along: Along | Picked, index: Index) -> Position:
        k = self.k
        if isinstance(along, Picked):
            cells, length = self.cells(along.indices.value, self.moved(along.indices, index)), along.length

            def from_start(cell: Any) -> Value:
                found: Value = cell.to(I64)
                return found if length is None else k.where(found < 0, found + length, found)

            return _once(lambda lanes: from_start(cells(lanes))) if callable(cells) else from_start(cells)
        if along.axis is None:
            return along.first
        given = index[along.axis]
        if isinstance(given, Ramp):
            first = self._wrapped(along, given.first)
            if along.period is not None:
                assert same(given.step, 1)
                self.length = k.smaller(self.length, along.period - first)
            return Ramp(first, known(given.step * along.step))
        return (
            _once(lambda lanes: self._wrapped(along, given(lanes)))
            if callable(given)
            else self._wrapped(along, given)
        )

    def _wrapped(self, along: Along, position: Size) -> Size:
        first, period = along.first + position * along.step, along.period
        return (
            first if period is None else self.k.where(self.k.constant(first) >= period, first - period, first)
        )


def identity_of(position: Position) -> Any:
    if isinstance(position, Ramp):
        return tuple(map(identity_of, position))
    return (
        position
        if callable(position) or isinstance(position := known(position), int)
        else str(position.serial)
    )


def _once(compute: Callable[[Lanes], Any]) -> Callable[[Lanes], Any]:
    """So that a formula which has several readers is computed once."""
    last: list[Any] = [None, None]

    def cells(lanes: Lanes) -> Any:
        if last[0] is not lanes:
            last[:] = lanes, compute(lanes)
        return last[1]

    return cells


class _Memory:
    """An array's cells along a run: where the first is, and the bytes from each to the next."""

    def __init__(self, array: Array, index: Index, is_flat: bool) -> None:
        self.k, self.dtype, element = current().k, array.dtype, element_for(array.dtype)
        self.element, self.parts = "u8" if element == MASK else element, 1 + (array.dtype.kind == "c")
        self.start, self.picks = self.k.bytes_at(array.place.data), list[tuple[Any, Size]]()
        self.step: Size = 0
        moves = [(index[axis], array.place.strides[axis]) for axis in array.ranked] if not is_flat else []
        for position, stride in moves if not is_flat else [(index[0], array.dtype.itemsize)]:
            if callable(position):
                self.picks.append((position, stride))
                continue
            if isinstance(position, Ramp):
                self.step = known(self.step + position.step * stride)
                position = position.first
            for part in self.k.split(position) if isinstance(stride, int) else [position]:
                self.start += part * stride
        abandon_unless(current().sweeps is None)
        self.array, self.worker = array, current().worker
        if self.worker:
            self.worker.accesses.append((array, index))
        self.moves = bool(self.picks) or not same(self.step, 0)

    def load(self, lanes: Lanes) -> Any:
        first, offsets, gap = *self._located(lanes), self._gap()
        if offsets is not None:
            parts = [(first + part).gather(offsets, lanes.mask()) for part in range(self.parts)]
        elif gap == -1:
            backward, mask = [*reversed(range(lanes.count))], lanes.mask()
            mask = None if mask is None else mask.shuffle(backward)
            parts = [first.load(1 - lanes.count, lanes.count, mask).shuffle(backward)]
        elif gap == 1 or lanes.count == 1:
            parts = [first.load(part, lanes.count, lanes.mask()) for part in range(self.parts)]
        else:
            parts = self._shuffled(first, gap, lanes)
        return Complex(*parts) if self.parts == 2 else parts[0] != 0 if self.dtype.kind == "b" else parts[0]

    def store(self, lanes: Lanes, cell: Cell) -> None:
        if self.worker:
            self.worker.written.append(self.array)
        cell = spread(converted(self.k, cell, self.dtype), lanes.count)
        parts = [part.to(self.element) for part in (cell if isinstance(cell, Complex) else [cell])]
        first, offsets = self._located(lanes, is_adjacent=self._gap() == self.parts)
        if offsets is None and self.parts == 2 and lanes.count > 1:
            order = [lane + part * lanes.count for lane in range(lanes.count) for part in (0, 1)]
            parts = [parts[0].shuffle(order, parts[1])]
            lanes = Lanes(0, 2 * lanes.count, None if lanes.wanted is None else 2 * lanes.wanted)
        for at, part in enumerate(parts):
            if offsets is not None:
                (first + at).scatter(part, offsets, lanes.mask())
            else:
                (first + at).store(part, lanes.mask())

    def _gap(self) -> int:
        """The numbers from each lane to the next if whole vectors can be loaded, and otherwise 0."""
        return 0 if self.picks else short_gap(self.step, self.dtype.itemsize, self.parts)

    def _located(self, lanes: Lanes, is_adjacent: bool | None = None) -> tuple[Pointer, Value | None]:
        """The first lane's address, and if the lanes lie apart, the bytes from it to each."""
        start = self.start + lanes.first * self.step
        offsets = sum([position(lanes) * stride for position, stride in self.picks])
        if lanes.count == 1:
            return Pointer((start + offsets).address, self.element), None
        if bool(self._gap()) if is_adjacent is None else is_adjacent:
            return Pointer(start.address, self.element), None
        apart = 0 if same(self.step, 0) else self.k.lane_numbers(lanes.count) * self.step
        return Pointer(start.address, self.element), self.k.constant(apart + offsets, I64, lanes.count)

    def _shuffled(self, first: Pointer, gap: int, lanes: Lanes) -> list[Value]:
        """Loads all that lies between the first lane and the last, and nothing beyond."""
        k, span = self.k, gap * (lanes.count - 1) + self.parts
        width = (
            lanes.count
            if lanes.wanted is None
            else min(64 // BYTES[self.element], 1 << (span - 1).bit_length())
        )
        found: list[Any] = [None] * self.parts
        for start in range(0, span, width):
            if lanes.wanted is None:
                piece = first.load(start := min(start, span - width), width)
            else:
                count = k.constant(k.smaller(lanes.wanted, lanes.count) * gap + (self.parts - gap - start))
                piece = first.load(start, width, k.first_lanes(k.larger(count, 0) if start else count, width))
            for part, earlier in enumerate(found):
                found[part] = _merged(
                    earlier, piece, [lane * gap + part - start for lane in range(lanes.count)]
                )
        return found


def _merged(earlier: Value | None, piece: Value, places: Sequence[int]) -> Value:
    """Each lane from its place in the piece, if it lies there."""
    here = [0 <= place < piece.lanes for place in places]
    moved = piece.shuffle([place * is_here for place, is_here in zip(places, here)])
    order = [lane + len(places) * is_here for lane, is_here in enumerate(here)]
    return moved if earlier is None else earlier.shuffle(order, moved)


def short_gap(step: Size, itemsize: int, parts: int) -> int:
    """A step of bytes as a count of numbers, if whole vectors can be loaded for it. Otherwise 0."""
    if not isinstance(step, int) or step % (itemsize // parts):
        return 0
    gap = step // (itemsize // parts)
    return gap if parts <= gap <= LONGEST_SHUFFLED * parts or (gap, parts) == (-1, 1) else 0


def read(value: Any, index: Index = ()) -> Any:
    """One cell."""
    return Run().cells(value, index)


def write(array: Array, index: Index, cell: Cell) -> None:
    Run().writer(array, index)(Lanes(), cell)
