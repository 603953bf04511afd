"""Running sums, minima and maxima. A sum carries the rounding error of each addition beside it."""

from __future__ import annotations

import math

from matfuse.backends.cpu.builder import Kernel
from matfuse.backends.cpu.values import F64, Pointer, Size, Value
from matfuse.backends.cpu.vector_math import VectorMath
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import neutral

State = tuple[Value, ...]  # (sum, error), or (extreme,)


class Fold:
    def __init__(self, k: Kernel, op: Cellwise) -> None:
        self.k, self.op, self.neutral = k, op, float(neutral(op, FLOAT64))
        self.parts = 2 if op is ADD else 1

    def add(self, state: State, term: Value) -> State:
        if self.op is not ADD:
            return (self.op.formula(VectorMath(self.k), term, state[0]),)
        before, error = state
        total = before + term
        absorbed = total - before  # Knuth's two-sum: what rounding lost, exactly
        return total, error + ((before - (total - absorbed)) + (term - absorbed))

    def add_repeated(self, state: State, term: Value, times: Value) -> State:
        repeated = term * times.to(F64) if self.op is ADD else term
        return self.add(state, self.k.where(times > 0, repeated, self.neutral))

    def join(self, state: State, other: State) -> State:
        joined = self.add(state, other[0])
        return (joined[0], joined[1] + other[1]) if self.op is ADD else joined

    def across_lanes(self, state: State) -> State:
        while (half := state[0].lanes // 2) > 0:
            low, high = list(range(half)), list(range(half, 2 * half))
            state = self.join(
                tuple(part.shuffle(low) for part in state), tuple(p.shuffle(high) for p in state)
            )
        return state

    def result(self, state: State) -> Value:
        if self.op is not ADD:
            return state[0]
        total, error = state  # an infinite term makes the error NaN
        return self.k.where(self.k.intrinsic("fabs", error) < math.inf, total + error, total)

    def load(self, totals: Pointer, index: Size, width: Size, lanes: int = 1) -> State:
        """From memory that holds a row of `width` cells for each part."""
        return tuple(totals.load(index + part * width, lanes) for part in range(self.parts))

    def store(self, totals: Pointer, index: Size, width: Size, state: State) -> None:
        for part, value in enumerate(state):
            totals[index + part * width] = value


class Accumulator:
    """A fold's state in registers."""

    def __init__(self, fold: Fold, lanes: int) -> None:
        self.fold, self.lanes = fold, lanes
        self._parts = [fold.k.variable(fold.neutral, lanes) for _ in range(fold.parts)]

    @property
    def state(self) -> State:
        return tuple(part.value for part in self._parts)

    def add(self, terms: Value) -> None:
        if terms.lanes > self.lanes:
            self.add(terms.shuffle(list(range(self.lanes))))
            terms = terms.shuffle(list(range(self.lanes, terms.lanes)))
        for part, value in zip(
            self._parts, self.fold.add(self.state, terms.padded(self.lanes, self.fold.neutral))
        ):
            part.value = value

    def add_repeated(self, term: Value, times: Value) -> None:
        nothing = tuple(self.fold.k.constant(self.fold.neutral, F64) for _ in self._parts)
        self.add(self.fold.add_repeated(nothing, term, times)[0])

    def total(self) -> State:
        return self.fold.across_lanes(self.state)
