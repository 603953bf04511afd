"""Broadcasting and conversion: what brings NumPy's operands to a map, whose own have one rank and dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from matfuse.frontends.numpy.dtypes import UINT64, for_arithmetic, holds_all, widest
from matfuse.frontends.numpy.layout import Layout, Shape, padded
from matfuse.frontends.numpy.nodes import Recorded, apply, cast, relaid
from matfuse.frontends.numpy.operators import DETACHED, CheckedCast
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import Tensor, constant
from matfuse.ir import Facts
from matfuse.ir.facts import BOOL, FLOAT64, INT64, Dtype
from matfuse.ops.core.arithmetic import ABS, IF_ELSE, KEEP, MAXIMUM, MINIMUM, UNEQUAL
from matfuse.ops.core.map import Cellwise, Ufunc
from matfuse.ops.core.view import TRANSPOSE
from matfuse.support.errors import ShapeError

CHOICES = frozenset({ABS, IF_ELSE, KEEP, MAXIMUM, MINIMUM})  # they make no magnitude that was not there
PYTHON_TYPES: dict[str, type] = {"i": int, "u": int, "f": float, "c": complex}


def common_shape(*shapes: Shape) -> Shape:
    if len(spread := set(shapes) - {()}) <= 1:
        return spread.pop() if spread else ()
    rank = max(map(len, spread))
    sizes = [set(along) - {1} for along in zip(*[padded(shape, rank) for shape in spread])]
    if max(map(len, sizes)) > 1:
        a, b = [shape for shape in shapes if shape][:2]
        hint = "v[:, None] makes a vector a column" if len(a) != len(b) and a[0] == b[0] else None
        raise ShapeError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together", hint=hint)
    return tuple([max(along, default=1) for along in sizes])


def python_type(a: Tensor) -> type | None:
    """What a weak scalar is to NumPy's promotion."""
    return PYTHON_TYPES.get(a.dtype.kind) if a.is_weak else None


def common_dtype(*operands: Tensor) -> Dtype:
    return np.result_type(*[weak() if (weak := python_type(a)) else a.dtype for a in operands])


def holding_dtype(operands: Sequence[Tensor], dtype: Dtype) -> Dtype:
    """In which to move or compare values of `dtype`: where that is exact, the one that holds them now."""
    held = {a.node.facts.dtype for a in operands if a.node.known is None}
    if dtype == BOOL:
        return for_arithmetic(np.result_type(BOOL, *held))
    are_floats = dtype.kind in "iu" and held == {FLOAT64}
    if are_floats and all(abs(int(a.node.known or 0)) <= 2**53 for a in operands):
        return FLOAT64
    return for_arithmetic(dtype)


def converted(a: Tensor, dtype: Dtype) -> Tensor:
    """As NumPy converts an operand: as `astype` would, except that a Python int must fit."""
    node = a.node
    if dtype == BOOL and a.dtype != BOOL:
        return cells(UNEQUAL, a, 0)
    are_ints = a.dtype.kind in "iu" and dtype.kind in "iu"
    if a.is_weak and are_ints and a.dtype != dtype:
        check = CheckedCast(dtype)
        node = (
            apply(check, node) if node.known is None else recorder.get().number(check.reference(node.known))
        )
    elif dtype != a.dtype and not holds_all(dtype, a.dtype):
        # Ints wrap around, but floats that hold them would not.
        node = cast(cast(node, a.dtype) if are_ints else node, dtype)
    return Tensor(node, a.shape, dtype, a.is_sparse)


def detached(a: Tensor) -> Tensor:
    """The same, but a constant to a gradient. What is computed from it must not vary with it."""
    return a.like(apply(DETACHED, a.node), a.shape) if a.node.trace else a


def widened(a: Tensor) -> Tensor:
    """In the widest dtype of its kind, if the recorder widens."""
    if not recorder.get().widens or a.dtype == widest(a.dtype):
        return a
    if a.dtype == UINT64 == a.node.facts.dtype:
        return Tensor(apply(CheckedCast(INT64), a.node), a.shape, INT64, a.is_sparse)
    return Tensor(a.node, a.shape, widest(a.dtype), a.is_sparse)


def cells(op: Cellwise, *operands: Tensor | float) -> Tensor:
    """A map of operands that have the dtype of the last tensor among them. A test may be a mask instead."""
    dtype = next(a.dtype for a in reversed(operands) if isinstance(a, Tensor))
    tensors = [a if isinstance(a, Tensor) else constant(a, dtype) for a in operands]
    is_exact = op.gives_mask or op in CHOICES or dtype == BOOL
    working = holding_dtype(tensors, dtype) if is_exact else for_arithmetic(dtype)
    working = working if working.kind in op.kinds else FLOAT64  # masks, which any dtype holds
    result = _mapped(op, tensors, [working] * len(tensors), BOOL if op.gives_mask else dtype)
    if op.gives_mask and working.kind == "c":  # or other work on the mask would be complex too
        result.hold(cast(result.node, BOOL))
    return result


def by_ufunc(ufunc: np.ufunc, operands: Sequence[Tensor], dtype: Dtype) -> Tensor:
    """Left to the ufunc itself, which gives `dtype` for these operands."""
    return _mapped(Ufunc(ufunc, dtype), operands, [a.dtype for a in operands], dtype)


def _mapped(op: Cellwise, operands: Sequence[Tensor], working: Sequence[Dtype], dtype: Dtype) -> Tensor:
    shape = common_shape(*[a.shape for a in operands])
    # Vectors that all came from rows stay rows, and need no transposes.
    as_rows = len(shape) == 1 and all(a.node.op is TRANSPOSE for a in operands if a.shape)
    rank = len(shape) + as_rows
    layout = Layout(padded(shape, rank))
    nodes = [
        cast(relaid(a.node, layout.sizes(padded(a.shape, rank))) if a.shape else a.node, held)
        for a, held in zip(operands, working)
    ]
    has_sparse = rank == 2 and any(a.is_sparse for a in operands)
    sparse = has_sparse and bool(op.facts(*map(_promised, operands, nodes)).sparse)
    return Tensor(apply(op, *nodes), shape, dtype, sparse)


def _promised(a: Tensor, node: Recorded) -> Facts:
    """What may decide whether a result is sparse. The storage that was chosen for an operand may not."""
    known: Any = node.known
    if a.shape or known is None:
        return Facts.tensor(node.facts.sizes, node.facts.dtype, a.is_sparse, 0.0)
    return Facts.constant(known)
