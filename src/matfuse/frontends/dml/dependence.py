"""Proving that no iteration of a `parfor` writes a cell that another one reads or writes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import product

from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.subscripts import ITERATION, Access, AccessAnalysis, Bounds
from matfuse.ir.polynomial import Polynomial
from matfuse.support.errors import ParseError

OVERRIDE = "use `for`; or, if you know that the iterations are independent, add `check=0`"


def check_independence(loop: syntax.For, results: Collection[str], accumulators: Collection[str]) -> None:
    analysis = AccessAnalysis(loop)
    by_name: dict[str, dict[object, Access]] = {name: {} for name in (*results, *accumulators)}
    for access in analysis.accesses:
        if access.target.name in by_name:
            by_name[access.target.name].setdefault((access.sides, access.is_write), access)
    conflicts = [
        conflict
        for name, accesses in by_name.items()
        if (conflict := _first_conflict(list(accesses.values()), name in accumulators, analysis))
    ]
    if conflicts:
        write, other = min(conflicts, key=lambda pair: _place(pair[0]))
        raise _conflict(write, other, write.target.name in accumulators)


def _first_conflict(
    accesses: Sequence[Access], is_accumulator: bool, analysis: AccessAnalysis
) -> tuple[Access, Access] | None:
    """A write to one variable, and an access that may meet it."""
    apart = cache(partial(_apart, analysis=analysis))
    others = [access for access in accesses if not (is_accumulator and access.is_write)]
    # Mostly one side, such as the `i` of `R[i, k]`, is shared by all and settles it with no look at pairs.
    stretches = [{other.sides[axis] for other in others} for axis in (0, 1)]
    axis = int(len(stretches[1]) < len(stretches[0]))
    for write in sorted((access for access in accesses if access.is_write), key=_place):
        if all(apart(write.sides[axis], theirs) for theirs in stretches[axis]):
            continue
        for other in others if is_accumulator else (write, *others):
            if not any(map(apart, write.sides, other.sides)):
                return write, other
    return None


def _place(access: Access) -> tuple[int, int]:
    return access.target.span.line, access.target.span.column


def _apart(a: Bounds, b: Bounds, analysis: AccessAnalysis) -> bool:
    """Whether two stretches of rows, or of columns, never meet when they come from different iterations."""
    return (
        _always_before(a, b, analysis.range)
        or _always_before(b, a, analysis.range)
        or _interleaved(a.exact, b.exact)
        or bool(_strides_past(a, b, analysis.step) & _strides_past(b, a, analysis.step))
    )


def _always_before(a: Bounds, b: Bounds, iterations: Bounds) -> bool:
    """`R[i]` and `R[n + i]` for `i` in `1:n`, or `R[i, 1]` and `R[i - 1, 2]`."""
    highs = [high for bound in a.highs for high in _over(iterations, bound).highs]
    lows = [low for bound in b.lows for low in _over(iterations, bound).lows]
    return any((low - high).is_at_least(1) for high, low in product(highs, lows))


def _over(iterations: Bounds, value: Polynomial) -> Bounds:
    if (line := value.as_line(ITERATION)) is None:
        return Bounds()
    slope, offset = map(Bounds.exactly, line)
    return offset if ITERATION not in value.symbols else iterations.times(slope).plus(offset)


def _interleaved(a: Polynomial | None, b: Polynomial | None) -> bool:
    """`R[2 * i]` and `R[2 * i + 3]`: the gap is no multiple of the slopes' common divisor."""
    if a is None or b is None or not (a.is_whole and b.is_whole):
        return False
    ours, theirs = a.as_line(ITERATION), b.as_line(ITERATION)
    if ours is None or theirs is None:
        return False
    p, q, gap = ours[0].constant, theirs[0].constant, (ours[1] - theirs[1]).constant
    return bool(p and q and gap and gap % math.gcd(int(p), int(q)))


def _strides_past(a: Bounds, b: Bounds, step: Polynomial | None) -> set[str]:
    """The strides with which, one iteration on, `b` starts beyond the end of `a`.

    The variables in a stride are counts, such as the size of a block, and so are taken to be 1 or more.
    """
    strides = set()
    for high, low in product(a.highs, b.lows):
        ours, theirs = high.as_line(ITERATION), low.as_line(ITERATION)
        if ours is None or theirs is None or ours[0] != theirs[0]:
            continue
        for stride in (ours[0], ours[0] * step) if step is not None and step.is_whole else (ours[0],):
            for size in (stride, -stride):
                counts = size.symbols
                if size.is_at_least(1, counts) and (theirs[1] + size - ours[1]).is_at_least(1, counts):
                    strides.add(repr(size))
    return strides


def _conflict(write: Access, other: Access, is_accumulator: bool) -> ParseError:
    name, line = write.target.name, other.target.span.line
    if is_accumulator:
        message, hint = f"`parfor` adds to `{name}` here, so it cannot read it on line {line}", "use `for`"
    elif isinstance(write.target, syntax.Name):
        message = f"every iteration of `parfor` assigns the outer variable `{name}`"
        hint = "write each iteration's own cells of a matrix, add to a matrix with `+=`, or use a new name"
    elif other is write:
        message, hint = f"two iterations of `parfor` may write the same cells of `{name}`", OVERRIDE
    else:
        does = "writes" if other.is_write else "reads"
        message = f"one iteration of `parfor` may write cells of `{name}` that another {does} on line {line}"
        hint = OVERRIDE
    return ParseError(message, hint=hint, span=write.target.span)
