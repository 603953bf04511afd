"""Whether a write could change cells that have yet to be read. What is not known now, the code tests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from matfuse.compiler.python.context import current
from matfuse.compiler.python.formulas import Use, uses_in
from matfuse.compiler.python.memory import whole_of
from matfuse.compiler.python.values import ENTRY, Along, Array, known, same
from matfuse.loops.ir import I64, MASK
from matfuse.loops.values import Size, Value


def may_overlap(a: Array, b: Array) -> bool:
    return a.place.origin == b.place.origin or None in (a.place.origin, b.place.origin)


def is_marked(array: Array) -> bool:
    """Whether its origin is a mark that tells nothing of its memory."""
    return (array.place.origin or 0) < ENTRY


def all_of(conditions: Iterable[Value | bool]) -> Value | bool:
    result: Value | bool = True
    for condition in conditions:
        if isinstance(condition, Value) and condition.number is None:
            result = condition if result is True else condition & result
        elif not (condition.number if isinstance(condition, Value) else condition):
            return False
    return result


def negated(condition: Value | bool) -> Value | bool:
    if isinstance(condition, bool):
        return not condition
    return ~condition if condition.number is None else not condition.number


def coincide(array: Array, target: Array) -> Value | bool:
    """Whether each cell of the array, broadcast to the target, is the target's own cell at that index."""
    k, added = current().k, target.ndim - array.ndim
    ranked = sorted(array.ranked)
    if array.dtype.itemsize != target.dtype.itemsize or [axis + added for axis in ranked] != sorted(
        target.ranked
    ):
        return False
    pairs: list[tuple[Size, Size]] = [
        (array.place.strides[axis], target.place.strides[axis + added]) for axis in ranked
    ]
    mine, theirs = whole_of(array), whole_of(target)
    if mine and theirs and mine.value is theirs.value:
        pairs += [(a.first, b.first) for a, b in zip(mine.axes, theirs.axes)]  # type: ignore[arg-type, union-attr]
    else:
        pairs.append((array.place.data.to(I64), target.place.data.to(I64)))
    return all_of(k.constant(a - b) == 0 for a, b in pairs if not same(a, b))


def meet(a: Array, b: Array) -> Value | bool:
    """Whether they may share a cell. Views of one array are compared axis by axis, others by address."""
    if not may_overlap(a, b):
        return False
    mine, theirs = whole_of(a), whole_of(b)
    if mine and theirs and mine.value is theirs.value:
        return all_of(_meet_along(a, x, b, y) for x, y in zip(mine.axes, theirs.axes))  # type: ignore[arg-type]
    if mine and theirs and current().assumes(~_addresses_meet(mine.value, theirs.value)):
        return False
    return _addresses_meet(a, b)


def _meet_along(a: Array, x: Along, b: Array, y: Along) -> Value | bool:
    steps = [1 if each.axis is None else known(each.step) for each in (x, y)]
    distance = known(y.first - x.first)
    if all(same(step, 1) for step in steps):
        lengths = [1 if each.axis is None else array.shape[each.axis] for array, each in ((a, x), (b, y))]
        return all_of([distance < lengths[0], 0 - distance < lengths[1]])
    is_interleaved = isinstance(distance, int) and isinstance(steps[0], int) and same(*steps)
    return not is_interleaved or distance % steps[0] == 0  # type: ignore[operator]


def _addresses_meet(a: Array, b: Array) -> Value:
    (low, high), (first, last) = _bounds(a), _bounds(b)
    return (low < last) & (first < high)


def _bounds(array: Array) -> tuple[Value, Value]:
    k = current().k
    low = high = array.place.data.to(I64)
    if array.is_dense:
        return low, low + array.size * array.dtype.itemsize
    for axis in array.ranked:
        reach = k.constant((array.shape[axis] - 1) * (stride := array.place.strides[axis]))
        is_ascending = isinstance(stride, int) and stride > 0
        low, high = (
            (low, high + reach) if is_ascending else (low + k.smaller(reach, 0), high + k.larger(reach, 0))
        )
    return low, high + array.dtype.itemsize


def _hazards(target: Array, sources: Sequence[Any], is_in_step: bool) -> Iterator[tuple[Use, Value | bool]]:
    for use in uses_in(*sources):
        if not use.array.formula and may_overlap(use.array, target):
            is_harmless = use.is_aligned and is_in_step and coincide(use.array, target)
            if is_harmless is not True and (meets := meet(use.array, target)) is not False:
                yield use, all_of([meets, negated(is_harmless)])


def overlapping_uses(target: Array, sources: Sequence[Any]) -> list[Use]:
    return [use for use, _ in _hazards(target, sources, True)]


def overlap(target: Array, sources: Sequence[Any], is_in_step: bool = True) -> Value | None:
    """None if it is known not to. If reads and writes go `in_step`, a source may be the target itself."""
    is_safe = all_of([negated(hazard) for _, hazard in _hazards(target, sources, is_in_step)])
    return None if is_safe is True else current().k.constant(1, MASK) if is_safe is False else ~is_safe
