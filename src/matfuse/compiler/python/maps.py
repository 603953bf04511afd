"""Cellwise functions. Their results are formulas, which fuse into whatever reads them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler.python.cells import (
    ExactMath,
    converted,
    element_for,
    rule_for,
    selected,
)
from matfuse.compiler.python.context import current
from matfuse.compiler.python.exits import Variable
from matfuse.compiler.python.foresight import additions_in_numpy, as_fast_in_numpy, note_plain, typical
from matfuse.compiler.python.formulas import row_length, uses_in, wraps
from matfuse.compiler.python.kinds import BOOL, FLOAT64, INT64, Dtype, is_supported, laid_out
from matfuse.compiler.python.memory import placed_view
from matfuse.compiler.python.operands import (
    broadcast,
    dtype_of,
    expect,
    is_python_number,
    require_stretches,
    scalar,
    shape_of,
    type_of,
)
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.scans import assign, is_view_of_stored, stored
from matfuse.compiler.python.values import (
    ENTRY,
    Array,
    Cell,
    Fails,
    Formula,
    Scalar,
    Term,
    integer,
    same,
)
from matfuse.loops.values import Size

LARGEST_FORMULA = 80  # terms
MOST_STRETCHED = 1  # the cost of a formula that is computed again for each row that it is broadcast to
MOST_HELD = 1 << 24  # bytes
HIGHEST_MULTIPLIED_POWER = 16
LEAST_TIMED = 20  # the cost of a function whose speed in NumPy is measured


def common_order(rank: int, arrays: Sequence[Array]) -> list[int]:
    """Of a ufunc's result: C order, but an axis moves inside another if all who have both agree on that."""
    rankings = [[axis + rank - array.ndim for axis in array.ranked] for array in arrays]
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for position, other in enumerate(order):
            votes = [each.index(axis) > each.index(other) for each in rankings if {axis, other} <= {*each}]
            if not all(votes):
                break
            place = position + 1 if votes else place
        order.insert(place, axis)
    return order


def mapped(
    cell: Callable[..., Cell],
    operands: Sequence[Any],
    dtype: Dtype,
    replay: Callable[..., Any],
    cost: float = 1,
    order: Sequence[int] | None = None,
    plain_cost: float | None = None,
) -> Any:
    """`plain_cost` is NumPy's for a cell, if that differs from ours."""
    plain_cost = cost if plain_cost is None else plain_cost
    cx, shape = current(), broadcast(*map(shape_of, operands))
    if not shape:
        return scalar(dtype.type, cell(*map(read, operands)))
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    if (mask := arrays[0].mask) is not None and all(array.mask is mask for array in arrays):
        with as_fast_in_numpy():
            every = mapped(cell, [*map(unselected, operands)], dtype, replay, cost)
        note_plain(shape, 2 * dtype.itemsize, plain_cost)
        return selection(every, mask, shape[0])
    for array in arrays:
        keep_lazy_if_cheap(array, _count_axes(array.shape) < _count_axes(shape))
    order = order or common_order(len(shape), arrays)
    whole = [array for array in arrays if _count_axes(array.shape) == _count_axes(shape)]
    is_flat = len(whole) == len(arrays) and all(array.is_dense for array in arrays)
    size = sum(array.dtype.itemsize for array in whole) + dtype.itemsize
    note_plain(
        shape,
        size,
        plain_cost + 2 * (not is_flat),
        dtype.itemsize,
        None if is_flat else row_length(shape, order),
    )
    formula = Formula(cell, tuple(map(Term, operands)), replay, tuple(operands), cost)
    cx.fresh.append(result := Array(dtype, shape, order, formula))
    return result


def keep_lazy_if_cheap(array: Array, is_stretched: bool = False) -> Array:
    """For an operand of a formula. If it `is_stretched`, each of its cells is read many times."""
    if array.formula:
        terms = [each for each, _ in uses_in(array)]
        cost = sum(each.formula.cost for each in terms if each.formula)
        is_dear = len(terms) > LARGEST_FORMULA or (is_stretched and cost > MOST_STRETCHED)
        if is_dear or array.is_selection or _holds_much(terms):
            stored(array)
    return array


def _holds_much(terms: Sequence[Array]) -> bool:
    """Whether a formula keeps several large arrays alive that NumPy would have freed."""
    cx, made = current(), [each for each in terms if not each.formula and each.place.origin != ENTRY]
    sizes = {id(each.place.owner): typical(*each.shape) * each.dtype.itemsize for each in made}
    if sum(sizes.values()) <= MOST_HELD:
        return False
    for value in cx.reachable(cx.env, looks_into_formulas=False):
        if isinstance(value, Array) and not value.formula:
            sizes.pop(id(value.place.owner), None)
    return len(sizes) > 1 and sum(sizes.values()) > MOST_HELD


def selection(whole: Array, mask: Array, count: Size) -> Array:
    """`whole[mask]`, which has that many cells. They are gathered only if something needs that."""
    formula = Formula(_as_is, (Term(whole),), operator.getitem, (whole, mask), mask=mask)
    current().fresh.append(result := Array(whole.dtype, [count], [0], formula))
    return result


def unselected(value: Any) -> Any:
    """The array from which a selection is made."""
    return (
        value.formula.terms[0].value
        if isinstance(value, Array) and value.formula and value.is_selection
        else value
    )


def moved(
    term: Term, shape: Sequence[Size], order: Sequence[int], replay: Callable[..., Any], *operands: Any
) -> Array:
    """A new array whose cells are those of another, under an index map."""
    note_plain(shape, 2 * term.value.dtype.itemsize, 1)
    formula = Formula(_as_is, (term,), replay, (term.value, *operands))
    current().fresh.append(result := Array(term.value.dtype, shape, order, formula))
    return result


def viewed(
    term: Term,
    shape: Sequence[Size],
    order: Sequence[int],
    is_dense: bool,
    replay: Callable[..., Any],
    key: Any,
) -> Array:
    """`replay(array, key)`, a view. That of a formula is a formula too, until one of them is stored."""
    base = keep_lazy_if_cheap(term.value)
    if is_view_of_stored(base) or any(wraps(each) for each, _ in uses_in(base)):
        stored(base)
    if not base.formula:
        return placed_view(term, shape, order, is_dense)
    return Array(base.dtype, shape, order, Formula(_as_is, (term,), replay, (base, key), 0, True, is_dense))


def positions(count: Size) -> Array:
    """`np.arange(count)`."""
    return Array(INT64, [count], [0], Formula(_as_is, (), np.arange, (integer(count),)))


def _as_is(cell: Cell) -> Cell:
    return cell


def _count_axes(shape: Sequence[Any]) -> int:
    return sum(not same(size, 1) for size in shape)


def require_fits(number: Any, dtype: Dtype) -> None:
    """NumPy refuses a Python int that the type cannot hold, and any such number that is assigned alone."""
    given = dtype_of(number)
    if dtype.kind not in "iu" or np.can_cast(given, dtype):
        return
    limits, cell = np.iinfo(dtype), read(number)
    expect(given.kind != "c")
    if not isinstance(number, Scalar):
        expect(limits.min <= number <= limits.max)
    elif given.kind == "f":
        current().require((cell >= float(limits.min)) & (cell < float(limits.max)))
    else:
        held = np.iinfo(given)
        current().require((cell >= max(limits.min, held.min)) & (cell <= min(limits.max, held.max)))


def _for_promotion(operand: Any) -> Any:
    return (
        type_of(operand) if is_python_number(operand) and type_of(operand) is not bool else dtype_of(operand)
    )


def _conversion(operand: Any, dtype: Dtype) -> Callable[[Cell], Any]:
    k, is_weak = current().k, type_of(operand) is int
    if is_weak:
        require_fits(operand, dtype)
    if is_weak and dtype.kind in "fc":
        return lambda cell: converted(k, converted(k, cell, FLOAT64), dtype)
    return partial(converted, k, dtype=dtype)


def _power(m: ExactMath, base: Any, exponent: float) -> Any:
    if exponent in (0.5, -1, 0):
        return m.sqrt(base) if exponent == 0.5 else 1.0 / base if exponent else m.k.constant(1, m.element)
    result = base
    for bit in f"{int(exponent):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


def _power_or_root(power: Callable[..., Cell], m: ExactMath, base: Any, exponent: Any) -> Cell:
    """For one exponent of 0.5 NumPy takes square roots, which differ at minus infinity."""
    return selected(m.k, exponent == 0.5, m.sqrt(base), power(m, base, exponent))


def by_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    expect(len(operands) == ufunc.nin and ufunc.nout == 1 and ufunc.signature is None)
    try:
        *taken, dtype = ufunc.resolve_dtypes((*map(_for_promotion, operands), None))
    except TypeError:
        raise Fails from None
    expect(
        len(set(taken)) == 1 and is_supported(taken[0]) and is_supported(dtype),
        f"`{ufunc.__name__}` of these types",
    )
    m = ExactMath(current().k, element_for(taken[0]), is_scalar=not any(map(shape_of, operands)))
    conversions = [*map(_conversion, operands, taken)]
    formula: Callable[..., Cell]
    if ufunc is np.power and dtype.kind == "c" and type(operands[1]) is int and operands[1] == 2:
        formula, cost = lambda m, base, _: rule_for("square", dtype).formula(m, base), 4.0
    elif ufunc is np.power and dtype.kind != "c" and _is_multiplied_out(operands[1], dtype, m.is_scalar):
        formula, cost = lambda m, base, _: _power(m, base, operands[1]), 2.0
    else:
        formula, cost = (rule := rule_for(ufunc.__name__, taken[0])).formula, rule.cost_for(m)
        if ufunc is np.power and dtype.kind == "f" and isinstance(operands[1], Scalar) and not m.is_scalar:
            formula = partial(_power_or_root, formula)

    def cell(*cells: Cell) -> Cell:
        return formula(m, *[convert(each) for convert, each in zip(conversions, cells)])

    is_timed = cost >= LEAST_TIMED and not m.is_scalar
    return mapped(
        cell,
        operands,
        dtype,
        ufunc,
        cost,
        plain_cost=additions_in_numpy(ufunc, taken[0]) if is_timed else None,
    )


def _is_multiplied_out(exponent: Any, dtype: Dtype, is_scalar: bool) -> bool:
    if isinstance(exponent, Scalar | Array):
        return False
    if dtype.kind != "f":
        return bool(exponent >= 0)
    return exponent in range(HIGHEST_MULTIPLIED_POWER + 1) or (exponent in (0.5, -1) and not is_scalar)


def cast(value: Any, dtype: Dtype, order: Sequence[int] | None = None) -> Any:
    """A new array, or a NumPy scalar."""
    expect(dtype_of(value).kind != "c" or dtype.kind in "bc", "discarding an imaginary part")
    if not isinstance(value, Array):
        return scalar(dtype.type, converted(current().k, read(value), dtype))
    expect(value.ndim and len(value.ranked) == _count_axes(value.shape), "a broadcast array")
    axes = tuple(value.order if order is None else order)
    replay = (
        partial(np.array, dtype=dtype) if value.is_selection else partial(laid_out, dtype=dtype, order=axes)
    )
    return mapped(partial(converted, current().k, dtype=dtype), [value], dtype, replay, 0.5, axes)


def where(test: Any, yes: Any, no: Any, dtype: Dtype) -> Any:
    k, choices = current().k, [_conversion(yes, dtype), _conversion(no, dtype)]

    def cell(mask: Cell, *cells: Cell) -> Cell:
        return selected(
            k, converted(k, mask, BOOL), *[convert(each) for convert, each in zip(choices, cells)]
        )

    dtype_of(test)
    return mapped(cell, (test, yes, no), dtype, lambda *given: np.where(*given).astype(dtype, copy=False))


def require_writeable(target: Any) -> Array:
    expect(isinstance(target, Array) and target.is_writeable, "a read-only array")
    return stored(target)


def store_result(target: Any, result: Any, mask: Any = True) -> Any:
    """As a ufunc's `out` and `where` do."""
    target = require_writeable(target)
    if not np.can_cast(dtype_of(result), target.dtype, "same_kind"):
        raise Fails
    if mask is not True:
        # With another type, NumPy may also convert the cells that the mask leaves out.
        expect(dtype_of(mask) == BOOL and dtype_of(result) == target.dtype)
        require_stretches(shape_of(mask), target.shape)
        if not isinstance(mask, Array):
            result, mask = where(mask, result, target, target.dtype), True
    require_stretches(shape_of(result), target.shape)
    assign(target, result, None if mask is True else keep_lazy_if_cheap(mask))
    return target


def updated(target: Any, compute: Callable[[Any], Any]) -> Any:
    """`target[...] = compute(target)`. A formula that no other one reads just gets another formula."""
    cx = current()
    operands = tuple(each.formula.operands for each in cx.reachable(cx.env) if getattr(each, "formula", None))
    is_read = any(each is target for each in cx.reachable({Variable(-1, ""): operands}))
    if is_read or not (isinstance(target, Array) and target.formula and not target.formula.is_view):
        return store_result(target, compute(target))
    result = compute(Array(target.dtype, target.shape, target.order, target.cells))
    if not np.can_cast(dtype_of(result), target.dtype, "same_kind"):
        raise Fails
    require_stretches(shape_of(result), target.shape)
    expect(result.ndim == target.ndim)
    target.cells = cast(result, target.dtype, target.order).cells
    return target
