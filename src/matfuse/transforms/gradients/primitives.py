"""The pullbacks of the primitives. `g` is the adjoint, which may only broadcast to its node's sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matfuse.frontends.numpy import nodes
from matfuse.frontends.numpy.nodes import AS_FLOAT, Recorded
from matfuse.frontends.numpy.operators import WATCHED
from matfuse.ir import Facts, Kind, Operator
from matfuse.ir.facts import FLOAT64, broadcast_size
from matfuse.ops.core.arithmetic import ABS, ADD, EQUAL, KEEP, MULTIPLY, NEGATE
from matfuse.ops.core.basics import AS_MATRIX, AS_SCALAR
from matfuse.ops.core.concat import Concat
from matfuse.ops.core.contract import BATCHED_MATMUL, MATMUL
from matfuse.ops.core.gather import Gather, Scatter
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.map import Cast, Cellwise, Ufunc
from matfuse.ops.core.pad import PAD
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.reshape import Reshape, laid_out
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import BROADCAST, COMPACT, TRANSPOSE, Slice, Transpose
from matfuse.ops.library.casts import AS_DOUBLE
from matfuse.ops.library.compression.compress import COMPRESS, DECOMPRESS
from matfuse.ops.library.diagonals import DIAG, TRACE
from matfuse.ops.library.sampled import SPARSE_ZEROS
from matfuse.transforms.gradients.rules import Gain, Piece, equivalent, no_rule, pullback
from matfuse.transforms.gradients.terms import Sizes, Term, Zeros, apply
from matfuse.values import as_dense

LEAST_PADDED = 1 / 4  # of a tensor; the adjoint of a smaller slice is added in place
DENSEST_SPARSE_GATHER = 0.05  # the share of a matrix's cells that are picked

FINITE_PART = Cellwise(
    "finite_part",
    lambda m, a: m.where(m.abs(a) < math.inf, a, 0.0),
    "`a`, with zeros for NaN and infinities.",
    absorbs=(0,),
    cost=2,
    derivative=lambda y, a: (ABS(a) < math.inf).branch,
)
NAN_IF_USED = Cellwise(
    "nan_if_used",
    lambda m, g, a: m.where((g == 0) | (m.abs(a) < math.inf), g, math.nan),
    "The adjoint `g` of `a`, with NaN where it uses a cell that is not finite.",
    cost=3,
    derivative=lambda y, g, a: (1, None),
)


class Dense(Cellwise):
    """The same cells, not held sparse. A kernel can then reshape a tile of them, with no whole copy."""

    def facts(self, *inputs: Facts) -> Facts:
        return Facts.tensor(inputs[0].sizes, inputs[0].dtype)

    def on_tensors(self, *values: Any) -> Any:
        return np.array(as_dense(values[0]))


DENSE = Dense("dense", lambda m, a: a, "", derivative=lambda y, a: 1)


def by_slopes(node: Recorded, g: Term, derivative: Callable[..., Any]) -> list[Gain]:
    """The chain rule at each cell, summed along the axes in which an operand was broadcast."""
    slopes = derivative(Term(node), *[Term(source).astype(g.dtype) for source in node.inputs])
    return [
        (g * slope).summed(node.facts.sizes, source.facts.sizes) if isinstance(slope, Term | int) else slope
        for source, slope in zip(node.inputs, slopes if isinstance(slopes, tuple) else (slopes,))
    ]


@pullback(Cellwise)
def cellwise(node: Recorded, g: Term) -> list[Gain]:
    assert isinstance(node.op, Cellwise)
    derivative = node.op.derivative
    if any(source.facts.dtype.kind == "c" for source in node.inputs):
        raise no_rule("through complex numbers")
    if isinstance(node.op, Ufunc):
        from matfuse.transforms.gradients.special import DERIVATIVES

        derivative = DERIVATIVES.get(node.op.name)
    if derivative is None:
        raise no_rule(f"`{node.op.name}`")
    return by_slopes(node, g, derivative)


@pullback(BROADCAST, COMPRESS, DECOMPRESS, WATCHED, Cast, AS_FLOAT.function, AS_DOUBLE, AS_MATRIX)
def same_cells(node: Recorded, g: Term) -> list[Gain]:
    source = node.inputs[0].facts
    return [g.summed(node.facts.sizes, source.sizes) if node.facts.sizes else g]


@pullback(Reshape, AS_SCALAR)
def reshape(node: Recorded, g: Term) -> list[Gain]:
    if not g.sizes:
        return [g]
    g = DENSE(g) if g.is_sparse and node.inputs[0].facts.rank > 2 else g
    return [Term(laid_out(nodes.apply, g.spread(node.facts.sizes).node, node.inputs[0].shape), g.zeros)]


@pullback(Transpose)
def transpose(node: Recorded, g: Term) -> list[Gain]:
    assert isinstance(node.op, Transpose)
    order = node.op.order
    if node.op is TRANSPOSE or not g.sizes:
        return [g.T]
    return [apply(Transpose(tuple(map(order.index, range(len(order))))), g)]


@pullback(Reduce)
def reduce(node: Recorded, g: Term) -> list[Gain]:
    """Equal extremes share the gradient equally."""
    assert isinstance(node.op, Reduce)
    if node.op.fold is ADD:
        return [g]
    # Stored once: if two kernels computed the cells, their last digits could differ and none would be equal.
    X = apply(COMPACT, node.inputs[0])
    wins = EQUAL(X, apply(node.op, X))
    count = apply(Reduce(ADD, node.op.axes), wins)
    return [wins.exact * (g / count)]


@pullback(MATMUL, BATCHED_MATMUL)
def contract(node: Recorded, g: Term) -> list[Gain]:
    a, b = map(Term, node.inputs)
    g = g.spread(node.facts.sizes)
    if g.zeros is Zeros.BRANCH and not g.is_sparse:  # a row that no branch took may hold NaN
        g, a, b = NAN_IF_USED(g, Term(node)), FINITE_PART(a), FINITE_PART(b)
    if node.op is MATMUL:
        return [g @ apply(TRANSPOSE, b), apply(TRANSPOSE, a) @ g]
    flip = Transpose((0, 2, 1))
    products = apply(node.op, g, apply(flip, b)), apply(node.op, apply(flip, a), g)
    return [product.summed(product.sizes, factor.sizes) for product, factor in zip(products, (a, b))]


@equivalent(Slice, Gather)
def part_of_a_product(node: Recorded) -> list[Recorded] | None:
    """Rows and columns are taken of the factors, where the product is larger than they are."""
    product, *rest = node.inputs
    if product.op is not MATMUL or product.facts.cells <= sum(
        [factor.facts.stored for factor in product.inputs]
    ):
        return None
    A, B = product.inputs
    if isinstance(op := node.op, Slice):
        (down, across), whole = op.steps, (None, None)
        A, B = (
            nodes.apply(Slice((down, 1)), A, *rest[:2], *whole),
            nodes.apply(Slice((1, across)), B, *whole, *rest[2:]),
        )
    elif isinstance(op, Gather) and op.picks_slices(rest[0].shape) and len(rest) == 1:
        A, B = (A, nodes.apply(op, B, *rest)) if op.axes[0] else (nodes.apply(op, A, *rest), B)
    else:
        return None
    return [nodes.apply(MATMUL, A, B)]


@pullback(Slice)
def slice_(node: Recorded, g: Term) -> list[Gain]:
    X, *window = node.inputs
    op = node.op
    assert isinstance(op, Slice)

    def added(total: Term | None, cells: Term) -> Term:
        whole = (total or Term.number(0, cells.dtype).branch).spread(X.facts.sizes)
        cells = apply(op, whole, *window) + cells if total else cells.spread(node.facts.sizes)
        return apply(Update(op.steps), whole, cells, *window)

    if not node.facts.cells:
        return [None]
    if g.is_sparse and g.sizes == node.facts.sizes:
        for axis, (step, start, count) in enumerate(zip(op.steps, window[::2], window[1::2])):
            if count.facts.kind is not Kind.NOTHING:
                g = _put_back(g, axis, X.shape[axis], Slice((step, 1)), start, count, None, None)
        return [g]
    is_a_shift = set(op.steps) == {1} and all(bound.is_literal for bound in window) and not X.facts.sparse
    if is_a_shift and node.facts.cells >= LEAST_PADDED * X.facts.cells:
        numbers = [each for start, size in zip(window[::2], X.shape) for each in (start.value or 0, size)]
        return [_padded(g, node.facts.sizes, numbers).branch]
    return [Piece(g, added)]


def _put_back(g: Term, axis: int, size: int, pick: Operator, *rest: Any) -> Term:
    """The transpose of picking rows or columns, as a product that keeps `g` sparse.

    `pick(M, *rest)` picks the same rows of any matrix with `size` of them.
    """
    picked = apply(pick, apply(DIAG, Term.number(1, g.dtype).spread((size, 1))), *rest)
    return (g @ picked if axis else apply(TRANSPOSE, picked) @ g).branch


def _padded(g: Term, sizes: Sizes, numbers: list[int]) -> Term:
    """Signs and constant factors stay outside, so that the shifts of a stencil read one stored tensor."""
    op, inputs = g.node.op, g.node.inputs
    if op is NEGATE:
        return -_padded(-g, sizes, numbers)
    if op is MULTIPLY and math.isfinite(inputs[0].value or math.inf):
        return Term(inputs[0]) * _padded(Term(inputs[1], g.zeros), sizes, numbers)
    return apply(PAD, g.spread(sizes), *numbers)


@pullback(PAD)
def pad(node: Recorded, g: Term) -> list[Gain]:
    X, *numbers = node.inputs
    window = [each for start, count in zip(numbers[::2], X.shape) for each in (start, count)]
    return [apply(Slice((1,) * X.facts.rank), g.spread(node.facts.sizes), *window) if g.sizes else g]


@pullback(Update)
def update(node: Recorded, g: Term) -> list[Gain]:
    _, value, *window = node.inputs
    assert isinstance(node.op, Update)
    g = g.spread(node.facts.sizes)
    part = apply(Slice(node.op.steps), g, *window)
    return [
        apply(node.op, g, Term.number(0, g.dtype), *window).branch,
        part.summed(part.sizes, value.facts.sizes),
    ]


@pullback(Concat)
def concat(node: Recorded, g: Term) -> list[Gain]:
    assert isinstance(node.op, Concat)
    axis, rank, start = node.op.axis, node.facts.rank, 0
    gains: list[Gain] = []
    for part in node.inputs:
        count = part.shape[axis]
        window = [
            bound for each in range(rank) for bound in ((start, count) if each == axis else (None, None))
        ]
        is_same_along = not g.sizes or g.sizes[axis] == 1
        gains.append(None if not count else g if is_same_along else apply(Slice((1,) * rank), g, *window))
        start += count
    return gains


@pullback(Gather)
def gather(node: Recorded, g: Term) -> list[Gain]:
    X, *indices = node.inputs
    op = node.op
    assert isinstance(op, Gather)
    if (
        g.is_sparse
        and g.sizes == node.facts.sizes
        and op.picks_slices(indices[0].shape)
        and len(indices) == 1
    ):
        places = laid_out(nodes.apply, indices[0], (indices[0].facts.cells, 1))
        return [_put_back(g, op.axes[0], X.shape[op.axes[0]], Gather((0,)), places)]
    # Then a product whose cells are picked is not formed, and neither is its adjoint.
    is_few = node.facts.cells <= DENSEST_SPARSE_GATHER * X.facts.cells and len(op.axes) == 2
    is_sparse = X.facts.is_matrix and is_few

    def added(total: Term | None, cells: Term) -> Term:
        zero = Term.number(0, cells.dtype).branch
        total = total or (apply(SPARSE_ZEROS, zero, *X.shape) if is_sparse else zero)
        return apply(Scatter(op.axes, True), total.spread(X.facts.sizes), cells, *indices)

    return [Piece(g, added, is_sparse) if node.facts.cells else None]


@pullback(Scatter)
def scatter(node: Recorded, g: Term) -> list[Gain]:
    X, cells, *indices = node.inputs
    op = node.op
    assert isinstance(op, Scatter)
    whole = g.spread(node.facts.sizes)
    picked = apply(Gather(op.axes), whole, *indices)
    if not op.adds:
        g = apply(op, whole, Term.number(0, g.dtype), *indices).branch
        picked = KEEP(_last_stores(op, X.facts.sizes, indices).astype(g.dtype), picked).branch
    return [g, picked.summed(picked.sizes, cells.facts.sizes)]


def _last_stores(op: Scatter, sizes: Sizes, indices: Sequence[Recorded]) -> Term:
    """1 for each store that no later one overwrites. Along an axis where no index varies, all are alike."""
    shape: Sizes = tuple(map(broadcast_size, *[index.facts.sizes for index in indices]))
    numbers = laid_out(nodes.apply, nodes.apply(Iota(FLOAT64), 1, 1, math.prod(shape)), shape)
    target = [size if axis in op.axes or shape[axis] > 1 else 1 for axis, size in enumerate(sizes)]
    stored = apply(op, apply(BROADCAST, 0.0, *target), numbers, *indices)
    return apply(EQUAL, apply(Gather(op.axes), stored, *indices), numbers)


@pullback(DIAG)
def diagonal(node: Recorded, g: Term) -> list[Gain]:
    return [apply(DIAG, g.spread(node.facts.sizes)).exact]


@pullback(TRACE)
def trace(node: Recorded, g: Term) -> list[Gain]:
    return [apply(DIAG, g.spread((node.inputs[0].shape[0], 1))).exact]
