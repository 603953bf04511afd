"""Computing formulas into memory: which of their parts are stored first, and writes that overlap their source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from matfuse.compiler.python.cells import converted, selected
from matfuse.compiler.python.context import current, typical
from matfuse.compiler.python.exits import Environment, Variable
from matfuse.compiler.python.formulas import Use, cost_of, uses_in
from matfuse.compiler.python.kinds import Dtype
from matfuse.compiler.python.memory import allocate, placed_view
from matfuse.compiler.python.nests import Nest, each_index
from matfuse.compiler.python.overlaps import coincide, may_overlap, overlap, overlapping_uses
from matfuse.compiler.python.runs import Index, Lanes, Run, in_lanes, read, write
from matfuse.compiler.python.values import Along, Array, Cell, Term
from matfuse.loops.values import Size

# The additions that may be repeated for each cell to spare storing it, by the least bytes of the array.
MOST_RECOMPUTED = {0: 4, 1 << 18: 12, 1 << 23: 48}


def copy_cells(
    target: Array, source: Any, only: Array | None = None, later: Environment | None = None
) -> None:
    """The source is broadcast, and does not overlap the target. Where `only` is false, the target stays."""
    k = current().k
    store_dear_parts([source, only], later)

    def prepare(run: Run, index: Index) -> Callable[[Lanes], None]:
        cells, store = run.cells(source, index), run.writer(target, index)
        masks, old = (None, None) if only is None else (run.cells(only, index), run.cells(target, index))

        def copy(lanes: Lanes) -> None:
            mask = None if masks is None else in_lanes(masks, lanes)
            with nullcontext() if mask is None else k.when(mask.any()):
                cell = converted(k, in_lanes(cells, lanes), target.dtype)
                store(lanes, cell if old is None else selected(k, mask, cell, in_lanes(old, lanes)))

        return copy

    Nest(target.shape, target.order, (source, only), may_be_flat=True, written=target).run(prepare)


def tabulated(shape: Sequence[Size], dtype: Dtype, cell: Callable[..., Cell], cost: float = 2) -> Array:
    """A new array that has `cell(*index)` at each index."""
    result = allocate(shape, dtype)
    each_index(shape, result.order, lambda index: write(result, index, cell(*index)), cost)
    return result


def stored(array: Array, later: Environment | None = None) -> Array:
    """The same array, now in memory. `later` has what else will be needed, by default after this step."""
    if not (formula := array.formula):
        return array
    if formula.is_view:
        stored(formula.terms[0].value, later)
        result = placed_view(formula.terms[0], array.shape, array.order, formula.is_dense)
    elif formula.mask is not None:
        result = compress(formula.mask, array.shape[0], formula.terms[0].value)
    else:
        # What only this formula reads is needed no longer, once it is stored.
        store_dear_parts([array], later, is_stored=True)
        copy_cells(result := allocate(array.shape, array.dtype, array.order), array, later={})
    array.cells = result.cells
    current().forget_failure()
    return array


def compress(mask: Array, count: Size, values: Array) -> Array:
    """The `count` values at which the mask holds, in C order. It writes each, so as not to branch on the mask."""
    k, filled = current().k, current().k.variable(0)
    stored(mask)
    if cost_of(values) > MOST_RECOMPUTED[0]:
        stored(values)
    result = allocate([count], values.dtype)

    def keep(index: Index) -> None:
        with k.when((position := filled.value) < count):
            write(result, (position,), read(values, index))
            filled.value = position + read(mask, index).to(position.element)

    each_index(mask.shape, range(mask.ndim), keep)
    return result


def store_dear_parts(
    values: Sequence[Any], later: Environment | None = None, is_stored: bool = False
) -> None:
    """Before a pass over formulas, stores those of their parts that it would cost more to compute again.

    A part is computed again if the pass reads it at several positions, or something later needs it too.
    """
    cx = current()
    later = cx.later() if later is None else later
    while lazy := [
        use for use in uses_in(*values) if use.array.formula and not (is_stored and use.array is values[0])
    ]:
        needed = {id(value) for value in cx.reachable(later, closed=values[0] if is_stored else None)}
        counts = Counter((id(use.array), _fixed_positions(use)) for use in lazy)
        for use in lazy:
            is_needed = id(use.array) in needed
            if _is_dear(use.array, counts[id(use.array), _fixed_positions(use)] - 1 + is_needed, is_needed):
                stored(use.array, later | {Variable(-1, f"reader {len(later)}"): tuple(values)})
                break
        else:
            return


def _fixed_positions(use: Use) -> tuple[Any, ...]:
    """Uses that differ in these, as `x[:, 0]` and `x[:, 1]` do, share no cell."""
    axes = [each for term in use.path for each in term.axes or () if isinstance(each, Along)]
    return tuple(each.first for each in axes if each.axis is None and isinstance(each.first, int))


def _is_dear(array: Array, repeats: int, is_needed: bool) -> bool:
    if not repeats or (array.formula and array.formula.is_view):
        return False
    size = typical(*array.shape) * array.dtype.itemsize
    if cost_of(array) * repeats > max(most for least, most in MOST_RECOMPUTED.items() if size >= least):
        return True
    # A later pass would read all its operands again, where storing writes it once and reads it once.
    leaves = [each for each, _ in uses_in(array) if not each.formula]
    wholes = [each.place.whole.value if each.place.whole else each for each in leaves]
    sizes = {
        id(each): min(typical(*each.shape), typical(*array.shape)) * each.dtype.itemsize for each in wholes
    }
    return is_needed and sum(sizes.values()) > 2.5 * size


def store_live(env: Environment | None = None, target: Array | None = None, source: Any = None) -> None:
    """Compute the arrays that variables hold: before a branch, or those that read a target before a write."""
    cx = current()
    env = cx.env if env is None else env
    held = {
        id(value) for value in cx.reachable(env, looks_into_formulas=False) if getattr(value, "formula", None)
    }
    for value in [each for each in cx.reachable(env) if id(each) in held] if held else ():
        leaves = [
            each
            for each in cx.reachable({Variable(-1, ""): value})
            if isinstance(each, Array) and not each.formula
        ]
        if target is None or any(may_overlap(each, target) for each in leaves):
            stored(value, env | {Variable(-1, "source"): source})


def assign(target: Array, source: Any, only: Array | None = None) -> None:
    """`target[...] = source`, which reads all its cells before it writes any. Nothing may fail after it."""
    cx = current()
    store_live(cx.later(), target, (source, only))
    if isinstance(source, Array) and (source.is_selection or is_view_of_stored(source)):
        stored(source)
    is_plain = isinstance(source, Array) and not source.formula
    if is_plain and source.dtype == target.dtype and coincide(source, target) is True:
        return
    store_dear_parts([source, only])
    hazard = overlap(target, [source, only])
    if hazard is not None and hazard.number is None and cx.assumes(~hazard):
        hazard = None
    if hazard is not None and not is_plain:
        source = _with_copies(
            source, [each for each in overlapping_uses(target, [source]) if _is_stretched(each, target)]
        )
        hazard = overlap(target, [source, only])
    if hazard is None:
        copy_cells(target, source, only, later={})
        return
    if target.ndim == 1 and is_plain and source.ndim:
        # NumPy copies one vector to another without a spare, which shows if they cross at different strides.
        cx.require(~hazard | (cx.k.constant(source.place.strides[-1]) == target.place.strides[0]))
    if only is not None:
        only = stored(_copy_of(only))
    copy_cells(spare := allocate(target.shape, target.dtype, target.order), source, later={})
    copy_cells(target, spare, only, later={})


def is_view_of_stored(array: Array) -> bool:
    return bool(array.formula and array.formula.is_view and not array.formula.terms[0].value.formula)


def _is_stretched(use: Use, target: Array) -> bool:
    return use.is_aligned and len(use.array.ranked) < len(target.ranked)


def _copy_of(array: Array) -> Array:
    copy_cells(copy := allocate(array.shape, array.dtype, array.order), array, later={})
    return copy


def _with_copies(value: Any, uses: Sequence[Use]) -> Any:
    """The same formula, on copies of those arrays. A row and a column are cheaper to save than a matrix."""
    replaced = {id(use.array): _copy_of(use.array) for use in uses}

    def rebuilt(each: Any) -> Any:
        if id(each) not in replaced and isinstance(each, Array) and (formula := each.formula):
            terms = tuple(Term(rebuilt(term.value)) if term.axes is None else term for term in formula.terms)
            replaced[id(each)] = Array(each.dtype, each.shape, each.order, formula._replace(terms=terms))
        return replaced.get(id(each), each)

    return rebuilt(value) if uses else value
