"""Computing formulas into memory: which parts are stored first, and writes that overlap their source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from matfuse.compiler.python.cells import converted, selected
from matfuse.compiler.python.context import current
from matfuse.compiler.python.exits import Environment, Variable
from matfuse.compiler.python.foresight import typical
from matfuse.compiler.python.formulas import Use, cost_of, uses_in
from matfuse.compiler.python.kinds import Dtype
from matfuse.compiler.python.memory import allocate, placed_view
from matfuse.compiler.python.nests import Nest, each_index
from matfuse.compiler.python.overlaps import coincide, may_overlap, overlap, overlapping_uses
from matfuse.compiler.python.runs import Index, Lanes, Ramp, Run, in_lanes, write
from matfuse.compiler.python.values import Along, Array, Cell, Term, same
from matfuse.loops.values import Size, Value

# The additions that may be repeated for each cell to spare storing it, by the least bytes of the array.
MOST_RECOMPUTED = {0: 4, 1 << 18: 12, 1 << 23: 48}


def copy_cells(
    target: Array, source: Any, only: Array | None = None, later: Environment | None = None
) -> None:
    """The source is broadcast, and does not overlap the target. Where `only` is false, the target stays."""
    store_dear_parts([source, only], later)
    copy_together([target], [source], only)


def copy_together(
    targets: Sequence[Array],
    sources: Sequence[Any],
    only: Array | None = None,
    part: tuple[int, Size, Size] | None = None,
) -> None:
    """In one pass over targets of one shape. At each index, all are read before any is written.

    A `part` is an axis, with the first position and the end along it.
    """
    k = current().k

    def prepare(run: Run, index: Index) -> Callable[[Lanes], None]:
        given, stores = (
            [run.cells(each, index) for each in sources],
            [run.writer(each, index) for each in targets],
        )
        masks, olds = (
            (None, [])
            if only is None
            else (run.cells(only, index), [run.cells(each, index) for each in targets])
        )

        def copy(lanes: Lanes) -> None:
            mask = None if masks is None else in_lanes(masks, lanes)
            with nullcontext() if mask is None else k.when(mask.any()):
                cells = [
                    converted(k, in_lanes(each, lanes), target.dtype) for each, target in zip(given, targets)
                ]
                if mask is not None:
                    cells = [selected(k, mask, cell, in_lanes(old, lanes)) for cell, old in zip(cells, olds)]
                for store, cell in zip(stores, cells):
                    store(lanes, cell)

        return copy

    nest = Nest(targets[0].shape, targets[0].order, (*sources, only), may_be_flat=not part, written=targets)
    nest.run(
        prepare, part and [part[1:] if axis == part[0] else each for axis, each in enumerate(nest.bounds)]
    )


def tabulated(shape: Sequence[Size], dtype: Dtype, cell: Callable[..., Cell], cost: float = 2) -> Array:
    """A new array that has `cell(*index)` at each index."""
    result = allocate(shape, dtype)
    each_index(shape, result.order, lambda index: write(result, index, cell(*index)), cost)
    return result


def stored(array: Array, later: Environment | None = None) -> Array:
    """The same array, now in memory. `later` has what else will be needed, by default after this step."""
    if not (formula := array.formula):
        return array
    if _is_plain(array):
        _store_together([array], current().later() if later is None else later)
        return array
    if formula.mask is None:
        stored(formula.terms[0].value, later)
        array.cells = placed_view(formula.terms[0], array.shape, array.order, formula.is_dense).cells
    else:
        array.cells = compress(formula.mask, array.shape[0], formula.terms[0].value).cells
    current().forget_failure()
    return array


def compress(mask: Array, count: Size, values: Array) -> Array:
    """The `count` values at which the mask holds, in C order."""
    k, filled = current().k, current().k.variable(0)
    stored(mask)
    if cost_of(values) > MOST_RECOMPUTED[0]:
        stored(values)
    result = allocate([count], values.dtype)

    def prepare(run: Run, index: Index) -> Callable[[Lanes], None]:
        masks, cells = run.cells(mask, index), run.cells(values, index)

        def keep(lanes: Lanes, is_kept: Value | None) -> None:
            """A cell that is not kept is written too, so as not to branch on the mask."""
            with k.when((position := filled.value) + lanes.count <= count):
                Run().writer(result, (Ramp(position),))(Lanes(0, lanes.count), in_lanes(cells, lanes))
                filled.value = position + (lanes.count if is_kept is None else is_kept.to(position.element))

        def keep_some(lanes: Lanes) -> None:
            found = in_lanes(masks, lanes) if lanes.wanted is None else in_lanes(masks, lanes) & lanes.mask()
            with k.when((~found).any()) as otherwise:
                with (
                    k.when(found.any()),
                    k.range(
                        0, lanes.count if lanes.wanted is None else k.smaller(lanes.wanted, lanes.count)
                    ) as lane,
                ):
                    keep(one := Lanes(lanes.first + lane), in_lanes(masks, one))
                otherwise()
                keep(Lanes(lanes.first, lanes.count), None)

        return keep_some

    nest = Nest(mask.shape, range(mask.ndim), (mask, values), may_be_flat=True, may_reorder=False)
    nest.run(prepare, nest.bounds)
    return result


def store_dear_parts(
    values: Sequence[Any], later: Environment | None = None, are_stored: bool = False
) -> None:
    """Before a pass over formulas, stores those of their parts that it would cost more to compute again.

    A part is computed again if the pass reads it at several positions, or something later needs it too.
    If the values themselves `are_stored` by the pass, nothing later needs what only they read.
    """
    cx, results = current(), {id(value) for value in values if are_stored}
    later = cx.later() if later is None else later
    while lazy := [
        use
        for use in uses_in(*values)
        if use.array.formula and not (use.is_aligned and id(use.array) in results)
    ]:
        needed = results | {id(value) for value in cx.reachable(later, closed=results)}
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
    arrays, later = _live_formulas(env, target), env | {Variable(-1, "source"): source}
    for array in arrays:
        if _is_plain(array):
            _store_together([each for each in arrays if _is_plain(each) and _is_like(each, array)], later)
        stored(array, later)


def _live_formulas(env: Environment, target: Array | None) -> list[Array]:
    """Each after those that it reads."""
    cx = current()

    def reads_target(array: Array) -> bool:
        parts = cx.reachable({Variable(-1, ""): array})
        return target is None or any(
            isinstance(each, Array) and not each.formula and may_overlap(each, target) for each in parts
        )

    held = {
        id(value) for value in cx.reachable(env, looks_into_formulas=False) if getattr(value, "formula", None)
    }
    return [each for each in cx.reachable(env) if id(each) in held and reads_target(each)] if held else []


def _is_plain(array: Array) -> bool:
    return bool(array.formula and not (array.formula.is_view or array.is_selection))


def _is_like(a: Array, b: Array) -> bool:
    return a.ndim == b.ndim and a.order == b.order and all(map(same, a.shape, b.shape))


def _store_together(arrays: Sequence[Array], later: Environment) -> None:
    """In one pass, which computes what they have in common once."""
    store_dear_parts(arrays, later, are_stored=True)
    if arrays := [each for each in arrays if each.formula]:
        results = [allocate(each.shape, each.dtype, each.order) for each in arrays]
        copy_together(results, arrays)
        for array, result in zip(arrays, results):
            array.cells = result.cells
        current().forget_failure()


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
    if hazard is None and cx.sweeps is not None:
        cx.sweeps.append((target, source, only))
        return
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
