"""Running sums, minima and maxima. A sum of floats carries the rounding error of each addition beside it."""

from __future__ import annotations

import math

from matfuse.ir.facts import Dtype
from matfuse.loops.builder import Kernel
from matfuse.loops.values import Pointer, Size, Value, element_of
from matfuse.loops.vector_math import VectorMath
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import neutral

State = tuple[Value, ...]  # (sum, error), or (extreme,)


class Fold:
    def __init__(self, k: Kernel, op: Cellwise, dtype: Dtype, compensates: bool = True) -> None:
        self.k, self.op, self.element, self.neutral = k, op, element_of(dtype), neutral(op, dtype)
        self.parts = 2 if op is ADD and dtype.kind == "f" and compensates else 1

    def add(self, state: State, term: Value) -> State:
        if self.parts == 1:
            return (self.op.formula(VectorMath(self.k, self.element), term, state[0]),)
        before, error = state
        total = before + term
        absorbed = total - before  # Knuth's two-sum: what rounding lost, exactly
        return total, error + ((before - (total - absorbed)) + (term - absorbed))

    def add_repeated(self, state: State, term: Value, times: Value) -> State:
        repeated = term * times.to(self.element) if self.op is ADD else term
        return self.add(state, self.k.where(times > 0, repeated, self.neutral))

    def join(self, state: State, other: State) -> State:
        joined = self.add(state, other[0])
        return (joined[0], joined[1] + other[1]) if self.parts == 2 else joined

    def across_lanes(self, *states: State) -> State:
        """A lane for each state: one, or a whole vector of them, which are transposed as they are joined."""

        def picked(order: list[int], a: State, b: State) -> State:
            return tuple([x.shuffle(order, y) for x, y in zip(a, b)])

        lanes, block = states[0][0].lanes, 1
        while len(states) > 1:
            low = [at if at // block % 2 == 0 else lanes + at - block for at in range(lanes)]
            high = [at + block for at in low]
            pairs = zip(states[::2], states[1::2])
            states, block = (
                tuple([self.join(picked(low, a, b), picked(high, a, b)) for a, b in pairs]),
                2 * block,
            )
        (state,) = states
        while (half := state[0].lanes // 2) >= block:
            state = self.join(*[picked([*range(at, at + half)], state, state) for at in (0, half)])
        return state

    def result(self, state: State) -> Value:
        if self.parts == 1:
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
        self._parts = [
            fold.k.variable(fold.k.constant(fold.neutral, fold.element), lanes) for _ in range(fold.parts)
        ]

    @property
    def state(self) -> State:
        return tuple(part.value for part in self._parts)

    @state.setter
    def state(self, state: State) -> None:
        for part, value in zip(self._parts, state):
            part.value = value

    def add(self, terms: Value) -> None:
        while terms.lanes > self.lanes:
            self.add(terms.shuffle(list(range(self.lanes))))
            terms = terms.shuffle(list(range(self.lanes, terms.lanes)))
        self.state = self.fold.add(self.state, terms.padded(self.lanes, self.fold.neutral))

    def add_repeated(self, term: Value, times: Value) -> None:
        nothing = tuple(self.fold.k.constant(self.fold.neutral, self.fold.element) for _ in self._parts)
        self.add(self.fold.add_repeated(nothing, term, times)[0])

    def total(self) -> State:
        return self.fold.across_lanes(self.state)


def fold_middle(fold: Fold, source: Pointer, out: Pointer, outer: Size, length: Size, inner: Size) -> None:
    """Fold the middle axis of `outer x length x inner` cells. Vectors run along the last."""
    k = fold.k
    with k.range(0, outer) as i:
        first = source + i * length * inner
        for [(j, lanes)] in k.vectors(0, inner):
            total = Accumulator(fold, lanes)
            with k.range(0, length) as p:
                total.add(first.load(p * inner + j, lanes))
            out[i * inner + j] = fold.result(total.state)
