"""What a region leaves in variables: the arrays that the IR computes, and what Python makes of them."""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any, NamedTuple

from matfuse.frontends.numpy.definitions.shapes import permuted
from matfuse.frontends.numpy.nodes import Recorded, cast
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.fusing.algebra.arrays import Traced
from matfuse.fusing.algebra.reads import Outside, Reads, builder_of, is_container, items_of, leaves_of

SMALLEST_SPARED = 1 << 14  # cells


class Bound:
    """A method of an array, which has been looked up and is yet to be called."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name


class Output(NamedTuple):
    """What the IR computes in C order, and the array or number that NumPy would have given."""

    slot: int
    kind: type
    shape: tuple[int, ...]
    order: tuple[int, ...]
    gaps: tuple[int, ...] | None  # the strides, in cells, of a view whose cells are not adjacent
    is_writeable: bool
    pattern: int | None  # the slot of the sparse operand whose cells it stores


def can_leave(values: list[Any]) -> bool:
    """Which cells of a sparse result SciPy would store is known only if they are those of an operand."""
    return all(each.root.given or each.root.pattern for each in _traced_in(values) if each.is_sparse)


def _traced_in(values: list[Any]) -> set[Traced]:
    owners = [leaf.owner if isinstance(leaf, Bound) else leaf for leaf in leaves_of(values)]
    return {each for each in owners if isinstance(each, Traced)}


class Results:
    """NumPy makes each view from its base, unless nothing else is left of the base and it can be spared."""

    def __init__(self, reads: Reads, values: list[Any]) -> None:
        self.outputs: list[tuple[Recorded, Output]] = []
        self._reads, self._slots = reads, dict[int, int]()
        self._sharers = Counter(each.root for each in _traced_in(values))

    def slot_of(self, value: Any) -> int:
        if id(value) not in self._slots:
            self._slots[id(value)] = self._new_slot(value)
        return self._slots[id(value)]

    def _stands_alone(self, view: Traced) -> bool:
        if view.is_sparse or self._sharers[view.root] > 1 or min(view.tensor.strides) < 0:
            return False
        return view.layout.is_dense or view.root.tensor.size >= max(SMALLEST_SPARED, 2 * view.tensor.size)

    def _new_slot(self, value: Any) -> int:
        reads = self._reads
        if isinstance(value, Bound):
            return reads.later(operator.attrgetter(value.name), self.slot_of(value.owner))
        if is_container(value):
            return reads.later(builder_of(value), *map(self.slot_of, items_of(value)))
        if not isinstance(value, Traced):
            return value.slot if isinstance(value, Outside) else reads.new_slot(value)
        if value.given:
            return value.given.slot
        if value.made_by and not self._stands_alone(value):
            return reads.later(value.made_by[0], *map(self.slot_of, value.made_by[1]))
        tensor, order, gaps = value.tensor, tuple(range(value.tensor.ndim)), None
        if tensor.shape and not value.is_sparse:
            order = value.layout.order
            gaps = None if value.layout.is_dense else _least_strides(tensor, order)
            tensor = permuted(tensor, order)
        pattern = value.pattern.slot if value.pattern else None
        output = Output(reads.new_slot(), value.kind, tensor.shape, order, gaps, value.is_writeable, pattern)
        self.outputs.append((cast(tensor.node, tensor.dtype), output))
        return output.slot


def _least_strides(view: Tensor, order: tuple[int, ...]) -> tuple[int, ...]:
    """In that order, with a gap of one cell wherever the view has a gap. So `ravel` copies where it would."""
    strides, extent, own_extent = list[int](), 1, 1
    for axis in reversed(order):
        size, stride = view.shape[axis], view.strides[axis]
        strides.insert(0, extent + (size > 1 and stride != own_extent))
        extent, own_extent = strides[0] * size, stride * size if size > 1 else own_extent
    return tuple(strides)
