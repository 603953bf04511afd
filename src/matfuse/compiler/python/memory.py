"""New arrays. The code knows which arrays are live, so it counts no references."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

from matfuse.compiler.python import state
from matfuse.compiler.python.context import current
from matfuse.compiler.python.kinds import Dtype
from matfuse.compiler.python.passing import sizes_reader
from matfuse.compiler.python.state import ADDRESS, CAPACITY, OWNER, SLOT_WORDS
from matfuse.compiler.python.values import Array, Place, known, product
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
    only_if: Value | None = None,
) -> Array:
    """In a loop, the last turn's array may still be live, and then the statement has several buffers."""
    cx, order = current(), tuple(range(len(shape)) if order is None else order)
    k, rivals = cx.k, [owner for owner, origin in cx.owners() if origin is None] if cx.open_loops else []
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
    with k.when(is_missing if only_if is None else is_missing & only_if):
        sizes, live = sizes_reader(k, [slot, *shape]), cx.live_owners()

        def ask(memory: state.State) -> None:
            chosen, *found = sizes(memory)
            memory.allocate(chosen, (tuple(found), dtype, order), is_zeroed, live(memory))

        cx.call_back(ask)
    strides = dense_strides(shape, dtype, order)
    place = Place(k.words.pointer(slot + ADDRESS).base, strides, k.words[slot + OWNER], 0, True, first)
    cx.fresh.append(array := Array(dtype, shape, order, place))
    return array


def view(
    base: Array,
    shape: Sequence[Size],
    strides: Sequence[Size],
    order: Sequence[int],
    is_dense: bool,
    offset: Size = 0,
) -> Array:
    """Another array over the same memory, beginning `offset` bytes further on."""
    k, place = current().k, base.place
    data = (k.bytes_at(place.data) + offset).address
    cells = Place(
        data, tuple(map(known, strides)), place.owner, current().new_identity(), is_dense, place.origin
    )
    return Array(base.dtype, shape, order, cells, base.is_writeable)
