"""What must hold at run time for a form to be about as accurate as the written one.

Factoring a sum keeps the bound on the error, and so does a chain that grows from its ends. These do not:

distributing    `(X - m) %*% V` loses the digits that `X` and `m` share. A sample of the sum must not cancel;
                nor, if it is multiplied on both sides, a sample of the result
squaring        `sum((X - P) ^ 2)` loses twice as many. The result must not be far below its own terms
regrouping      `A %*% (X %*% t(X)) %*% t(A)` loses the digits of `A %*% X` twice, and `D %*% (X %*% v)` those
                of exact differences `D %*% X`. A sample of that product must not cancel
Gram matrices   a loop that keeps `t(X) %*% X` meets the square of the condition number, which must be small
dividing late   the zeros of a sparse or diagonal factor would hide a `0 / 0`, so the divisor must have none.
                Nor may a factor of one such as `sqrt(r %*% c)` be negative

A matrix that is factorised by its terms, for Woodbury's identity, is checked like any distributed sum.
If a check fails, the value is computed the long way: as it was written, with less daring rewrites.
"""

from __future__ import annotations

from collections.abc import Container, Set
from operator import attrgetter

from matfuse.ir import Node
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import (
    ABS,
    AT_LEAST,
    DIVIDE,
    GREATER,
    MULTIPLY,
    SQUARE,
    SUBTRACT,
)
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cast
from matfuse.ops.core.reduce import MAX, MIN, SUM
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.guards import KEEPS_DIGITS, Daring
from matfuse.ops.library.linalg.factored import FACTORISE
from matfuse.ops.library.linalg.grams import IS_WELL_CONDITIONED
from matfuse.ops.library.linalg.probing import PROBES, PRODUCT_KEEPS_DIGITS, SOLVE_KEEPS_DIGITS
from matfuse.transforms.algebra.building import UNIT, Building
from matfuse.transforms.algebra.forms import Form, How, Meeting
from matfuse.transforms.algebra.long_way import long_way_to, or_else
from matfuse.transforms.algebra.samples import (
    Sample,
    Summands,
    given_summands,
    may_cancel_exactly,
    sampled,
    samples_of_sum,
    spaced,
    spaced_cells,
)
from matfuse.transforms.algebra.terms import Expansion, has_short_lines, may_be_exact
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import REDUCTIONS, SUMS, Holds, mirrored

# How many times larger than a result its terms may be. Each is about the growth of the error that it allows.
MOST_CANCELLED, MOST_CANCELLED_IN_A_SQUARE = 30.0, 100.0
MOST_CANCELLED_AT_THE_END = 100.0
MOST_CANCELLED_IN_EACH = 8.0  # of the sums or products that are multiplied together
MIXTURES = 4


def daring_of(expansion: Expansion, form: Form) -> Daring:
    if expansion.root.facts.dtype.kind != "f":
        return Daring.SAFE
    if form.grams or expansion.magnitude or _last_summands(expansion, form):
        return Daring.BOLD
    if _doubtful_sums(expansion) or expansion.divisors or expansion.rooted:
        return Daring.CAUTIOUS
    return Daring.REGROUPING if form.meetings or _skipped_products(expansion, form) else Daring.SAFE


def checked(
    expansion: Expansion, form: Form, magnitude: Form | None, building: Building, quick: Node
) -> Node:
    """`quick`, which `form` gave, under all its checks."""
    rewriter, make, conditions = expansion.rewriter, expansion.rewriter.make, []
    opened, masks = expansion.opened, []
    if magnitude:
        holds = _outweighs(rewriter, expansion.root, quick, building.whole(magnitude, quick))
        conditions.append(_everywhere(rewriter, holds))
        masks = [holds] * (holds.facts.cells > 1)
    conditions += [make(IS_WELL_CONDITIONED, building.along(gram, gram.axes)) for gram in form.grams]
    conditions += _divisors_are_sound(expansion)
    conditions += [_meeting_keeps_digits(rewriter, building, meeting) for meeting in form.meetings]
    conditions += [
        _product_keeps_digits(rewriter, opened, *x.inputs) for x in _skipped_products(expansion, form)
    ]
    if last := [(sign, building.along(part, (0, 1))) for sign, part in _last_summands(expansion, form)]:
        conditions.append(
            _keeps_digits(rewriter, opened, last, spaced_cells(quick), MOST_CANCELLED_AT_THE_END)
        )
    limit = MOST_CANCELLED if expansion.degree < 2 else MOST_CANCELLED_IN_EACH
    for node in _doubtful_sums(expansion):
        conditions += _sum_keeps_digits(expansion, node, limit)
    long_way = long_way_to(rewriter, expansion.root, opened, _factors_of(expansion))
    return or_else(rewriter, quick, conditions, long_way, daring_of(expansion, form), masks)


def checked_factors(expansion: Expansion, A: Node, quick: Node) -> Node:
    """`quick` factorises `A` by its terms. The long way forms `A` as written, and factorises that."""
    rewriter, root = expansion.rewriter, expansion.root
    conditions = _divisors_are_sound(expansion)
    for node in [*[root] * (root.op in SUMS), *_doubtful_sums(expansion)]:
        given = given_summands(expansion, node)
        if may_cancel_exactly(expansion, node) and not all(map(rewriter.traits.is_diagonal, given)):
            conditions += _sum_keeps_digits(expansion, node, MOST_CANCELLED)
    if not conditions:
        return quick
    formed = rewriter.plain(FACTORISE, A)
    long_way = long_way_to(rewriter, formed, {A, *expansion.opened}, _factors_of(expansion))
    return or_else(rewriter, quick, conditions, long_way, Daring.CAUTIOUS, [])


def checked_sum(rewriter: Rewriter, root: Node, opened: Set[Node], quick: Node, summands: Summands) -> Node:
    """`quick` in place of `root`, unless the summands cancel. The long way forms `opened` itself."""
    condition = _keeps_digits(rewriter, (), summands, spaced_cells(summands[0][1]), MOST_CANCELLED)
    return or_else(rewriter, quick, [condition], long_way_to(rewriter, root, opened, ()), rewriter.daring, [])


def _everywhere(rewriter: Rewriter, holds: Node) -> Node:
    return rewriter.make(MIN, holds) if holds.facts.is_tensor else holds


def _factors_of(expansion: Expansion) -> set[Node]:
    return {factor.node for term in expansion.terms for factor in term.factors}


def _divisors_are_sound(expansion: Expansion) -> list[Node]:
    rewriter, make = expansion.rewriter, expansion.rewriter.make
    sizes = [make(ABS, divisor) for divisor in expansion.divisors if divisor not in expansion.rooted]
    return [
        _everywhere(rewriter, make(GREATER, positive, rewriter.number(0, positive.facts.dtype)))
        for positive in [*sizes, *expansion.rooted]
    ]


def _sum_keeps_digits(expansion: Expansion, node: Node, limit: float) -> list[Node]:
    by_cell, samples = may_cancel_exactly(expansion, node), samples_of_sum(expansion, node)
    return [_keeps_digits(expansion.rewriter, expansion.opened, *each, limit, by_cell) for each in samples]


def _keeps_digits(
    rewriter: Rewriter,
    opened: Container[Node],
    summands: Summands,
    sample: Sample,
    limit: float,
    by_cell: bool = False,
) -> Node:
    signs = "".join(["+" if sign > 0 else "-" for sign, _ in summands])
    with rewriter.searching(Daring.SAFE):
        samples = [sampled(rewriter, opened, summand, *sample) for _, summand in summands]
    options = rewriter.literal(limit), rewriter.literal(by_cell), rewriter.literal(signs)
    return rewriter.make(KEEPS_DIGITS, *options, *samples)


def _meeting_keeps_digits(rewriter: Rewriter, building: Building, meeting: Meeting) -> Node:
    """One weak direction is enough to lose digits, so mixtures of all the columns are multiplied."""
    make, (other, regrouped, inner) = rewriter.make, meeting
    B = building.along(regrouped, (inner, regrouped.other(inner)))
    B = make(MATMUL, B, _probes(rewriter, B, B.shape[1], MIXTURES))
    scrambled = make(MULTIPLY, B, _probes(rewriter, B, *B.shape))
    if other.how is How.INVERSE and other.node:
        factors = rewriter.traits.factorised.get(other.node) or rewriter.plain(FACTORISE, other.node)
        limit, is_flipped = rewriter.literal(MOST_CANCELLED_IN_EACH), rewriter.literal(other.axes[0] == inner)
        return make(SOLVE_KEEPS_DIGITS, factors, B, scrambled, limit, is_flipped)
    A = building.along(other, (other.other(inner) if len(other.axes) == 2 else UNIT, inner))
    largest = [make(MAX, make(ABS, make(MATMUL, A, each))) for each in (B, scrambled)]
    return _is_within(rewriter, MOST_CANCELLED_IN_EACH, *largest)


def _product_keeps_digits(rewriter: Rewriter, opened: Container[Node], A: Node, B: Node) -> Node:
    """A sample must not be far below what its terms would add up to with random signs."""
    make = rewriter.make
    with rewriter.searching(Daring.SAFE):
        rows = sampled(rewriter, opened, A, spaced(A.shape[0]), None)
        cols = sampled(rewriter, opened, B, None, spaced(B.shape[1]))
    if has_short_lines(A, 0):  # its rows read so little of `B` that they can meet all the columns
        products = [make(MATMUL, each, B) for each in (rows, _scrambled(rewriter, rows, 1))]
    elif has_short_lines(B, 1):
        products = [make(MATMUL, A, each) for each in (cols, _scrambled(rewriter, cols, 0))]
    else:
        return rewriter.plain(PRODUCT_KEEPS_DIGITS, rows, cols, rewriter.literal(MOST_CANCELLED_IN_EACH))
    return _is_within(rewriter, MOST_CANCELLED_IN_EACH**2, *[make(SUM, make(SQUARE, x)) for x in products])


def _scrambled(rewriter: Rewriter, matrix: Node, axis: int) -> Node:
    factors = _probes(rewriter, matrix, matrix.shape[axis], 1)
    return rewriter.make(MULTIPLY, matrix, rewriter.transposed(factors) if axis else factors)


def _probes(rewriter: Rewriter, like: Node, rows: int, cols: int) -> Node:
    probes = rewriter.plain(PROBES, rewriter.literal(rows), rewriter.literal(cols))
    return probes if like.facts.dtype == FLOAT64 else rewriter.plain(Cast(like.facts.dtype), probes)


def _skipped_products(expansion: Expansion, form: Form) -> list[Node]:
    """Those that the form does not compute, and that may be exact, or are thin and meet another."""
    traits, found = expansion.traits, {}
    for node in sorted(expansion.opened, key=attrgetter("serial")):
        written = traits.written.get(node, node)
        is_thin = written.op is MATMUL and written.inputs[0].shape[1] < min(written.shape)
        if may_be_exact(traits, written) or (form.meetings and is_thin and _is_of_given(expansion, written)):
            found[2, min(path := traits.path(written), mirrored(path))] = written
    pending = [form]
    while pending and found:
        found.pop((part := pending.pop()).key, None)
        pending += part.parts
    return [*found.values()]


def _is_of_given(expansion: Expansion, product: Node) -> bool:
    holds = expansion.traits.holds
    return not any(source.facts.sparse or holds.get(source, 0) & Holds.PRODUCT for source in product.inputs)


def _last_summands(expansion: Expansion, form: Form) -> list[tuple[int, Form]]:
    """If it ends in a sum that may cancel where the written one did not, as `t(X) %*% J %*% X` may."""
    if not expansion.sums_both_ways or expansion.magnitude:
        return []
    while form.detail in (MULTIPLY, DIVIDE) and form.axes and not form.parts[1].axes:
        form = form.parts[0]
    found, pending = [], [(1, form)]
    while pending:
        sign, part = pending.pop()
        if part.detail in SUMS:
            pending += [(sign, part.parts[0]), (-sign if part.detail is SUBTRACT else sign, part.parts[1])]
        else:
            found.append((sign, part))
    return found if len(found) > 1 else []


def _doubtful_sums(expansion: Expansion) -> list[Node]:
    """A sparse matrix and a constant cannot cancel, since most cells are that constant, unless masked."""

    def is_safe(node: Node) -> bool:
        tensors = [summand for _, summand in expansion.summands(node) if summand.facts.cells > 1]
        is_shifted = len(tensors) == 1 and len(expansion.summands(node)) == 2
        return is_shifted and bool(tensors[0].facts.sparse) and not expansion.masks.get(node)

    written = expansion.traits.written
    return [
        node
        for node, is_open in expansion.choices.items()
        if is_open and written.get(node, node).op in SUMS and not (node in expansion.squared or is_safe(node))
    ]


def _outweighs(rewriter: Rewriter, root: Node, quick: Node, terms: Node) -> Node:
    """Each sum of squares by itself; but a product of them as a whole, since its cells may be near zero."""
    make = rewriter.make
    quick, terms = make(ABS, quick), make(ABS, terms)
    if quick.facts.is_tensor and root.op not in (*REDUCTIONS, DIAG):
        quick, terms = make(SUM, quick), make(SUM, terms)
    return _is_within(rewriter, MOST_CANCELLED_IN_A_SQUARE, quick, terms)


def _is_within(rewriter: Rewriter, limit: float, result: Node, terms: Node) -> Node:
    make, dtype = rewriter.make, result.facts.dtype
    # Infinite terms must fail too, so the two are subtracted.
    excess = make(SUBTRACT, make(MULTIPLY, result, rewriter.number(limit, dtype)), terms)
    return make(AT_LEAST, excess, rewriter.number(0, dtype))
