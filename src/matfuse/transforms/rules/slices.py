"""Slices, diagonals and traces, pushed into the work whose result they mostly discard."""

from collections.abc import Iterator
from typing import NamedTuple

from matfuse.ir import Kind, Node
from matfuse.ir.index_maps import WHOLE
from matfuse.ops.core.view import COMPACT, TRANSPOSE, Slice
from matfuse.ops.library.diagonals import DIAG, TRACE
from matfuse.transforms.patterns import Apply
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    ALWAYS,
    IF_CHEAPER,
    Column,
    Matrix,
    diag,
    is_cellwise_matrix,
    is_wide_and_tall,
    t,
    total,
)


class Cut(NamedTuple):
    """What a slice takes of one axis."""

    start: Node
    length: Node
    step: int
    size: int  # of the whole axis

    @property
    def is_partial(self) -> bool:
        return self.length.facts.kind is not Kind.NOTHING


@procedure(IF_CHEAPER, Slice, example="P = exp(A %*% t(B)) + x; R = P[2, 3:5]", general=True)
def slice_inwards(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`(A %*% B)[i, j]` is `A[i, ] %*% B[, j]`. A slice enters any operator by way of its index maps.

    An index outside the matrix is still an error, in the same words.
    """
    source, *window = node.inputs
    maps = source.index_maps if source.inputs and source.facts.cells and not source.facts.is_opaque else None
    if maps is None or source.op is COMPACT or isinstance(source.op, Slice):
        return
    assert isinstance(node.op, Slice)
    whole = Cut(rewriter.literal(None), rewriter.literal(None), 1, 0)
    cuts = [*map(Cut, window[::2], window[1::2], node.op.steps, source.shape)]
    by_letter = {letter: cut for letter, cut in zip(maps.output, cuts) if letter != WHOLE and cut.is_partial}

    def part(operand: Node, cuts: list[Cut]) -> Node:
        if not any(cut.is_partial for cut in cuts):
            return operand
        window = [number for cut in cuts for number in (cut.start, cut.length)]
        return rewriter.make(Slice(tuple([cut.step for cut in cuts])), operand, *window)

    def operand_part(operand: Node, word: str) -> Node:
        cuts = [by_letter.get(letter, whole) for letter in word]
        return part(operand, [cut if cut.size == size else whole for cut, size in zip(cuts, operand.shape)])

    def build() -> Node:
        smaller = rewriter.make(source.op, *map(operand_part, source.inputs, maps.inputs))
        return part(
            smaller, [whole if letter in by_letter else cut for letter, cut in zip(maps.output, cuts)]
        )

    if by_letter:
        yield build


@rule(ALWAYS, example="R = diag(t(A)) + diag(diag(x))")
def diagonal_unchanged(A: Matrix, v: Column) -> Iterator[Rewrite]:
    """Neither a transpose nor the zeros around it change a diagonal."""
    yield Rewrite(diag(t(A)), becomes=diag(A), when=[is_wide_and_tall(A)])
    yield Rewrite(diag(diag(v)), becomes=v)


@procedure(IF_CHEAPER, DIAG, example="R = diag(exp(A %*% B) + t(x))")
def diagonal_of_cellwise(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`diag(A op B)` is `diag(A) op diag(B)`. A vector that broadcasts is its own diagonal."""
    (source,) = node.inputs

    def diagonal(operand: Node) -> Node:
        if operand.shape[1] == 1:
            return operand
        return rewriter.make(TRANSPOSE if operand.shape[0] == 1 else DIAG, operand)

    if is_cellwise_matrix(source) and source.shape[1] > 1:
        yield lambda: rewriter.make(source.op, *map(diagonal, source.inputs))


@rule(IF_CHEAPER, example="R = A * trace(exp(A %*% B / 99))")
def trace_as_sum(A: Matrix) -> Rewrite:
    """The rule for the diagonal of cellwise work then applies."""
    return Rewrite(Apply(TRACE, A), becomes=total(diag(A)), when=[is_wide_and_tall(A)])
