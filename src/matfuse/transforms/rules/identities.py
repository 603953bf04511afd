"""Identities: operations that do nothing, or less than they seem to."""

from collections.abc import Iterator

from matfuse.ir import Kind, Node
from matfuse.ops.core.arithmetic import (
    ABS,
    AND,
    AT_LEAST,
    AT_MOST,
    DIVIDE,
    EQUAL,
    GREATER,
    IF_ELSE,
    IS_INFINITE,
    IS_NAN,
    LESS,
    NOT,
    OR,
    POWER,
    SQRT,
    UNEQUAL,
    XOR,
)
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import AGGREGATES, Axis, Reduce
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import BROADCAST, TRANSPOSE
from matfuse.transforms.patterns import Apply
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    Column,
    Matrix,
    Number,
    Operand,
    Row,
    as_matrix,
    as_scalar,
    diag,
    is_cellwise_matrix,
    t,
)

COMPARISONS = (EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST)
GIVE_ZERO_OR_ONE = frozenset({*COMPARISONS, AND, OR, XOR, NOT, IS_NAN, IS_INFINITE})
SMALL_EXPRESSION = 8


class Mask(Matrix):
    """A matrix made by a comparison or a logical operator."""

    @staticmethod
    def admits(node: Node) -> bool:
        return node.op in GIVE_ZERO_OR_ONE and Matrix.admits(node)


@rule(ALWAYS, example="R = (A + 0) * 1 / 1 - 0")
def neutral_element(X: Matrix, x: Operand) -> Iterator[Rewrite]:
    """A scalar keeps its `+ 0`, which turns -0.0 into 0.0, and any factor that changes its type."""
    yield Rewrite(X + 0, becomes=X)
    yield Rewrite(x - 0, becomes=x)
    yield Rewrite(x * 1, becomes=x)
    yield Rewrite(x / 1, becomes=x)


@rule(ALWAYS, example="R = -(-A)")
def double_negation(x: Operand) -> Rewrite:
    """Two changes of sign are none."""
    return Rewrite(-(-x), becomes=x)  # noqa: B002


@rule(ALWAYS, example="R = A - (-B) + (0 - C)")
def negation(X: Matrix, y: Operand, Y: Matrix) -> Iterator[Rewrite]:
    """A change of sign joins the sum beside it."""
    yield Rewrite(0 - X, becomes=-X)
    yield Rewrite(X * -1, becomes=-X)
    yield Rewrite(y + -X, becomes=y - X)
    yield Rewrite(y - -X, becomes=y + X)
    yield Rewrite(-(X - Y), becomes=Y - X)


@rule(ALWAYS, example="R = (A + B) * (A + B)")
def square(X: Matrix) -> Rewrite:
    """Other rules then need to know only one spelling."""
    return Rewrite(X * X, becomes=X**2)


@rule(ALWAYS, example="R = (-A) ^ 2 + abs(abs(B))")
def sign_ignored(X: Matrix) -> Iterator[Rewrite]:
    """Squares and magnitudes do not depend on the sign."""
    yield Rewrite((-X) ** 2, becomes=X**2)
    yield Rewrite(Apply(ABS, X) ** 2, becomes=X**2)
    yield Rewrite(Apply(ABS, -X), becomes=Apply(ABS, X))
    yield Rewrite(Apply(ABS, Apply(ABS, X)), becomes=Apply(ABS, X))


@rule(ALWAYS, example="R = t(t(A)) + B")
def double_transpose(X: Matrix, v: Column) -> Iterator[Rewrite]:
    """Transposing twice, or transposing a diagonal matrix, changes nothing."""
    yield Rewrite(t(t(X)), becomes=X)
    yield Rewrite(t(diag(v)), becomes=diag(v))


@rule(ALWAYS, example="R = A * as.scalar(as.matrix(sum(B)))")
def cast_and_back(s: Number) -> Rewrite:
    """A double comes back from a 1 x 1 matrix as it was."""
    return Rewrite(as_scalar(as_matrix(s)), becomes=s)


@rule(ALWAYS, example="R = (A > 0) ^ 2")
def power_of_mask(M: Mask) -> Iterator[Rewrite]:
    """Zero and one are their own squares and magnitudes."""
    yield Rewrite(M**2, becomes=M)
    yield Rewrite(Apply(ABS, M), becomes=M)
    yield Rewrite(Apply(NOT, Apply(NOT, M)), becomes=M)


@procedure(ALWAYS, Cellwise, over=GIVE_ZERO_OR_ONE, example="R = ((A > 0) == 1) + ((B != 0) == 0)")
def comparison_of_comparison(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """Comparing zeros and ones with a constant keeps or flips them: `(A > 1) == 0` is `!(A > 1)`.

    It is never `A <= 1`, which differs at NaN.
    """
    masks = [source for source in node.inputs if Mask.admits(source)]
    if node.op in COMPARISONS and len(masks) == 1 and any(source.is_literal for source in node.inputs):
        assert isinstance(node.op, Cellwise)
        table = [node.op.at(*[bit if n is masks[0] else n.value for n in node.inputs]) for bit in (0, 1)]
        if table == [0, 1]:
            yield lambda: masks[0]
        elif table == [1, 0]:
            yield lambda: rewriter.make(NOT, masks[0])


@procedure(ALWAYS, IF_ELSE, example="R = ifelse(nrow(A) > 1, A, B)")
def constant_choice(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`ifelse` with a constant test is one of its operands, if the other cannot fail."""
    test, yes, no = node.inputs
    if test.is_literal and type(test.value) is not str:
        chosen, dropped = (yes, no) if test.value else (no, yes)
        if _cannot_fail(dropped):
            yield lambda: chosen


@rule(ALWAYS, example="R = rowSums(x) + colMaxs(t(y)) %*% x")
def aggregate_of_one_cell(v: Column, r: Row) -> Iterator[Rewrite]:
    """Each row of a column, and each column of a row, is a single cell."""
    for (_, axis), op in AGGREGATES.items():
        if axis is not Axis.ALL:
            vector = v if axis is Axis.ROW else r
            yield Rewrite(Apply(op, vector), becomes=vector)


@procedure(
    ALWAYS,
    Cellwise,
    over=[BROADCAST, MATMUL],
    example="R = A - matrix(1, nrow(A), 1) %*% colMeans(A)",
    general=True,
)
def broadcast_instead_of_copies(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A constant matrix, or a vector repeated by a product with ones, is broadcast and never formed."""
    if node.facts.is_tensor and node.facts.cells:
        for position, source in enumerate(node.inputs):
            if repeated := _repeated(source):
                inputs = (*node.inputs[:position], repeated, *node.inputs[position + 1 :])
                yield lambda inputs=inputs: rewriter.make(node.op, *inputs)  # type: ignore[misc]


@procedure(ALWAYS, Cellwise, example="R = exp(A * B) + B * A")
def commuted_twin(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`B * A` is the `A * B` that is computed anyway, and so for every operator that commutes."""
    if node.op.commutes and node.facts.is_matrix:
        twin = rewriter.existing(node.op, *node.inputs[::-1])
        if twin:
            yield lambda: twin


@rule(ALWAYS, example="R = x ^ -0.5 + y ^ -2")
def cheap_power(X: Matrix) -> Iterator[Rewrite]:
    """A square root or a division takes a tenth of the time of a general power."""
    inverse_root = Apply(IF_ELSE, Apply(IS_INFINITE, X), 0, Apply(DIVIDE, 1, Apply(SQRT, X)))  # -Inf gives 0
    yield Rewrite(Apply(POWER, X, -0.5), becomes=inverse_root)
    yield Rewrite(Apply(POWER, X, -2), becomes=Apply(DIVIDE, 1, X**2))


@procedure(ALWAYS, Update, example="R = A; R[1:nrow(A), ] = B + C", general=True)
def whole_assignment(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """Assigning to all of a matrix, as a vectorised loop often does, needs no copy."""
    target, value, *bounds = node.inputs
    if all(bound.facts.kind is Kind.NOTHING for bound in bounds) and _cannot_fail(target):
        yield lambda: value


def _repeated(node: Node) -> Node | None:
    if node.op is BROADCAST:
        return node.inputs[0] if Number.admits(node.inputs[0]) or node.inputs[0].facts.is_tensor else None
    if node.op is MATMUL and node.inputs[0].shape[1] == 1 and node.facts.dtype.kind != "c":
        for ones, vector in (node.inputs, node.inputs[::-1]):
            if ones.op is BROADCAST and ones.inputs[0].value == 1:
                return vector
    return None


def _cannot_fail(node: Node) -> bool:
    seen, pending = {node}, [node]
    while pending and len(seen) <= SMALL_EXPRESSION:
        part = pending.pop()
        is_total = (
            part.op in (MATMUL, TRANSPOSE, BROADCAST)
            or isinstance(part.op, Reduce)
            or is_cellwise_matrix(part)
        )
        if part.inputs and not is_total:
            return False
        pending += set(part.inputs) - seen
        seen.update(part.inputs)
    return not pending
