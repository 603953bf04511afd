"""New arrays. The code knows which arrays are live, so it counts no references."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import cast

from matfuse.compiler.python import state
from matfuse.compiler.python.context import current
from matfuse.compiler.python.kinds import Dtype
from matfuse.compiler.python.passing import sizes_reader
from matfuse.compiler.python.state import ADDRESS, CAPACITY, OWNER, SLOT_WORDS
from matfuse.compiler.python.values import Along, Array, Place, Term, known, product, same
from matfuse.loops.ir import MASK
from matfuse.loops.values import Size, Value

MOST_SLOTS = 4
MOST_BITS = 52  # in a product of sizes. Where it could have more, and so overflow, Python works it out


def dense_strides(shape: Sequence[Size], dtype: Dtype, order: Sequence[int]) -> tuple[Size, ...]:
    strides: list[Size] = [0] * len(shape)
    stride: Size = dtype.itemsize
    for axis in reversed(order):
        strides[axis], stride = stride, known(stride * shape[axis])
    return tuple(strides)


def allocate(
    shape: Sequence[Size],
    dtype: Dtype,
    order: Sequence[int] | None = None,
    is_zeroed: bool = False,
) -> Array:
    """In a loop, the last turn's array may still be live, and then the statement has several buffers."""
    cx, order = current(), tuple(range(len(shape)) if order is None else order)
    k, rivals = cx.k, [owner for owner, origin in cx.owners() if origin is None] if cx.open_loops else []
    if cx.lifter:
        cx.lifter.allocating(shape, dtype.itemsize)
    first = k.new_words(SLOT_WORDS * (count := min(len(rivals) + 1, MOST_SLOTS)))
    cx.slots += (slots := [first + SLOT_WORDS * number for number in range(count)])

    def is_free(slot: Size) -> Value:
        owner = k.words[slot + OWNER]
        return reduce(and_, [owner != rival for rival in rivals], k.constant(1, MASK))

    slot: Size = slots[-1]
    for other in reversed(slots[:-1]):
        slot = k.where(is_free(other), other, slot)
    is_missing = ~(is_free(slot) & (k.words[slot + CAPACITY] >= product(shape) * dtype.itemsize))
    if len(varying := [size for size in shape if isinstance(known(size), Value)]) > 1:
        is_missing |= k.constant(reduce(or_, varying)) >= 1 << (MOST_BITS // len(varying))
    with k.when(is_missing):
        sizes, live = sizes_reader(k, [slot, *shape]), cx.live_owners()

        def ask(memory: state.State) -> None:
            chosen, *found = sizes(memory)
            memory.allocate(chosen, (tuple(found), dtype, order), is_zeroed, live(memory))

        cx.call_back(ask)
    strides = dense_strides(shape, dtype, order)
    place = Place(k.words.pointer(slot + ADDRESS).base, strides, k.words[slot + OWNER], 0, True, first)
    k.expected.set(place.data, first << 48)  # apart from all others
    cx.fresh.append(array := Array(dtype, shape, order, place))
    return array


def on_stack(count: int, dtype: Dtype) -> Array:
    """A short vector that Python never sees."""
    k = current().k
    data = k.local_array(count * dtype.itemsize, "u8").address
    return Array(dtype, [count], [0], Place(data, (dtype.itemsize,), 0, 0, True, -k.new_token()))


def view(
    base: Array,
    shape: Sequence[Size],
    strides: Sequence[Size],
    order: Sequence[int],
    is_dense: bool,
    offset: Size = 0,
    whole: Term | None = None,
) -> Array:
    """Another array over the same memory, beginning `offset` bytes further on."""
    cx, place = current(), base.place
    data, strides = (cx.k.bytes_at(place.data) + offset).address, tuple(map(known, strides))
    cells = Place(data, strides, place.owner, cx.new_identity(), is_dense, place.origin, whole)
    return Array(base.dtype, shape, order, cells, base.is_writeable)


def whole_of(array: Array) -> Term | None:
    """The dense array of which it is a view, which may be itself, with the index map."""
    if array.place.whole or not array.is_dense:
        return array.place.whole
    return Term(array, tuple(Along(None if same(size, 1) else axis) for axis, size in enumerate(array.shape)))


def placed_view(term: Term, shape: Sequence[Size], order: Sequence[int], is_dense: bool) -> Array:
    """The view of an array in memory that an index map gives."""
    base, axes = term.value, cast(Sequence[Along], term.axes)
    strides: list[Size] = [0] * len(shape)
    offset: Size = 0
    for along, stride in zip(axes, base.place.strides):
        offset = offset + along.first * stride
        if along.axis is not None:
            strides[along.axis] = strides[along.axis] + along.step * stride

    def composed(outer: Along) -> Along:
        if outer.axis is None:
            return outer
        inner = axes[outer.axis]
        return Along(
            inner.axis, known(outer.first + outer.step * inner.first), known(outer.step * inner.step)
        )

    if whole := whole_of(base):
        whole = Term(whole.value, tuple(map(composed, cast(Sequence[Along], whole.axes))))
    return view(base, shape, strides, order, is_dense, offset, whole)
