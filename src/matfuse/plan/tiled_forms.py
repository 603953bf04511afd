"""How a node is computed a tile of rows at a time, which follows from its index maps."""

from __future__ import annotations

from typing import NamedTuple

from matfuse.ir import Facts, Kind, Node, Operator
from matfuse.ir.index_maps import WHOLE
from matfuse.ops.core.arithmetic import MULTIPLY
from matfuse.ops.core.contract import MATMUL, PRODUCTS
from matfuse.ops.core.decode import DECODE
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import COMPACT, TRANSPOSE, View
from matfuse.plan.cost import CELLS_IN_CACHE

HALF = "e"  # the code of float16, for which kernels have no type


class Operand(NamedTuple):
    node: Node
    tiled: bool  # read one tile of rows at a time; otherwise whole
    flipped: bool = False  # the operator takes its transpose, which is never stored


class TiledForm(NamedTuple):
    rows: int  # the size of the axis that is cut into tiles, which is the first of each tiled operand
    operands: tuple[Operand, ...]
    fold: Cellwise | None  # if that axis is reduced: what combines the results of two tiles


def is_sparse(node: Node) -> bool:
    """Whether kernels hold it by its non-zeros. They never do for a column."""
    return bool(node.facts.sparse) and node.shape[1] > 1


def tiled_form(node: Node) -> TiledForm | None:
    """None unless a kernel can hold the node, and its result either stacks or folds from tile to tile."""
    if not (can_fuse(node) and all(map(_is_numeric, [source.facts for source in node.inputs]))):
        return None
    op, inputs = _tiled_product(node) if node.op is MATMUL else (node.op, node.inputs)
    maps = op.index_maps(node.facts, *[source.facts for source in inputs]) if op else None
    if maps is None:
        return None
    letter = next(filter(None, maps.inputs))[0]
    if letter == WHOLE or letter in maps.output[1:]:
        return None
    lengths = [source.shape[0] if word[:1] == letter else 0 for source, word in zip(inputs, maps.inputs)]
    operands = [
        Operand(source, length == max(lengths), source is not written)
        for source, written, length in zip(inputs, node.inputs, lengths)
    ]
    return TiledForm(max(lengths), tuple(operands), None if letter in maps.output else maps.combine)


def can_fuse(node: Node) -> bool:
    """Whether the tile program has an instruction for it."""
    op, facts = node.op, node.facts
    if not node.inputs or facts.is_opaque or facts.dtype.char == HALF:
        return False
    if isinstance(op, Cellwise):  # complex cells are never compiled, but run in tiles all the same
        return facts.is_tensor and bool(op.fusable) and facts.dtype.kind in op.fusable + "c"
    if isinstance(op, View):
        X, *numbers = node.inputs
        is_affine = op is not COMPACT and op.gives_strides
        return is_affine and not X.facts.sparse and all(number.is_literal for number in numbers)
    if isinstance(op, Reduce):
        return len(op.axes or ()) < 2
    if op is DECODE:
        return node.inputs[0].facts.encoding == "compressed"
    return op is MATMUL and not facts.sparse


def absorbing_transposes(node: Node) -> tuple[Operator, tuple[Node, ...]]:
    """The node's operator and inputs, where a product reads a transposed factor as it is stored."""
    if node.op is not MATMUL:
        return node.op, node.inputs
    flip_a, flip_b = (source.op is TRANSPOSE for source in node.inputs)
    return PRODUCTS[flip_a, flip_b], tuple([_unflipped(source) for source in node.inputs])


def is_symmetric(product: TiledForm) -> bool:
    """Whether a sum over rows is `t(X) %*% X`, perhaps with a weight for each row: half of it is enough."""
    A, B = (operand.node for operand in product.operands)

    def unweighted(side: Node) -> set[Node]:
        if side.op is not MULTIPLY:
            return {side}
        return {side} | {X for X, weight in (side.inputs, side.inputs[::-1]) if weight.shape[1] == 1}

    shared = unweighted(A) & unweighted(B)
    return not (is_sparse(A) or is_sparse(B)) and any(X.shape == A.shape == B.shape for X in shared)


def _tiled_product(product: Node) -> tuple[Operator | None, tuple[Node, ...]]:
    """As `ki,kj->ij` each tile of both factors adds a term. As `ik,kj->ij` each gives some of the rows."""
    left, right = product.inputs
    if left.op is TRANSPOSE:
        A = left.inputs[0]
        is_small = product.facts.cells <= CELLS_IN_CACHE or (1 in product.shape and A.shape[0] > 1)
        if is_sparse(A) != is_sparse(right) or (is_small and not is_sparse(A)):
            return PRODUCTS[True, False], (A, right)
    if is_sparse(right) or (left.op is TRANSPOSE and is_sparse(left)):
        return None, ()
    return PRODUCTS[False, right.op is TRANSPOSE], (left, _unflipped(right))


def _unflipped(factor: Node) -> Node:
    return factor.inputs[0] if factor.op is TRANSPOSE else factor


def _is_numeric(facts: Facts) -> bool:
    if facts.is_tensor:
        return not facts.is_opaque and facts.cells > 0 and facts.dtype.char != HALF
    return facts.scalar_type not in (None, str) or facts.kind is Kind.NOTHING
