"""What a unit's sizes are likely to be, worked out from the values that it is compiled for.

Each has three samples: in the first, the middle and the last turn of the loops around it. They only choose
between codes that are all right, so a wrong guess costs time and nothing else.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from matfuse.loops.ir import FLOATS, Name
from matfuse.loops.values import FOLDED, Size

Samples: TypeAlias = tuple[int | None, ...]
UNKNOWN: Samples = (None,) * 3
FUNCTIONS: dict[str, Callable[..., Any]] = FOLDED | {
    "divide": lambda a, b: a // b if b else None,
    "remainder": lambda a, b: a % b if b else None,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "offset": operator.add,  # by bytes
    "select": lambda mask, yes, no: yes if mask else no,
    "convert": int,
    "bits": int,
}
BITS_KEPT = {"i1": 1, "u64": 2**64 - 1}


class Expectations:
    def __init__(self) -> None:
        self._samples: dict[int, Samples] = {}

    def of(self, size: Name | Size) -> Samples:
        if isinstance(size, Name) and size.number is None:
            return self._samples.get(size.serial, UNKNOWN)
        return (size.number if isinstance(size, Name) else size,) * 3  # type: ignore[return-value]

    def set(self, size: Size, samples: Samples | int) -> None:
        if isinstance(size, Name) and size.number is None and size.element not in FLOATS:
            self._samples[size.serial] = samples if isinstance(samples, tuple) else (samples,) * 3

    def infer(self, size: Size, like: Size) -> None:
        """Unless something is known of it already."""
        if self.of(size) == UNKNOWN:
            self.set(size, self.of(like))

    def derive(self, result: Name, opcode: str, operands: Sequence[Name]) -> None:
        if result.lanes > 1 or result.element in FLOATS or opcode not in FUNCTIONS:
            return
        given = [*map(self.of, operands)]
        if UNKNOWN not in given and operands[0].element not in FLOATS:
            function, kept = FUNCTIONS[opcode], BITS_KEPT.get(result.element, -1)
            found = [None if None in each else function(*each) for each in zip(*given)]
            self._samples[result.serial] = tuple([each and each & kept for each in found])

    def typical(self, size: Size, otherwise: int) -> int:
        first, middle, last = self.of(size)
        return next((each for each in (middle, last, first) if each is not None), otherwise)

    def may_fail(self, condition: Name) -> bool:
        """Whether some sample says so."""
        return 0 in self.of(condition)
