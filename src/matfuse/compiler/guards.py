"""A block's plans, each kept under its guards: all that it may assume of the block's variables."""

from __future__ import annotations

import numpy as np

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.ir import Facts
from matfuse.ops.core.map import SCALARS
from matfuse.ops.signature import facts_of
from matfuse.values import Structured, Value

MOST_KEPT = 64


class Variants:
    """`constants` never changes, so that another thread can never find a plan under weaker guards."""

    def __init__(self, names: tuple[str, ...], constants: Variables) -> None:
        self.names = names
        self.constants = constants  # scalars that these plans take as literals
        self.count = 0
        self._runners: dict[tuple[object, ...], Runner] = {}

    def find(self, variables: Variables) -> Runner | None:
        return self._runners.get(self._guards(variables))

    def add(self, variables: Variables, runner: Runner) -> None:
        if len(self._runners) >= MOST_KEPT:
            self._runners = dict(list(self._runners.items())[MOST_KEPT // 2 :])
        self._runners[self._guards(variables)] = runner
        self.count += 1

    def admitting(self, values: Variables) -> Variants:
        """These, or if a constant has changed, a fresh set in which it is no constant."""
        unchanged = {
            name: old
            for name, old in self.constants.items()
            if type(values[name]) is type(old) and values[name] == old
        }
        return self if len(unchanged) == len(self.constants) else Variants(self.names, unchanged)

    def facts(self, values: Variables) -> dict[str, Facts]:
        """What the guards will ensure."""
        return {
            name: Facts.scalar(type(value))
            if type(value) in SCALARS and name not in self.constants
            else facts_of(value)
            for name, value in values.items()
        }

    def _guards(self, variables: Variables) -> tuple[object, ...]:
        guards: list[object] = []
        for name in self.names:
            value: Value = variables.get(name)
            kind = type(value)
            guards.append(value.shape if kind is np.ndarray else kind if kind in SCALARS else _guard(value))
        for name in self.constants:
            value = variables.get(name)
            guards.append(value if type(value) in SCALARS else None)
        return tuple(guards)


def _guard(value: Value) -> object:
    if isinstance(value, tuple):
        return tuple(map(facts_of, value))
    if not isinstance(value, Structured) or value.kind == "list":
        return type(value)
    # Plans hold for any density, and are good within a factor of two of the one that they were made for.
    return type(value), value.shape, value.is_sparse, int(value.density * 2**62).bit_length()
