"""The memory of one run of a unit: its words, and the Python objects that its arrays live in.

NumPy allocates every buffer. Up to a few megabytes, one stays with the statement that asked for it, whose
code reuses it without asking again. A larger one is reused or freed as soon as no variable leads to it.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.cpu.jit import PAYLOAD_OFFSET
from matfuse.compiler.python.kinds import Dtype, empty
from matfuse.compiler.python.spares import SPARES

# In bytes. A small buffer is kept between runs too, and is copied if Python needs it.
LARGEST_SMALL, LARGEST_KEPT, MOST_KEPT = 1 << 17, 1 << 22, 1 << 24
FIRST_OWNER = 1 << 20  # smaller numbers are the entry's
MOST_UNCOLLECTED = 32
OWNER, ADDRESS, CAPACITY, SLOT_WORDS = range(4)  # the words in which a statement keeps a buffer


class Geometry(NamedTuple):
    dtype: Dtype
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writeable: bool


def address_of(array: Any) -> int:
    return ctypes.c_int64.from_address(id(array) + PAYLOAD_OFFSET).value


class State:
    def __init__(self, word_count: int, slots: Sequence[int]) -> None:
        self.words = np.zeros(word_count, np.int64)
        self.ints, self.floats = self.words.data, self.words.view(np.float64).data
        for slot in slots:
            self.ints[slot + OWNER] = self.ints[slot + CAPACITY] = -1
        self.entry: list[Any] = []
        self.team: Any = None
        self.start, self.is_exiting = 0.0, False
        self.objects: dict[int, Any] = {}
        self.boxed: dict[Any, Any] = {}  # so that one value gives one object
        self.held: dict[Any, Any] = {}  # by call, the views that it last kept, which a variable may name too
        self.error: BaseException | None = None
        self.unexpected: Any = None  # the result of a call, which the code could not take
        self._kept: dict[int, int] = {}  # the slot of each small buffer
        self._keeps_large = False
        self._reusable: dict[int, Any] = {}  # the layout of each other buffer that nobody else has seen
        self._moved: dict[int, tuple[Any, int]] = {}
        self._owners = itertools.count(FIRST_OWNER)

    def seconds(self) -> float:
        """Since this run began."""
        return time.perf_counter() - self.start

    def owner(self, number: int) -> Any:
        return self.entry[number] if number < FIRST_OWNER else self.objects[number]

    def adopt(self, value: Any) -> int:
        self.objects[number := next(self._owners)] = value
        return number

    def is_crowded(self) -> bool:
        """Whether it is time to free what is dead."""
        loose = [value for number, value in self.objects.items() if number not in self._kept]
        return len(loose) > MOST_UNCOLLECTED or any(
            getattr(each, "nbytes", math.inf) > LARGEST_SMALL for each in loose
        )

    def collect(self, live: Collection[int], wanted: Any = None) -> int | None:
        """Free what is dead, but for one buffer that has the wanted layout."""
        found = None
        for number in [each for each in self.objects if each not in live and each not in self._kept]:
            if found is None and wanted and self._reusable.get(number) == wanted:
                found = number
            else:
                dead, layout = self.objects.pop(number), self._reusable.pop(number, None)
                if layout and dead.nbytes > LARGEST_SMALL:
                    SPARES.give(layout, dead)
                del dead
        return found

    def allocate(
        self, slot: int, layout: tuple[Any, Any, Any], is_zeroed: bool, live: Collection[int]
    ) -> None:
        """The code zeroes one that could be kept. A larger one gets fresh pages, which are zero."""
        if self._kept.get(last := self.ints[slot + OWNER]) == slot:  # or another statement has it by now
            del self._kept[last]
        size = math.prod(layout[0]) * layout[1].itemsize
        is_zeroed = is_zeroed and size > LARGEST_KEPT
        number = self.collect(live, None if is_zeroed else layout)
        if number is None:
            spare = SPARES.take(layout) if size > LARGEST_SMALL and not is_zeroed else None
            number = self.adopt(empty(*layout, is_zeroed=is_zeroed) if spare is None else spare)
        is_kept = size <= LARGEST_SMALL or (size <= LARGEST_KEPT and size + self._kept_bytes() <= MOST_KEPT)
        if is_kept:
            self._kept[number], self._keeps_large = slot, self._keeps_large or size > LARGEST_SMALL
        self._reusable[number] = layout
        self.words[slot : slot + SLOT_WORDS] = (
            number,
            address_of(self.objects[number]),
            size if is_kept else -1,
        )

    def _kept_bytes(self) -> int:
        return sum(self.objects[number].nbytes for number in self._kept)

    def lend(self, number: int) -> None:
        """Python keeps hold of this buffer, so the code must not reuse it."""
        self._reusable.pop(number, None)
        if (slot := self._kept.pop(number, None)) is not None:
            self.ints[slot + CAPACITY] = -1

    def move_out(self, number: int, whole: Geometry | None, order: Sequence[int]) -> None:
        """At an exit, copy a small buffer: into the `whole` array that was allocated, if that is live."""
        if number in self._reusable and number not in self._moved:
            buffer = self.objects[number]
            if buffer.nbytes > LARGEST_SMALL and not (whole and whole.shape != buffer.shape):
                self.lend(number)
            else:
                copy = empty(whole.shape, whole.dtype, order) if whole else np.empty_like(buffer)
                ctypes.memmove(address_of(copy), address_of(buffer), copy.nbytes)
                self._moved[number] = copy, address_of(copy) - address_of(buffer)

    def array(self, number: int, token: int, geometry: Geometry) -> Any:
        if number < FIRST_OWNER and token == 0:
            return self.entry[number]
        if self.is_exiting:
            self.move_out(number, None, ())
        owner, shift = self._moved.get(number) or (self.owner(number), 0)
        if token == 0 and owner.shape == geometry.shape:
            return owner
        if (key := (number, token, geometry)) not in self.boxed:
            held = [views[key] for views in self.held.values() if key in views]
            self.boxed[key] = (
                held[0] if held else _view(owner, geometry._replace(address=geometry.address + shift))
            )
        return self.boxed[key]

    def clear(self) -> None:
        """After a run, keep only the small buffers."""
        self.entry, self.error, self.unexpected, self.is_exiting = [], None, None, False
        self.boxed.clear()
        self.held.clear()
        self._moved.clear()
        for number in [*self._kept] if self._keeps_large else ():
            if self.objects[number].nbytes > LARGEST_SMALL:
                self.ints[self._kept.pop(number) + CAPACITY] = -1
        self._keeps_large = False
        if len(self.objects) > len(self._kept):
            self.collect(())


def _view(owner: Any, geometry: Geometry) -> Any:
    """With the base that NumPy would give it."""
    dtype, address, shape, strides, is_writeable = geometry
    base = owner.base if type(owner.base) is np.ndarray else owner
    if not base.flags.forc:
        base = base.transpose(np.argsort(base.strides)[::-1])
    try:
        view = np.ndarray(shape, dtype, base, address - address_of(base), strides)
    except (ValueError, TypeError, BufferError):  # the base has gaps, or an empty view lies outside it
        return np.asarray(_Borrowed(owner, geometry))
    if view.flags.writeable == is_writeable:
        return view
    if is_writeable:
        return np.asarray(_Borrowed(owner, geometry))
    view.flags.writeable = False
    return view


class _Borrowed:
    def __init__(self, owner: Any, geometry: Geometry) -> None:
        self.base = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": geometry.dtype.str,
            "data": (geometry.address, not geometry.is_writeable),
            "shape": geometry.shape,
            "strides": geometry.strides,
        }
