"""What a unit does, and the time that this is foreseen to take in NumPy and as machine code."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from matfuse.frontends.python.steps import Step


@dataclass
class Cost:
    """That of one step, each time that it is taken."""

    loops: tuple[Step, ...]  # around it
    is_sure: bool  # no branch leads past it
    is_operation: bool = False  # on numbers or arrays
    plain: float = 0.0  # seconds in NumPy's loops
    native: float = 0.0


@dataclass
class Work:
    steps: dict[Any, Cost] = field(default_factory=dict)
    repeats: set[Step] = field(default_factory=set)  # the loops that can turn without an exit
    turns: dict[Step, int] = field(default_factory=dict)  # of those whose length is foreseen
    written: int = 0  # statements, with those that were taken back
    scans: int = 0  # loops over cells
    calls: int = 0
    uses_threads: bool = False

    def seconds(self, turns_of: Callable[[Step], float], only_sure: bool = False) -> tuple[float, float]:
        """In NumPy's loops, and in ours."""
        plain = native = 0.0
        for cost in self.steps.values():
            if (cost.plain or cost.native) and (cost.is_sure or not only_sure):
                count = math.prod(map(turns_of, cost.loops))
                plain, native = plain + count * cost.plain, native + count * cost.native
        return plain, native

    @property
    def has_operations(self) -> bool:
        return any(cost.is_operation for cost in self.steps.values())
