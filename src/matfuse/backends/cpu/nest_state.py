"""Python's side of a nest's words: moving variables in and out, and owning all the memory that they name."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from matfuse.backends.cpu.fused.memory import aligned_empty
from matfuse.backends.reference.variables import Variables, is_unshared
from matfuse.ir.facts import FLOAT64
from matfuse.loops.nest import words as w
from matfuse.loops.nest.program import NUMBERS, TAG_OF_TYPE, Tag, Type, Types
from matfuse.loops.values import LINE
from matfuse.support import settings
from matfuse.support.errors import LimitError
from matfuse.values import Dense, Sparse, Value
from matfuse.values.memory import require_dense

LARGEST_COPIED = 1 << 13  # cells: copying a smaller matrix is cheaper than finding a new buffer for its slot
LARGEST_ALIGNED = 1 << 16  # a larger buffer is an array of its own, which can become a value with no copy
LONGEST_SIDE = 2**31
GROWTH_OF_LARGE = 1.25
SHARE_OF_MEMORY = 0.4
MOST_SPARE_BYTES = 64 << 20


def type_of(value: Value) -> Type:
    """The narrowest type that it fits, if native code can hold it."""
    kind = type(value)
    if kind is float:
        return {Tag.DOUBLE: (None,)}
    if isinstance(value, int) and kind in TAG_OF_TYPE:
        return {TAG_OF_TYPE[kind]: (value,)} if -(2**63) <= value < 2**63 else {}
    if kind is str:
        return {Tag.STRING: ()}
    if not isinstance(value, np.ndarray | Sparse) or value.dtype != FLOAT64 or len(value.shape) != 2:
        return {}
    if isinstance(value, Sparse):
        return {Tag.SPARSE: value.shape} if value.indices.dtype == np.int32 else {}
    is_plain = kind is np.ndarray and value.flags.c_contiguous and value.flags.aligned
    return {Tag.DENSE: value.shape} if is_plain and max(value.shape) < LONGEST_SIDE else {}


def tag_within(expected: Type, actual: Type) -> Tag:
    """The tag under which code that expects one type may read a value of the other."""
    for tag, known in actual.items():
        if tag is Tag.SPARSE and tag not in expected and (known[0] or 0) * (known[1] or 0) <= LARGEST_ALIGNED:
            tag = Tag.SPREAD
        if tag in expected and all(
            wanted is None or wanted == size for wanted, size in zip(expected[tag], known)
        ):
            return tag
    return Tag.OTHER


class State:
    """A variable that the nest may change lives either here or among the interpreter's, never in both."""

    def __init__(self, layout: w.Layout, changed: frozenset[str]) -> None:
        self.layout, self.changed = layout, changed
        self.array = np.zeros(layout.size, np.int64)
        self.words: Any = self.array.data
        self.doubles: Any = self.array.view(np.float64).data
        self._handles = itertools.count(1)
        self._arrays: dict[int, Dense] = {}  # by the handles in the slots
        self._sources: dict[int, Sparse] = {}
        for slot, cells in layout.capacities.items():
            if 0 < cells <= LARGEST_COPIED + LINE:
                self._allocate(slot, cells)

    def load(self, names: Iterable[str], variables: Variables, types: Types) -> None:
        words = self.words
        for name in names:
            slot, is_changed = self.layout.slots[name], name in self.changed
            if name not in variables:
                words[slot + w.TAG] = Tag.UNSET
                continue
            value: Any = variables.pop(name) if is_changed else variables[name]
            tag = words[slot + w.TAG] = tag_within(types.get(name, {}), type_of(value))
            if tag is Tag.DOUBLE:
                self.doubles[slot + w.BITS] = value
            elif tag in NUMBERS:
                words[slot + w.BITS] = value
            elif tag is Tag.DENSE:
                is_ours = is_changed and is_unshared(value) and not weakref.getweakrefcount(value)
                self._load_dense(slot, value, is_changed, is_ours)
            elif tag is Tag.SPREAD:
                self._load_dense(slot, value.to_dense(), is_changed, True)
            elif tag is Tag.SPARSE:
                self._load_sparse(slot, value)
            else:
                variables[name] = value

    def fits(self, names: Iterable[str]) -> bool:
        """Whether each was loaded with a type that was expected."""
        words, slots = self.words, self.layout.slots
        return all(words[slots[name] + w.TAG] > Tag.OTHER for name in names)

    def unload(self, names: Iterable[str], variables: Variables) -> None:
        """Of those that the nest may change."""
        words = self.words
        for name in names:
            slot = self.layout.slots[name]
            tag, words[slot + w.TAG] = words[slot + w.TAG], Tag.OTHER
            if tag == Tag.UNSET:
                variables.pop(name, None)
            elif tag == Tag.DOUBLE:
                variables[name] = self.doubles[slot + w.BITS]
            elif tag in NUMBERS:
                variables[name] = words[slot + w.BITS] if tag == Tag.INT else bool(words[slot + w.BITS])
            elif tag == Tag.DENSE:
                variables[name] = self._unload_dense(slot)
            elif tag == Tag.SPREAD:
                variables[name] = Sparse.from_dense(self._cells(slot))
            elif tag == Tag.SPARSE:
                variables[name] = self._unload_sparse(slot)

    def clear(self) -> None:
        """Let go of all but small buffers, which the next run of the loop will want again."""
        self._sources.clear()
        for slot in self.layout.slots.values():
            self.words[slot + w.TAG] = Tag.UNSET
            if self.words[slot + w.HANDLE] and not 0 < self.words[slot + w.CAPACITY] <= LARGEST_ALIGNED:
                self._hold(slot, None)

    def make_room(self) -> bool:
        """Give a slot the buffer that it asked for. If that is too much, the interpreter must find a way."""
        words = self.words
        slot, rows, cols = words[w.SHORT_SLOT : w.WANTED_COLS + 1]
        words[w.SHORT_SLOT] = 0
        try:
            if words[slot + w.TAG] in (Tag.DENSE, Tag.SPREAD):
                self._enlarge(slot, rows, cols)
            elif cols > LARGEST_ALIGNED and self._spare_cells(slot) + cols > _most_spare_cells():
                return False
            else:
                self._allocate(slot, cols + cols // 4 * (words[slot + w.CAPACITY] > 0))
        except (MemoryError, LimitError):
            return False
        return True

    def _enlarge(self, slot: int, rows: int, cols: int) -> None:
        """By a factor, along the axis that is appended to, so that each cell costs a constant time."""
        words = self.words
        old_rows, old_stride = words[slot + w.ROWS], words[slot + w.STRIDE]
        factor = 2 if rows * cols <= LARGEST_ALIGNED else GROWTH_OF_LARGE
        stride = old_stride if cols <= old_stride else int(factor * cols)
        cells = (rows if rows <= old_rows else int(factor * rows)) * stride + 1
        self._require_share(slot, cells)
        array = self._arrays[words[slot + w.HANDLE]]
        if words[slot + w.CAPACITY] and array.base is None and (stride == old_stride or old_rows <= 1):
            array.resize(cells, refcheck=False)  # which seldom copies a large one
            self._hold(slot, array, cells)
            words[slot + w.STRIDE] = stride
        else:
            old = self._cells(slot)
            self._hold(slot, new_buffer(cells), cells)
            words[slot + w.STRIDE] = stride
            self._cells(slot)[...] = old

    def _allocate(self, slot: int, cells: int) -> None:
        self._require_share(slot, cells)
        self._hold(slot, None)
        self._hold(slot, new_buffer(cells), cells)

    def _spare_slots(self) -> list[int]:
        """Those of intermediate results and of dead variables, if their buffers are large."""
        words = self.words
        return [
            slot
            for slot in self.layout.slots.values()
            if words[slot + w.TAG] not in (Tag.DENSE, Tag.SPREAD)
            and words[slot + w.HANDLE]
            and self._arrays[words[slot + w.HANDLE]].size > LARGEST_ALIGNED
        ]

    def _spare_cells(self, besides: int = 0) -> int:
        slots = [slot for slot in self._spare_slots() if slot != besides]
        return sum([self._arrays[self.words[slot + w.HANDLE]].size for slot in slots])

    def _require_share(self, slot: int, cells: int) -> None:
        if cells > LARGEST_ALIGNED:
            others = sum(
                [self.words[each + w.CAPACITY] for each in self.layout.slots.values() if each != slot]
            )
            if cells >= LONGEST_SIDE or 8 * (others + cells) > SHARE_OF_MEMORY * settings.current().memory:
                raise MemoryError
            require_dense(cells, 1)

    def _hold(self, slot: int, array: Dense | None, capacity: int = 0) -> None:
        words = self.words
        self._arrays.pop(words[slot + w.HANDLE], None)
        words[slot + w.HANDLE], words[slot + w.CAPACITY] = (
            0 if array is None else next(self._handles),
            capacity,
        )
        if array is not None:
            self._arrays[words[slot + w.HANDLE]], words[slot + w.ADDRESS] = array, array.ctypes.data

    def _cells(self, slot: int) -> Dense:
        rows, cols, stride = self.words[slot + w.ROWS : slot + w.STRIDE + 1]
        return np.ndarray(
            (rows, cols), FLOAT64, self._arrays[self.words[slot + w.HANDLE]], 0, (8 * stride, 8)
        )

    def _load_dense(self, slot: int, value: Dense, is_changed: bool, is_ours: bool) -> None:
        words = self.words
        words[slot + w.ROWS], words[slot + w.COLS] = value.shape
        words[slot + w.STRIDE] = value.shape[1]
        if not is_changed or value.size > LARGEST_COPIED:
            self._hold(slot, value, value.size * is_ours)
            if is_changed and value.size > LARGEST_ALIGNED and self._spare_cells() > _most_spare_cells():
                for spare in self._spare_slots():
                    self._hold(spare, None)
            return
        if words[slot + w.CAPACITY] <= value.size:
            self._allocate(slot, value.size + LINE)
        self._cells(slot)[...] = value

    def _unload_dense(self, slot: int) -> Dense:
        array, is_borrowed = self._arrays[self.words[slot + w.HANDLE]], not self.words[slot + w.CAPACITY]
        rows, cols, stride = self.words[slot + w.ROWS : slot + w.STRIDE + 1]
        if not is_borrowed and (array.base is not None or (stride != cols and rows > 1)):
            return self._cells(slot).copy()
        self._hold(slot, None)
        if array.shape != (rows, cols):
            array.resize((rows, cols), refcheck=False)
        return array

    def _load_sparse(self, slot: int, value: Sparse) -> None:
        words, others = self.words, [each for each in self.layout.slots.values() if each != slot]
        in_use = {words[each + w.SOURCE] for each in others if words[each + w.TAG] == Tag.SPARSE}
        self._sources = {handle: matrix for handle, matrix in self._sources.items() if handle in in_use}
        words[slot + w.SOURCE], (words[slot + w.ROWS], words[slot + w.COLS]) = (
            next(self._handles),
            value.shape,
        )
        self._sources[words[slot + w.SOURCE]] = value
        for word, array in ((w.INDPTR, value.indptr), (w.INDICES, value.indices), (w.DATA, value.data)):
            words[slot + word] = array.ctypes.data

    def _unload_sparse(self, slot: int) -> Sparse:
        source, rows = self._sources[self.words[slot + w.SOURCE]], self.words[slot + w.ROWS]
        top = (self.words[slot + w.INDPTR] - source.indptr.ctypes.data) // source.indptr.itemsize
        return source if rows == source.shape[0] else source.row_range(top, top + rows)


def _most_spare_cells() -> float:
    """A block that needs more is left to the interpreter, which frees each value after its last use."""
    return min(MOST_SPARE_BYTES, settings.current().memory / 16) / 8


def new_buffer(cells: int) -> Dense:
    return aligned_empty(cells) if cells <= LARGEST_ALIGNED else np.empty(cells)
