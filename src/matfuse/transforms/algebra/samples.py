"""Which cells of a sum are sampled to see whether it cancels, and computing only those."""

from __future__ import annotations

from collections.abc import Container
from functools import partial

from matfuse.ir import Node
from matfuse.ir.facts import INT64
from matfuse.ops.core.arg_extreme import ArgExtreme
from matfuse.ops.core.arithmetic import (
    ABS,
    MAXIMUM,
    MULTIPLY,
    NEGATE,
)
from matfuse.ops.core.concat import RBIND
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.gather import Gather
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import ROW_SUMS
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, Slice
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.linalg.solvers import SOLVE
from matfuse.transforms.algebra.terms import Expansion
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import Holds, rank_of

SAMPLED_SIDE, SAMPLED_LINES, SAMPLED_OF_A_PRODUCT = 8, 16, 2
DEEPEST_SAMPLED = 8

Summands = list[tuple[int, Node]]  # with their signs
Part = range | Node | None  # of an axis. A node is a column of places, and None is all of it
Sample = tuple[Part, Part]


def samples_of_sum(expansion: Expansion, whole: Node) -> list[tuple[Summands, Sample]]:
    """Spaced cells miss most of a sparse or diagonal summand, so its heaviest row is sampled too."""
    rewriter, summands = expansion.rewriter, expansion.summands(whole)
    samples = [(summands, each) for each in _spaced_samples(expansion, whole)]
    is_diagonal, given = rewriter.traits.is_diagonal, given_summands(expansion, whole)
    given.sort(key=lambda each: (not is_diagonal(each), each.facts.stored))
    if expansion.masks.get(whole) and may_cancel_exactly(expansion, whole):
        masked = partial(_masked, expansion, whole)
        summands = [(sign, masked(summand)) for sign, summand in summands]
        samples.append((summands, spaced_cells(whole)))
        matrices = [(masked(each), is_diagonal(each)) for each in given]
    else:  # the last can cancel only against the others, and a repeated row has samples of its own
        matrices = [(each, is_diagonal(each)) for each in given[:-1]]
        summands = [(sign, each) for sign, each in summands if each.shape != (1, whole.shape[1])]
    heavy = [_heavy_rows(rewriter, each, only) for each, only in matrices if only or each.facts.sparse]
    return samples + [(summands, (rows, None)) for rows in heavy]


def _masked(expansion: Expansion, whole: Node, summand: Node) -> Node:
    rewriter = expansion.rewriter
    for mask, is_flipped in sorted(expansion.masks[whole], key=lambda each: (each[0].serial, each[1])):
        summand = rewriter.plain(MULTIPLY, rewriter.transposed(mask) if is_flipped else mask, summand)
    return summand


def _spaced_samples(expansion: Expansion, whole: Node) -> list[Sample]:
    """A vector that is repeated may cancel in one line alone, so each line is sampled.

    An outer product may repeat a vector too, and a product with a sparse factor may, as of group means.
    """
    rows, cols = whole.shape
    summands = [summand for _, summand in expansion.summands(whole) if rank_of(whole) == 2]
    shapes = {summand.shape for summand in summands}
    few = SAMPLED_OF_A_PRODUCT * any(_may_repeat(expansion, summand) for summand in summands)
    down, across = (SAMPLED_LINES if shape in shapes else few for shape in ((1, cols), (rows, 1)))
    samples: list[Sample] = [(spaced(rows, down), None)] if down else []
    samples += [(None, spaced(cols, across))] if across else []
    return samples or [spaced_cells(whole)]


def _heavy_rows(rewriter: Rewriter, matrix: Node, is_diagonal: bool) -> Node:
    """The heaviest and two more, since one that cancels among many alike does no harm."""
    make, third = rewriter.make, matrix.shape[0] // 3
    weights = make(ABS, make(DIAG, matrix)) if is_diagonal else make(ROW_SUMS, make(ABS, matrix))
    others = rewriter.plain(Iota(INT64), *map(rewriter.literal, (third, max(third, 1), 2)))
    return rewriter.plain(RBIND, rewriter.plain(ArgExtreme(MAXIMUM, 0), weights), others)


def given_summands(expansion: Expansion, whole: Node) -> list[Node]:
    """The matrices whose cells may be exact, and are not all alike."""

    def is_given(node: Node) -> bool:
        is_rounded = expansion.traits.holds.get(node, 0) & Holds.PRODUCT and not node.facts.sparse
        return rank_of(node) == 2 and not (is_rounded or is_constant(node))

    def is_constant(node: Node) -> bool:
        tensors = [source for source in node.inputs if source.facts.cells > 1]
        return node.op is BROADCAST or (node.op.is_cellwise and [x.op for x in tensors] == [BROADCAST])

    return [summand for _, summand in expansion.summands(whole) if is_given(summand)]


def may_cancel_exactly(expansion: Expansion, whole: Node) -> bool:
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


def spaced_cells(whole: Node) -> Sample:
    count = SAMPLED_SIDE if rank_of(whole) == 2 else SAMPLED_SIDE**2
    return spaced(whole.shape[0], count), spaced(whole.shape[1], count)


def spaced(size: int, count: int = SAMPLED_SIDE) -> Part:
    step = size // count
    return range(step // 2, size, step)[:count] if step > 1 else None


def sampled(rewriter: Rewriter, opened: Container[Node], whole: Node, rows: Part, cols: Part) -> Node:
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
        return rewriter.simplify(sliced(rewriter, node, rows, cols))

    return part(whole, rows, cols, 0)


def sliced(rewriter: Rewriter, node: Node, rows: Part, cols: Part) -> Node:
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
