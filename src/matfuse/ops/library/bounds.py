"""The bounds of DML's subscripts, which count from 1 and include both ends. Omitted ones are None."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import add, sub
from typing import Any

from matfuse.ir import Facts, Kind, Node
from matfuse.ir.facts import Size, combine_sizes
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.signature import Parameter, describe, facts_of, truncate
from matfuse.support.errors import ArgumentError, BoundsError, KindError


class Bound(Parameter):
    def mismatch(self, operator: str, facts: Facts) -> ArgumentError:
        hint = 'removeEmpty(target=X, margin="rows", select=mask) keeps the rows that a mask marks'
        return KindError(
            f"an index must be a number, not {describe(facts)}", hint=hint if facts.is_matrix else None
        )


BOUNDS = tuple(Bound.of(name, int | None) for name in ("top", "bottom", "left", "right"))


def to_range(low: Any, high: Any, size: int, what: str) -> tuple[int, int]:
    """Checked bounds along one side, as a Python range."""
    if low is None:
        return 0, size
    if type(low) is not int or type(high) is not int:
        for parameter, bound in zip(BOUNDS, (low, high)):
            if not parameter.fits(facts_of(bound), loosely=True):
                raise parameter.mismatch("[]", facts_of(bound))
        low, high = BOUNDS[0].convert(low), BOUNDS[1].convert(high)
    if not 1 <= low <= high <= size:
        if 1 <= high < low <= size:
            raise BoundsError(f"the {what} range {low}:{high} runs backwards")
        index = f"{what} {low}" if low == high else f"the {what} range {low}:{high}"
        raise BoundsError(
            f"{index} is outside the {size} {what}s that there are",
            label="indices start at 1" if low < 1 else None,
        )
    return low - 1, high


def extent(low: Facts, high: Facts, size: Size, what: str) -> Size:
    """How many rows or columns the bounds take. That is a constant for `i:(i + 9)` too."""
    if low.kind is Kind.NOTHING:
        return size
    if low.value is None or high.value is None:
        count = combine_sizes(add, combine_sizes(sub, high.as_size, low.as_size), 1)
        return None if isinstance(count, int) and count < 1 else count
    if not isinstance(size, int):
        return max(truncate(high.value) - truncate(low.value) + 1, 1)
    start, stop = to_range(low.value, high.value, size, what)
    return stop - start


class Range(Primitive):
    """`Range(side, part)(low, high, size)` checks two bounds, and gives their window's "start" or "count"."""

    parameters = BOUNDS[:3]

    def __init__(self, side: str, part: str) -> None:
        self.side, self.name = side, part
        self._is_start = self.checks_bounds = part == "start"

    def facts(self, *inputs: Facts) -> Facts:
        low, high, size = inputs
        if None not in (low.value, high.value, size.value):
            return Facts.constant(self.reference(low.value, high.value, size.value))
        # The start is never folded, so the bounds are checked even where the count is a constant.
        return Facts.of_size(None if self._is_start else extent(low, high, size.value, self.side))

    def reference(self, *values: Any) -> int:
        start, stop = to_range(values[0], values[1], values[2], self.side)
        return start if self._is_start else stop - start

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        low, high = texts[inputs[0]], texts[inputs[1]]
        return f"{low} - 1" if self._is_start else f"length({low}:{high})"
