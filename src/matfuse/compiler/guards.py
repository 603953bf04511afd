"""The cache of a block's compiled forms. Each is kept under guards: all that it assumes of the variables.

value                        guard
scalar                       its type, and its value if it is among the cache's constants
dense tensor                 its shape and dtype
sparse or partitioned one    those, its storage, and its density to within a factor of two
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.ir import Facts
from matfuse.ops.signature import SCALARS, facts_of
from matfuse.values import Structured, Value

MOST_KEPT = 64
SCALAR_TYPES = SCALARS | {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}


class GuardedCache:
    """`constants` never changes, so that another thread can never find code under weaker guards."""

    def __init__(self, names: tuple[str, ...], constants: Variables) -> None:
        self.names = names
        self.constants = constants  # Python scalars that are compiled in as literals
        self.misses = 0
        self.runners: dict[tuple[object, ...], Runner] = {}

    def add(self, variables: Variables, runner: Runner) -> None:
        if len(self.runners) >= MOST_KEPT:
            self.runners = dict(list(self.runners.items())[MOST_KEPT // 2 :])
        self.runners[self.guards(variables)] = runner
        self.misses += 1

    def admitting(self, values: Variables) -> GuardedCache:
        """This cache or, if a constant has changed, an empty one in which it is an argument."""
        unchanged = {
            name: old
            for name, old in self.constants.items()
            if type(values[name]) is type(old) and values[name] == old
        }
        return self if len(unchanged) == len(self.constants) else GuardedCache(self.names, unchanged)

    def facts(self, values: Variables) -> dict[str, Facts]:
        """What the guards will ensure."""
        return {
            name: facts_of(value) if name in self.constants else guarded_facts(value)
            for name, value in values.items()
        }

    def guards(self, variables: Variables) -> tuple[object, ...]:
        """The key in `runners`. It is made at every run of the block, so the common cases call nothing."""
        guards: list[object] = []
        for name in self.names:
            value: Any = variables.get(name)
            kind = type(value)
            if kind is ndarray:
                guards.append((value.shape, value.dtype))
            else:
                guards.append(kind if kind in SCALAR_TYPES else _guard(value))
        for name in self.constants:
            value = variables.get(name)
            guards.append(value if type(value) in SCALARS else None)
        return tuple(guards)


def guarded_facts(value: Value) -> Facts:
    """The facts of a value that is not compiled in: of a scalar, only its type."""
    if isinstance(value, np.number | np.bool_):
        return Facts.tensor((), value.dtype)
    return Facts.scalar(type(value)) if isinstance(value, int | float | str) else facts_of(value)


def _guard(value: Value) -> object:
    if isinstance(value, ndarray):  # a subclass
        return type(value), value.shape, value.dtype
    if isinstance(value, tuple):
        return tuple(map(facts_of, value))
    if not isinstance(value, Structured) or value.kind == "list":
        return type(value)
    return type(value), value.shape, value.dtype, value.is_sparse, int(value.density * 2**62).bit_length()
