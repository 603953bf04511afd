"""Gathers, and the slices that index maps cannot follow: only the part that is read is computed.

An index outside the matrix is still an error, in the same words.
"""

from collections.abc import Iterator

from matfuse.ir import Kind, Node, Operator
from matfuse.ir.facts import INT64
from matfuse.ir.index_maps import WHOLE
from matfuse.ops.core.arithmetic import EQUAL, KEEP, MULTIPLY
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.gather import Gather, Indexed
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.map import Cast, Cellwise
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.reduce import ROW_SUMS
from matfuse.ops.core.reshape import laid_out
from matfuse.ops.core.view import BROADCAST, COMPACT, TRANSPOSE, Slice
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.linalg.factored import INVERSE_OF, SOLVE_WITH
from matfuse.ops.library.sampled import PRODUCT_CELLS
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import procedure
from matfuse.transforms.rules.vocabulary import IF_CHEAPER


@procedure(IF_CHEAPER, Gather, example="R = np.exp(A @ B.T + x)[np.array([7, 2, -1])]", general=True)
def gather_inwards(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`(A %*% B)[rows, ]` is `A[rows, ] %*% B`. A list of rows enters any operator by its index maps."""
    source, index, *_ = node.inputs
    assert isinstance(node.op, Gather)
    if not (_is_open(source) and node.op.picks_slices(index.shape) and len(node.op.axes) == 1):
        return
    maps = source.index_maps
    if maps is None or (letter := maps.output[node.op.axes[0]]) == WHOLE:
        return
    size = source.shape[node.op.axes[0]]
    axes = [word.find(letter) for word in maps.inputs]
    axes = [axis if axis >= 0 and each.shape[axis] == size else -1 for axis, each in zip(axes, source.inputs)]

    def part(operand: Node, axis: int) -> Node:
        if axis < 0:
            return operand
        sizes = tuple([index.facts.cells if place == axis else 1 for place in range(operand.facts.rank)])
        return rewriter.make(Gather((axis,)), operand, _laid_out(rewriter, index, sizes))

    if max(axes) >= 0:
        yield lambda: rewriter.make(source.op, *map(part, source.inputs, axes))


@procedure(
    IF_CHEAPER, Gather, example="R = np.exp(U @ V.T + x).T[np.arange(9), np.arange(9) * 2]", general=True
)
def cells_inwards(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """Single cells are taken before cellwise work and transposes. Each cell of a product is a dot product."""
    source, *indices = node.inputs
    assert isinstance(node.op, Gather)
    axes = node.op.axes
    if not _is_open(source) or (len(axes) == 1 and node.op.picks_slices(indices[0].shape)):
        return
    if isinstance(source.op, Cellwise) and all(source.shape[axis] > 1 for axis in axes):
        yield lambda: rewriter.make(source.op, *[_part(rewriter, node, each) for each in source.inputs])
    elif source.op is TRANSPOSE:
        yield lambda: rewriter.make(Gather((0, 1)), source.inputs[0], *_places(rewriter, node)[::-1])
    elif source.op is MATMUL and (node.shape[1] == 1 or not any(n.facts.sparse for n in source.inputs)):
        yield lambda: _product_cells(rewriter, *source.inputs, *_places(rewriter, node))


@procedure(
    IF_CHEAPER,
    Primitive,
    over=[INVERSE_OF],
    example="P = inv(A); Q = inv(B); R = P[, 2:4] + t(Q[5, ])",
)
def part_of_inverse(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A few columns or rows of an inverse are a solve for the same columns of the identity."""
    source = node.inputs[0]
    if not (isinstance(node.op, Slice | Gather) and source.op is INVERSE_OF and node.facts.cells):
        return

    def solved(axis: int) -> Node:
        """The lines along the other axis in which the wanted cells lie, as columns."""
        wanted = _laid_out(rewriter, places[axis], (1, places[axis].facts.cells))
        is_wanted = rewriter.make(EQUAL, _counted(rewriter, source, 0), wanted)
        (F,) = source.inputs
        options = rewriter.literal(axis == 0), rewriter.literal("inv")
        return rewriter.make(SOLVE_WITH, F, rewriter.make(Cast(source.facts.dtype), is_wanted), *options)

    def by_lines(axis: int) -> Node:
        lines, count = solved(axis), places[axis].facts.cells
        if places[1 - axis] is _counted(rewriter, source, 1 - axis) and places[axis].shape[1 - axis] == 1:
            return lines if axis else rewriter.make(TRANSPOSE, lines)
        which = _laid_out(rewriter, _iota(rewriter, count), places[axis].shape)
        return rewriter.make(Gather((0, 1)), lines, places[1 - axis], which)

    places = [_part(rewriter, node, _counted(rewriter, source, axis)) for axis in (0, 1)]
    if min(source.shape) > 1:
        yield lambda: by_lines(int(places[1].facts.cells <= places[0].facts.cells))


@procedure(IF_CHEAPER, Primitive, over=[DIAG], example="D = diag(exp(x)); R = D[2:9, 4:6]")
def part_of_diagonal(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A part of `diag(v)` is `v` where the row is the column. A square on the diagonal is diagonal itself."""
    source, *window = node.inputs
    if not (isinstance(node.op, Slice | Gather) and source.op is DIAG and min(source.shape) > 1):
        return

    def masked() -> Node:
        places = [_part(rewriter, node, _counted(rewriter, source, axis)) for axis in (0, 1)]
        is_on_it = rewriter.make(Cast(source.facts.dtype), rewriter.make(EQUAL, *places))
        return rewriter.make(KEEP, is_on_it, _part(rewriter, node, source.inputs[0]))

    is_square = isinstance(node.op, Slice) and window[:2] == window[2:] and len(set(node.op.steps)) == 1
    if is_square and node.facts.cells:
        yield lambda: rewriter.make(DIAG, _part(rewriter, node, source.inputs[0]))
    else:
        yield masked


@procedure(
    IF_CHEAPER, Slice, over=[BROADCAST], example="P = matrix(sum(x), 300, 200); R = P[2:9, 4:6]", general=True
)
def part_of_broadcast(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A slice of a repeated value is that value, repeated less often."""
    source, *window = node.inputs
    if source.op is BROADCAST and all(bound.is_leaf for bound in window):  # any other may be a check
        sizes = map(rewriter.literal, node.shape)
        yield lambda: rewriter.make(BROADCAST, _part(rewriter, node, source.inputs[0]), *sizes)


def _is_open(source: Node) -> bool:
    """Whether a gather may enter it. Another gather would no longer check all of its indices."""
    is_closed = source.op is COMPACT or isinstance(source.op, Slice | Indexed)
    return bool(source.inputs and source.facts.cells) and not (is_closed or source.facts.is_opaque)


def _part(rewriter: Rewriter, taken: Node, operand: Node) -> Node:
    """What a slice or a gather takes of an operand that broadcasts to its source. It may still broadcast."""
    source, *window = taken.inputs
    if not operand.facts.is_tensor:
        return operand
    is_whole = [mine == theirs for mine, theirs in zip(operand.shape, source.shape)]
    if isinstance(taken.op, Gather):
        indices = {axis: index for axis, index in zip(taken.op.axes, window) if is_whole[axis]}
        return rewriter.make(Gather(tuple(indices)), operand, *indices.values()) if indices else operand
    assert isinstance(taken.op, Slice)
    window = [bound if is_whole[at // 2] else rewriter.literal(None) for at, bound in enumerate(window)]
    steps = tuple([step if is_cut else 1 for step, is_cut in zip(taken.op.steps, is_whole)])
    if all(bound.facts.kind is Kind.NOTHING for bound in window):
        return operand
    return rewriter.make(Slice(steps), operand, *window)


def _places(rewriter: Rewriter, gather: Node) -> list[Node]:
    """The row and the column of each cell that is gathered from a matrix. They broadcast together."""
    assert isinstance(gather.op, Gather)
    source, *indices = gather.inputs
    given = dict(zip(gather.op.axes, indices))
    return [given.get(axis) or _counted(rewriter, source, axis) for axis in (0, 1)]


def _counted(rewriter: Rewriter, X: Node, axis: int) -> Node:
    """The positions along one axis of a matrix, as a column or as a row."""
    column = _iota(rewriter, X.shape[axis])
    return rewriter.plain(TRANSPOSE, column) if axis else column


def _iota(rewriter: Rewriter, count: int) -> Node:
    return rewriter.plain(Iota(INT64), *map(rewriter.literal, (0, 1, count)))


def _laid_out(rewriter: Rewriter, X: Node, sizes: tuple[int, ...]) -> Node:
    def apply(op: Operator, X: Node, *numbers: int) -> Node:
        return rewriter.make(op, X, *map(rewriter.literal, numbers))

    laid: Node = laid_out(apply, X, sizes)
    return laid


def _product_cells(rewriter: Rewriter, A: Node, B: Node, rows: Node, cols: Node) -> Node:
    V = rewriter.transposed(B)
    if not (A.facts.sparse or B.facts.sparse):
        return rewriter.make(PRODUCT_CELLS, A, V, rows, cols)
    picked = rewriter.make(Gather((0,)), A, rows), rewriter.make(Gather((0,)), V, cols)
    return rewriter.make(ROW_SUMS, rewriter.make(MULTIPLY, *picked))
