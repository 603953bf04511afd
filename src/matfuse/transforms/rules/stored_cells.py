"""Functions that no kernel can hold, kept to the stored cells of a sparse matrix."""

from collections.abc import Iterator

from matfuse.ir import Node
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import IF_ELSE, UNEQUAL
from matfuse.ops.core.composed import Composed, Step
from matfuse.ops.core.map import Cast, Cellwise
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import procedure
from matfuse.transforms.rules.vocabulary import ALWAYS

MOST_STEPS = 24


@procedure(
    ALWAYS,
    Cellwise,
    example="R = scipy.special.gammaln(S + 1).sum() + scipy.special.gammaln(S + 2.5).sum()",
    general=True,
)
def function_of_stored_cells(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """`f(S)`, for a sparse `S` and any scalars, is computed at the stored cells and once at 0.

    If `f(0)` is 0 the result is sparse. Otherwise it is `ifelse(S != 0, f(S), f(0))`, and a kernel that sums
    that visits only the stored cells.
    """
    facts = node.facts
    if not facts.is_matrix or facts.sparse or facts.dtype.kind != "f" or not (found := _expression(node)):
        return
    S, maps = found
    if not any(map(_is_unfusable, maps)):
        return
    scalars = list(dict.fromkeys(n for each in maps for n in each.inputs if not n.facts.is_tensor))
    places = {each: place for place, each in enumerate([S, *scalars, *maps])}
    steps = tuple([_step(each, places) for each in maps])
    zero = rewriter.literal(0.0 if S.facts.dtype == FLOAT64 else S.facts.dtype.type(0))
    at_zero = rewriter.plain(Composed(steps, 1 + len(scalars), False), zero, *scalars)

    def stored() -> Node:
        return rewriter.plain(Composed(steps, 1 + len(scalars), True), S, *scalars)

    def everywhere() -> Node:
        test = S
        if S.facts.dtype != facts.dtype:
            test = rewriter.plain(Cast(facts.dtype), rewriter.plain(UNEQUAL, S, zero))
        return rewriter.plain(IF_ELSE, test, stored(), at_zero)

    if at_zero.value == 0:
        yield stored
    elif _is_unfusable(node):
        yield everywhere


def _expression(node: Node) -> tuple[Node, list[Node]] | None:
    """The one sparse matrix that the node is a function of, and the maps from that to it, in order."""
    leaves, maps, pending = set[Node](), {node}, [node]
    while pending:
        for source in pending.pop().inputs:
            if not source.facts.is_tensor or source in maps:
                continue
            if source.shape != node.shape or len(maps) > MOST_STEPS:
                return None
            if _is_of_one_matrix(source):
                maps.add(source)
                pending.append(source)
            elif source.facts.sparse:
                leaves.add(source)
            else:
                return None
    return (leaves.pop(), sorted(maps, key=lambda each: each.serial)) if len(leaves) == 1 else None


def _is_of_one_matrix(node: Node) -> bool:
    """Whether to look into it. A sparse function of several matrices is itself the one sparse matrix."""
    tensors = {source for source in node.inputs if source.facts.is_tensor}
    return isinstance(node.op, Cellwise) and (len(tensors) == 1 or not node.facts.sparse)


def _is_unfusable(node: Node) -> bool:
    return isinstance(node.op, Cellwise) and not node.op.fusable


def _step(node: Node, places: dict[Node, int]) -> Step:
    assert isinstance(node.op, Cellwise)
    return Step(node.op, tuple([places[source] for source in node.inputs]), node.facts.dtype)
