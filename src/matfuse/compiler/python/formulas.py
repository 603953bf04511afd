"""Looking into a formula: what it reads, at which positions, and what a cell of it costs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python.values import Along, Array, Picked, Scalar, Symbol, Term, known, same
from matfuse.loops.values import Size


class Use(NamedTuple):
    """An array in a formula, and the terms with index maps through which it is read, from the outside in."""

    array: Array
    path: tuple[Term, ...]

    @property
    def is_aligned(self) -> bool:
        return not self.path


def uses_in(*values: Any) -> Iterator[Use]:
    """Each comes before its own operands, and once for each path."""
    seen: set[tuple[int, ...]] = set()
    pending = [Use(value, ()) for value in reversed(values) if isinstance(value, Array)]
    while pending:
        array, path = use = pending.pop()
        if (key := (id(array), *map(id, path))) not in seen:
            seen.add(key)
            yield use
            for term in array.formula.terms if array.formula else ():
                indices = [each.indices for each in term.axes or () if isinstance(each, Picked)]
                pending += [
                    Use(each.value, path if each.axes is None else (*path, each))
                    for each in (term, *indices)
                    if isinstance(each.value, Array)
                ]
            pending += [Use(array.mask, path)] if array.mask is not None else []


def cost_of(*values: Any) -> float:
    """Of computing one cell, in additions."""
    return sum(array.formula.cost for array, _ in uses_in(*values) if array.formula)


def wraps(array: Array) -> bool:
    """Whether its own index maps do, as those of `roll` do."""
    terms = array.formula.terms if array.formula else ()
    return any(getattr(each, "period", None) is not None for term in terms for each in term.axes or ())


def steps_of(use: Use, rank: int, axis: int) -> list[Size | None]:
    """How far the array's position moves along each of its axes, for a step along an axis of the formula.

    None is a distance that depends on data.
    """
    steps: list[Size | None] = [int(each == axis) for each in range(rank)]
    for term in use.path:
        assert term.axes is not None
        steps = [_step(each, steps) for each in term.axes]
    return _own(use.array, steps)


def _own(array: Array, steps: list[Size | None]) -> list[Size | None]:
    return [0 if same(size, 1) else step for size, step in zip(array.shape, steps[len(steps) - array.ndim :])]


def _step(along: Along | Picked, steps: list[Size | None]) -> Size | None:
    if isinstance(along, Picked):
        moves = [_step(each, steps) for each in along.indices.axes or ()]
        return 0 if all(each is not None and same(each, 0) for each in moves) else None
    if along.axis is None or (step := steps[along.axis]) is None:
        return 0 if along.axis is None else None
    return 0 if same(step, 0) else known(step * along.step)


def row_length(shape: Sequence[Size], order: Sequence[int]) -> Size:
    """The size of the innermost axis that has any."""
    return next((shape[axis] for axis in reversed(order) if not same(shape[axis], 1)), 1)


def are_one_formula(a: Any, b: Any) -> bool:
    """As in `x[x > 0] = y[x > 0]`."""
    if a is b or type(a) is not type(b) or isinstance(a, Scalar):
        return a is b
    if not isinstance(a, Array):
        return not isinstance(a, Symbol) and repr(a) == repr(b)
    if not (a.formula and b.formula and isinstance(a.formula.replay, np.ufunc)):
        return False
    return a.formula.replay is b.formula.replay and all(
        map(are_one_formula, a.formula.operands, b.formula.operands)
    )
