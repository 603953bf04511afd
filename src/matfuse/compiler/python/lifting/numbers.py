"""Values that differ from turn to turn, and Python's and NumPy's arithmetic on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python.calls import UFUNCS
from matfuse.compiler.python.context import current
from matfuse.compiler.python.definitions.creation import stretched
from matfuse.compiler.python.foresight import as_fast_in_numpy
from matfuse.compiler.python.kinds import FLOAT64, INT64, NUMBERS, PYTHON_NUMBERS, Dtype
from matfuse.compiler.python.maps import cast, positions, where
from matfuse.compiler.python.numbers import MATH
from matfuse.compiler.python.operands import dtype_of, expect, is_scalar, larger, size, smaller, type_of
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.values import Array, Lifted, Scalar, apply, integer, known, same
from matfuse.loops.values import Size

ALL = slice(None)
# Python's ints have no bound, so each value knows its most bits. A counter or a variable is tested.
TESTED_BITS, MOST_BITS, EXACT_BITS = 30, 62, 53
FROM_MATH = {getattr(math, name): getattr(np, ufunc) for name, ufunc in MATH.items() if hasattr(np, ufunc)}
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
NEVER_FAIL = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos, abs, *COMPARISONS)
BITWISE = (operator.and_, operator.or_, operator.xor)


@dataclass(eq=False)
class Level:
    """One loop of a nest that is `depth` deep. Its turns lie along `axis`."""

    axis: int
    depth: int
    count: Size


@dataclass(eq=False)
class Affine(Lifted):
    """An int that moves evenly with the turns of some loops."""

    first: Size
    steps: dict[Level, Size] = field(default_factory=dict)
    bits: int = TESTED_BITS
    type: type = int

    def bounds(self) -> tuple[Size, Size]:
        """The least and the greatest."""
        low = high = self.first
        for level, step in self.steps.items():
            reach = known(step * (level.count - 1))
            if isinstance(step, int):
                low, high = (low, high + reach) if step > 0 else (low + reach, high)
            else:
                low, high = low + smaller(reach, 0), high + larger(reach, 0)
        return known(low), known(high)

    def tested(self) -> Affine:
        low, high = self.bounds()
        current().require_all([low > -(1 << TESTED_BITS), high < 1 << TESTED_BITS])
        return replace(self, bits=TESTED_BITS)

    def plus(self, other: Affine, sign: int = 1) -> Affine:
        a, b = [each.tested() if each.bits >= MOST_BITS else each for each in (self, other)]
        steps = dict(a.steps)
        for level, step in b.steps.items():
            steps[level] = known(steps.get(level, 0) + step if sign > 0 else steps.get(level, 0) - step)
        steps = {level: step for level, step in steps.items() if not same(step, 0)}
        return Affine(
            known(a.first + b.first if sign > 0 else a.first - b.first), steps, max(a.bits, b.bits) + 1
        )

    def times(self, factor: Affine) -> Affine:
        a, b = [each.tested() if each.bits > TESTED_BITS + 1 else each for each in (self, factor)]
        steps = (
            {level: known(step * b.first) for level, step in a.steps.items()} if not same(b.first, 0) else {}
        )
        return Affine(known(a.first * b.first), steps, a.bits + b.bits)


class Chain(NamedTuple):
    """A value that is what a place held, with some terms folded in."""

    place: Any
    terms: tuple[tuple[Any, Batch], ...] = ()  # each after its function


@dataclass(eq=False)
class Batch(Lifted):
    """A number or an array, in all turns. The `rank` axes of its own follow those of the loops.

    No turn may look at a total that `is_running`. If it `is_either`, it is Python's in some
    turns, and NumPy's in others.
    """

    cells: Any  # an array, or a number that is the same in all turns
    type: type
    rank: int = 0
    bits: int = 0
    is_either: bool = False
    is_running: bool = False
    chain: Chain | None = None
    mask: Batch | None = None  # of a term that only some turns take
    within: tuple[Level, ...] = ()  # the inner loops in whose turns a term is taken

    @property
    def dtype(self) -> Dtype:
        return dtype_of(self.cells) if self.rank else NUMBERS[self.type]

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(self.cells.shape[self.cells.ndim - self.rank :]) if self.rank else ()

    @property
    def is_python(self) -> bool:
        return self.type in PYTHON_NUMBERS

    def sample(self) -> Any:
        return np.ones((1,) * self.rank, self.dtype) if self.rank else self.type(1)

    def aligned(self, rank: int) -> Any:
        """Its cells, with that many axes of their own."""
        if rank == self.rank or not isinstance(self.cells, Array):
            return self.cells
        return self.cells[(..., *[None] * (rank - self.rank), *[ALL] * self.rank)]


def as_affine(value: Any) -> Affine | None:
    if isinstance(value, Affine):
        return value
    if not (is_scalar(value) and dtype_of(value).kind in "iu"):
        return None
    found = Affine(size(value), type=type_of(value))
    return replace(found, bits=int(value).bit_length()) if not isinstance(value, Scalar) else found.tested()


def batch_of(value: Any) -> Batch:
    """Of a number."""
    if isinstance(value, Affine):
        cells: Any = (
            integer(value.first)
            if value.steps
            else value.type(value.first)
            if isinstance(value.first, int)
            else Scalar(value.type, value.first)
        )
        for level, step in value.steps.items():
            line = positions(level.count)[
                (*[None] * level.axis, ALL, *[None] * (level.depth - level.axis - 1))
            ]
            cells = (line if same(step, 1) else line * integer(step)) + cells
        return Batch(cells, value.type, bits=value.bits)
    expect(is_scalar(value))
    affine = as_affine(value) if type_of(value) is int else None
    return Batch(value, type_of(value), bits=affine.bits if affine else 1)


def affine_result(function: Any, operands: Sequence[Any]) -> Affine | None:
    kinds = [each.type if isinstance(each, Affine) else type_of(each) for each in operands]
    if function not in (operator.add, operator.sub, operator.mul, operator.neg) or {*kinds} - {int, np.int64}:
        return None
    *others, b = [as_affine(each) for each in operands]
    a = others[0] if others else Affine(0, bits=0)
    if a is None or b is None or (function is operator.mul and a.steps and b.steps):
        return None
    if function is operator.mul:
        result = a.times(b) if a.steps else b.times(a)
    else:
        result = a.plus(b, 1 if function is operator.add else -1)
    return replace(result, type=np.int64 if np.int64 in kinds else int)


def result_type(function: Any, operands: Sequence[Batch]) -> tuple[type, Dtype]:
    try:
        with np.errstate(all="ignore"):
            result = function(*[each.sample() for each in operands])
    except (TypeError, ValueError, ArithmeticError):
        result = 1.0 if function in FROM_MATH else None  # 1 is outside the domain of some
    expect(type(result) in NUMBERS or type(result) is np.ndarray)
    return type(result), np.asarray(result).dtype


def require_all(tests: Any) -> None:
    with as_fast_in_numpy():
        current().require(read(apply(np.all, tests) if isinstance(tests, Array) else tests))


def converted(value: Batch, dtype: Dtype, rank: int) -> Any:
    """Its cells in that type. NumPy refuses a Python int that the type cannot hold."""
    if value.type is int and (dtype.kind == "u" or (dtype.kind == "i" and value.bits >= 8 * dtype.itemsize)):
        limits = np.iinfo(dtype)
        require_all(
            apply(
                operator.and_,
                apply(operator.ge, value.cells, limits.min),
                apply(operator.le, value.cells, min(limits.max, 1 << MOST_BITS)),
            )
        )
    cells = value.aligned(rank)
    return cells if isinstance(cells, Array) and cells.dtype == dtype else cast(cells, dtype)


def computed(function: Any, operands: Sequence[Batch]) -> Batch:
    """An operator, a ufunc or one of `math`'s functions."""
    kind, dtype = result_type(function, operands)
    rank, strong = (
        max(each.rank for each in operands),
        [each.dtype for each in operands if not each.is_python],
    )
    is_either = any(each.is_either for each in operands)
    expect(not is_either or all(each == FLOAT64 for each in strong))
    expect(
        UFUNCS.get(function, function) is not np.power
        or dtype.kind == "f"
        or not isinstance(operands[1].cells, Array | Scalar)
    )
    # Python's bools add up, and NumPy's do not.
    is_truth = any(each.is_either and each.type is bool for each in operands)
    expect(not is_truth or strong or (function in BITWISE and kind is bool))
    expect(kind is not complex and not (function is operator.pow and operands[0].dtype.kind == "b"))
    if function in FROM_MATH or (not strong and not isinstance(function, np.ufunc)):
        result = _in_python(function, operands, kind)
        return replace(result, is_either=is_either and function not in FROM_MATH)
    given = []
    for each in operands:
        is_weak = each.is_python and isinstance(each.cells, Array) and strong
        given.append(
            converted(each, np.result_type(*strong, each.sample()), rank) if is_weak else each.aligned(rank)
        )
    cells = (
        _power_of_number(*given)
        if function is operator.pow and not rank and dtype.kind == "f"
        else apply(UFUNCS.get(function, function), *given)
    )
    expect(dtype_of(cells) == dtype)
    return Batch(cells, kind, rank)


def _power_of_number(base: Any, exponent: Any) -> Any:
    """For one exponent of 0.5 an array takes square roots, which differ at minus zero and minus infinity."""
    power = apply(np.power, base, exponent)
    if isinstance(exponent, Array) or not (isinstance(exponent, Scalar) or exponent == 0.5):
        return power
    root = where(apply(np.equal, base, -math.inf), math.inf, apply(np.add, power, 0.0), dtype_of(power))
    return where(apply(np.equal, exponent, 0.5), root, power, dtype_of(power))


def _in_python(function: Any, operands: Sequence[Batch], kind: type) -> Batch:
    """Where Python would raise an error in some turn, a test fails."""
    kinds = {each.dtype.kind for each in operands}
    expect("c" not in kinds and not any(each.rank for each in operands))
    if kind is bool and function in BITWISE:
        return Batch(apply(UFUNCS[function], *[each.cells for each in operands]), bool, bits=1)
    bits = [each.bits for each in operands]
    is_whole = "f" not in kinds and function not in FROM_MATH and function is not operator.truediv
    expect(is_whole or all(each.bits <= EXACT_BITS for each in operands if each.type is int))
    given = [
        each.cells
        if function is operator.pow and not isinstance(each.cells, Array | Scalar)
        else converted(each, INT64 if is_whole else FLOAT64, 0)
        for each in operands
    ]
    if function in DIVISIONS:
        require_all(apply(np.not_equal, given[1], 0))
    elif function is operator.pow:
        expect(type(operands[1].cells) is int and 0 <= operands[1].cells <= 16)
        bits = [bits[0] * operands[1].cells]
    else:
        expect(function in (*NEVER_FAIL, *BITWISE) or function in FROM_MATH)
    cells = apply(FROM_MATH.get(function) or UFUNCS[function], *given)
    if kind is float and function not in (*NEVER_FAIL, *DIVISIONS):
        require_all(apply(np.isfinite, cells))
    count = (
        1
        if kind is not int
        else sum(bits)
        if function is operator.mul
        else bits[1]
        if function is operator.mod
        else max(bits) + 1
    )
    expect(count <= MOST_BITS and dtype_of(cells) == NUMBERS[kind])
    return Batch(cells, kind, bits=count)


def chosen_by(mask: Batch, yes: Batch, no: Batch) -> Batch:
    """For a number in each turn."""
    kinds = {yes.type, no.type}
    is_either = kinds == {float, np.float64} or yes.is_either or no.is_either
    expect(
        not (yes.rank or no.rank)
        and (len(kinds) == 1 or is_either)
        and (not is_either or kinds <= {float, np.float64})
    )
    cells = where(mask.cells, yes.cells, no.cells, yes.dtype)
    return Batch(cells, float if is_either else yes.type, 0, max(yes.bits, no.bits), is_either)


def folded(function: Any, term: Batch, levels: Sequence[Level], total: Batch) -> Batch:
    """What the function is to fold into the total, in place of the term in each turn of those loops."""
    is_extreme = function in (min, max)
    kind, dtype = (term.type, term.dtype) if is_extreme else result_type(function, [total, term])
    expect(not term.is_either or (not total.is_python and dtype == FLOAT64))
    expect(dtype.kind in "iuf" or (dtype.kind == "c" and not is_extreme))
    rank, depth, levels = term.rank, levels[0].depth, [*levels, *term.within]
    cells = converted(term, dtype, rank)
    limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else None
    neutral = (
        0
        if not is_extreme
        else (limits.min if limits else -math.inf)
        if function is max
        else (limits.max if limits else math.inf)
    )
    if is_extreme and dtype.kind == "f":  # Python's own pass over a NaN
        cells = where(apply(np.isnan, cells), dtype.type(neutral), cells, dtype)
    if term.mask:
        cells = where(term.mask.aligned(rank), cells, dtype.type(neutral), dtype)
    if not isinstance(cells, Array):
        cells = apply(np.full, (1,) * depth, cells)
    shape = list(cells.shape)
    for level in levels:
        shape[level.axis] = level.count
    if not all(map(same, shape, cells.shape)):
        cells = stretched(cells, shape)
    axes = tuple(level.axis for level in levels)
    if is_extreme:
        cells = apply(np.max if function is max else np.min, cells, axes, keepdims=True)
    else:
        cells = apply(np.sum, cells, axes, dtype=dtype, keepdims=True)
    bits = term.bits + TESTED_BITS * len(levels) * (not is_extreme)
    expect(kind is not int or bits <= MOST_BITS)
    return Batch(cells, kind if rank or kind is not np.ndarray else dtype.type, rank, bits)
