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

from collections.abc import Container, Iterator, Set
from operator import attrgetter

from matfuse.ir import Builder, Node
from matfuse.ir.facts import INT64
from matfuse.ir.flat import FlatGraph
from matfuse.ops.core.arg_extreme import ArgExtreme
from matfuse.ops.core.arithmetic import (
    ABS,
    AT_LEAST,
    DIVIDE,
    GREATER,
    MAXIMUM,
    MULTIPLY,
    NEGATE,
    SQUARE,
    SUBTRACT,
)
from matfuse.ops.core.concat import RBIND
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.gather import Gather
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import MIN, ROW_SUMS, SUM, Reduce
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, Slice, View
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.guards import KEEPS_DIGITS, VALUE, Checked, Daring
from matfuse.ops.library.linalg.factored import FACTORISE, SOLVE_KEEPS_DIGITS
from matfuse.ops.library.linalg.grams import IS_WELL_CONDITIONED
from matfuse.ops.library.linalg.solvers import SOLVE
from matfuse.transforms.algebra.building import UNIT, Building
from matfuse.transforms.algebra.forms import Form, How, Meeting
from matfuse.transforms.algebra.terms import Expansion, may_be_exact
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import REDUCTIONS, SUMS, Holds, mirrored, rank_of

# How many times larger than a result its terms may be. Each is about the growth of the error that it allows.
MOST_CANCELLED, MOST_CANCELLED_IN_A_SQUARE = 30.0, 100.0
MOST_CANCELLED_AT_THE_END = 100.0
MOST_CANCELLED_IN_EACH = 8.0  # of the sums or products that are multiplied together
SAMPLED_SIDE, SAMPLED_LINES, SAMPLED_OF_A_PRODUCT = 8, 16, 2
DEEPEST_SAMPLED = 8
MOST_RECOMPUTED = 100  # nodes that the long way computes again, so that the quick way need not store them
OPERAND = "%operand"
CHECKED = "check the accuracy at run time"

Summands = list[tuple[int, Node]]  # with their signs
LongWay = tuple[FlatGraph, dict[str, Node]]  # with the operands that its variables name
Part = range | Node | None  # of an axis. A node is a column of places, and None is all of it
Sample = tuple[Part, Part]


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
    conditions += [_meeting_keeps_digits(expansion, building, meeting) for meeting in form.meetings]
    conditions += [
        _product_keeps_digits(rewriter, opened, *x.inputs) for x in _skipped_products(expansion, form)
    ]
    if last := [(sign, building.along(part, (0, 1))) for sign, part in _last_summands(expansion, form)]:
        conditions.append(
            _keeps_digits(rewriter, opened, last, _spaced_cells(quick), MOST_CANCELLED_AT_THE_END)
        )
    limit = MOST_CANCELLED if expansion.degree < 2 else MOST_CANCELLED_IN_EACH
    for node in _doubtful_sums(expansion):
        conditions += _sum_keeps_digits(expansion, node, limit)
    long_way = _long_way(rewriter, expansion.root, opened, _factors_of(expansion))
    return _or_else(rewriter, quick, conditions, long_way, daring_of(expansion, form), masks)


def checked_factors(expansion: Expansion, A: Node, quick: Node) -> Node:
    """`quick` factorises `A` by its terms. The long way forms `A` as written, and factorises that."""
    rewriter, root = expansion.rewriter, expansion.root
    conditions = _divisors_are_sound(expansion)
    for node in [*[root] * (root.op in SUMS), *_doubtful_sums(expansion)]:
        given = [summand for _, summand in _given_summands(expansion, node)]
        if _may_be_exact(expansion, node) and not all(map(rewriter.traits.is_diagonal, given)):
            conditions += _sum_keeps_digits(expansion, node, MOST_CANCELLED)
    if not conditions:
        return quick
    formed = rewriter.plain(FACTORISE, A)
    long_way = _long_way(rewriter, formed, {A, *expansion.opened}, _factors_of(expansion))
    return _or_else(rewriter, quick, conditions, long_way, Daring.CAUTIOUS, [])


def checked_sum(rewriter: Rewriter, root: Node, opened: Set[Node], quick: Node, summands: Summands) -> Node:
    """`quick` in place of `root`, unless the summands cancel. The long way forms `opened` itself."""
    condition = _keeps_digits(rewriter, (), summands, _spaced_cells(summands[0][1]), MOST_CANCELLED)
    return _or_else(rewriter, quick, [condition], _long_way(rewriter, root, opened, ()), rewriter.daring, [])


def _or_else(
    rewriter: Rewriter,
    quick: Node,
    conditions: list[Node],
    long_way: LongWay,
    daring: Daring,
    masks: list[Node],
) -> Node:
    graph, given = long_way
    op = Checked(graph, tuple(given), len(conditions), Daring(daring - 1), bool(masks))
    rewriter.mention(CHECKED)
    return rewriter.plain(op, quick, *conditions, *given.values(), *masks)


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
    rewriter, summands, given = expansion.rewriter, expansion.summands(node), _given_summands(expansion, node)
    by_cell = _may_be_exact(expansion, node)
    samples: list[tuple[Summands, Sample]] = [(summands, each) for each in _samples(expansion, node)]
    matrices = [each for _, each in given]
    matrices.sort(key=lambda each: (not rewriter.traits.is_diagonal(each), each.facts.stored))
    if by_cell and len(given) == 1 and node in expansion.choices.keys() - expansion.unmasked:
        given = summands  # a mask may keep only the stored cells
    else:
        matrices = matrices[:-1]  # the last can cancel only against the others
    samples += [(given, (rows, None)) for rows in _heavy_rows(rewriter, matrices)]
    return [_keeps_digits(rewriter, expansion.opened, *each, limit, by_cell) for each in samples]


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
        samples = [_sampled(rewriter, opened, summand, *sample) for _, summand in summands]
    options = rewriter.literal(limit), rewriter.literal(by_cell), rewriter.literal(signs)
    return rewriter.make(KEEPS_DIGITS, *options, *samples)


def _meeting_keeps_digits(expansion: Expansion, building: Building, meeting: Meeting) -> Node:
    rewriter, (other, regrouped, inner) = expansion.rewriter, meeting
    B = building.along(regrouped, (inner, regrouped.other(inner)))
    B = _sliced(rewriter, B, None, _spaced(B.shape[1], SAMPLED_SIDE))
    if other.how is How.INVERSE and other.node:
        factors = rewriter.traits.factorised.get(other.node) or rewriter.plain(FACTORISE, other.node)
        limit, is_flipped = rewriter.literal(MOST_CANCELLED_IN_EACH), rewriter.literal(other.axes[0] == inner)
        return rewriter.make(SOLVE_KEEPS_DIGITS, factors, B, limit, is_flipped)
    A = building.along(other, (other.other(inner) if len(other.axes) == 2 else UNIT, inner))
    return _product_keeps_digits(rewriter, expansion.opened, A, B)


def _product_keeps_digits(rewriter: Rewriter, opened: Container[Node], A: Node, B: Node) -> Node:
    """A sample must not be far below what its terms would add up to with random signs."""
    make = rewriter.make
    with rewriter.searching(Daring.SAFE):
        A = _sampled(rewriter, opened, A, _spaced(A.shape[0], SAMPLED_SIDE), None)
        B = _sampled(rewriter, opened, B, None, _spaced(B.shape[1], SAMPLED_SIDE))
    squares = make(SUM, make(SQUARE, make(MATMUL, A, B)))
    terms = make(SUM, make(MATMUL, make(SQUARE, A), make(SQUARE, B)))
    return _is_within(rewriter, MOST_CANCELLED_IN_EACH**2, squares, terms)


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
        return is_shifted and bool(tensors[0].facts.sparse) and node in expansion.unmasked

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


def _samples(expansion: Expansion, whole: Node) -> list[tuple[Part, Part]]:
    """A vector that is repeated may cancel in one line alone, so each line is sampled.

    An outer product may repeat a vector too, and a product with a sparse factor may, as of group means.
    """
    rows, cols = whole.shape
    summands = [summand for _, summand in expansion.summands(whole) if rank_of(whole) == 2]
    shapes = {summand.shape for summand in summands}
    few = SAMPLED_OF_A_PRODUCT * any(_may_repeat(expansion, summand) for summand in summands)
    down, across = (SAMPLED_LINES if shape in shapes else few for shape in ((1, cols), (rows, 1)))
    samples: list[tuple[Part, Part]] = [(_spaced(rows, down), None)] if down else []
    samples += [(None, _spaced(cols, across))] if across else []
    return samples or [_spaced_cells(whole)]


def _heavy_rows(rewriter: Rewriter, matrices: list[Node]) -> Iterator[Node]:
    """Spaced cells miss most of a sparse or diagonal summand, so its heaviest row is sampled too.

    Two more rows go with it, since one that cancels among many alike does no harm.
    """
    make, is_diagonal = rewriter.make, rewriter.traits.is_diagonal
    for matrix in matrices:
        if is_diagonal(matrix):
            weights = make(ABS, make(DIAG, matrix))
        elif matrix.facts.sparse:
            weights = make(ROW_SUMS, make(ABS, matrix))
        else:
            continue
        third = matrix.shape[0] // 3
        spaced = rewriter.plain(Iota(INT64), *map(rewriter.literal, (third, max(third, 1), 2)))
        yield rewriter.plain(RBIND, rewriter.plain(ArgExtreme(MAXIMUM, 0), weights), spaced)


def _given_summands(expansion: Expansion, whole: Node) -> Summands:
    """The matrices whose cells may be exact, and are not all alike."""

    def is_given(node: Node) -> bool:
        is_rounded = expansion.traits.holds.get(node, 0) & Holds.PRODUCT and not node.facts.sparse
        return rank_of(node) == 2 and not (is_rounded or is_constant(node))

    def is_constant(node: Node) -> bool:
        tensors = [source for source in node.inputs if source.facts.cells > 1]
        return node.op is BROADCAST or (node.op.is_cellwise and [x.op for x in tensors] == [BROADCAST])

    return [(sign, summand) for sign, summand in expansion.summands(whole) if is_given(summand)]


def _may_be_exact(expansion: Expansion, whole: Node) -> bool:
    """Whether two of its summands may cancel with no loss as it is written."""

    def is_rounded(node: Node) -> bool:
        is_product = expansion.traits.holds.get(node, 0) & Holds.PRODUCT and node.shape == whole.shape
        return bool(is_product) and not (node.facts.sparse or _may_repeat(expansion, node))

    return sum([not is_rounded(summand) for _, summand in expansion.summands(whole)]) > 1


def _may_repeat(expansion: Expansion, summand: Node) -> bool:
    """Any other product is rounded as written, and so has lost the digits that distributing would."""
    node = summand
    while (node := expansion.traits.written.get(node, node)).op in (TRANSPOSE, NEGATE):
        node = node.inputs[0]
    if node.op is MATMUL:
        return node.inputs[0].shape[1] == 1 or any(source.facts.sparse for source in node.inputs)
    return node.op is MULTIPLY and rank_of(node) > max(map(rank_of, node.inputs)) == 1


def _spaced_cells(whole: Node) -> tuple[Part, Part]:
    count = SAMPLED_SIDE if rank_of(whole) == 2 else SAMPLED_SIDE**2
    return _spaced(whole.shape[0], count), _spaced(whole.shape[1], count)


def _spaced(size: int, count: int) -> Part:
    step = size // count
    return range(step // 2, size, step)[:count] if step > 1 else None


def _sampled(rewriter: Rewriter, opened: Container[Node], whole: Node, rows: Part, cols: Part) -> Node:
    """Some of its cells, computed from as little as can be."""
    make, written = rewriter.make, rewriter.traits.written

    def part(node: Node, rows: Part, cols: Part, depth: int) -> Node:
        rows, cols = [cut if size > 1 else None for cut, size in zip((rows, cols), node.shape)]
        if rows is cols is None:
            return node
        source = written.get(node, node)
        op, inputs = source.op, source.inputs
        is_unstored = node in opened or (rank_of(node) == 2 and node not in rewriter.estimator.kept)
        if is_unstored and depth < DEEPEST_SAMPLED:
            if op is TRANSPOSE:
                return rewriter.transposed(part(inputs[0], cols, rows, depth))
            if op is MATMUL:
                return make(
                    op, part(inputs[0], rows, None, depth + 1), part(inputs[1], None, cols, depth + 1)
                )
            if isinstance(op, Cellwise):
                return make(op, *[part(each, rows, cols, depth + 1) for each in inputs])
            if op is BROADCAST:
                sizes = map(rewriter.literal, map(_count, (rows, cols), node.shape))
                return make(op, part(inputs[0], rows, cols, depth), *sizes)
            if op is SOLVE and cols:
                return part(make(op, inputs[0], part(inputs[1], None, cols, depth + 1)), rows, None, depth)
        return rewriter.simplify(_sliced(rewriter, node, rows, cols))

    return part(whole, rows, cols, 0)


def _sliced(rewriter: Rewriter, node: Node, rows: Part, cols: Part) -> Node:
    """Listed places go with all of the other axis."""
    if isinstance(rows, Node):
        return rewriter.plain(Gather((0,)), node, rows)
    if isinstance(cols, Node):
        return rewriter.plain(Gather((1,)), node, rewriter.transposed(cols))
    if rows is cols is None:
        return node
    window = [number for cut in (rows, cols) for number in ((cut.start, len(cut)) if cut else (None, None))]
    steps = tuple([cut.step if cut else 1 for cut in (rows, cols)])
    return rewriter.plain(Slice(steps), node, *map(rewriter.literal, window))


def _count(part: Part, size: int) -> int:
    return part.facts.cells if isinstance(part, Node) else len(part or range(size))


def _long_way(rewriter: Rewriter, root: Node, opened: Set[Node], factors: Container[Node]) -> LongWay:
    """The root as it was written, and the values that it starts from, which are stored in any case."""
    written = rewriter.traits.written
    given: dict[Node, None] = {}
    inside, pending = {root}, [root]
    while pending:
        for source in written.get(node := pending.pop(), node).inputs:
            if source in inside or source.is_literal:
                continue
            has_room = len(inside) < len(opened) + MOST_RECOMPUTED
            if source.inputs and (
                source in opened or (has_room and _is_recomputed(rewriter, source, source in factors))
            ):
                inside.add(source)
                pending.append(source)
            else:
                given[source] = None
    build, new = Builder(), dict[Node, Node]()
    # The variables of a long way may themselves be numbered operands.
    names = {
        node.name if node.name and not node.name.startswith(OPERAND) else f"{OPERAND}{place}": node
        for place, node in enumerate(given)
    }
    for name, node in names.items():
        new[node] = build.variable(name, node.facts)
    for node in sorted(inside, key=lambda node: (written.get(node) or node).serial):
        source = written.get(node, node)
        new[node] = build.add(source.op, *[new.get(x) or build.literal(x.value) for x in source.inputs])
    return build.finish({VALUE: new[root]}).flat(bare=True), names


def _is_recomputed(rewriter: Rewriter, node: Node, is_factor: bool) -> bool:
    """Whether the quick way may never store it."""
    source = rewriter.traits.written.get(node, node)
    is_simple = source.op.is_cellwise or source.op is MATMUL or isinstance(source.op, View | Reduce)
    is_stored = node in rewriter.estimator.kept or (
        is_factor and rank_of(node) < 2 and not node.op.is_cellwise
    )
    return is_simple and not is_stored
