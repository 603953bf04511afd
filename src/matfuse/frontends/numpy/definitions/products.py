"""Sums of products, in all the ways that NumPy spells them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from operator import index
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.indexing import diagonal, diagonal_view
from matfuse.frontends.numpy.definitions.reductions import Reduction, total
from matfuse.frontends.numpy.definitions.shapes import moveaxis, ravel, reshaped, transpose
from matfuse.frontends.numpy.dispatch import define_each, defines, several_axes
from matfuse.frontends.numpy.dtypes import for_arithmetic
from matfuse.frontends.numpy.layout import padded
from matfuse.frontends.numpy.maps import common_dtype, common_shape, converted
from matfuse.frontends.numpy.nodes import apply, cast
from matfuse.frontends.numpy.tensor import Tensor, as_tensor
from matfuse.ir.facts import BOOL, FLOAT64
from matfuse.ops.core import einsum as core
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.linalg.kronecker import KRONECKER
from matfuse.support.errors import ArgumentError, ShapeError

SUBSCRIPTS = ascii_uppercase + ascii_lowercase  # as NumPy numbers them
UNNAMED = "".join(map(chr, range(0x3B1, 0x3B1 + 128)))  # letters that no user's subscripts have


def _as_numbers(compute: Callable[..., Tensor], *operands: Any) -> Tensor:
    """A sum of products in the operands' common dtype. For booleans it is a count, compared with 0."""
    tensors = [as_tensor(operand).__copy__() for operand in operands]
    dtype = common_dtype(*tensors)
    working = FLOAT64 if dtype == BOOL else for_arithmetic(dtype)
    numbers = [
        Tensor(cast(converted(a, dtype).node, working), a.shape, working, a.is_sparse) for a in tensors
    ]
    return converted(compute(*numbers), dtype)


def _keeps_sparse(words: Sequence[str], output: str, operands: Sequence[Tensor]) -> bool:
    """It is cellwise with a sparse matrix, or a product of sparse matrices that vectors at most scale."""
    sparse = [word for word, a in zip(words, operands) if a.is_sparse]
    is_product = len(sparse) == sum(a.ndim > 1 for a in operands) and all(
        "".join(sparse).count(letter) > (letter not in output) for letter in "".join(words)
    )
    return is_product or any(set(word) == set(output) for word in sparse)


def _contracted(words: Sequence[str], output: str, *operands: Any) -> Tensor:
    """No word repeats a letter. An axis of size 1 broadcasts."""

    def compute(*tensors: Tensor) -> Tensor:
        sizes = dict.fromkeys("".join(words), 1)
        factors = []
        for word, a in zip(words, tensors):
            long = {letter: size for letter, size in zip(word, a.shape) if size != 1}
            if any(sizes[letter] not in (1, size) for letter, size in long.items()):
                listed = " and ".join(str(a.shape) for a in tensors)
                raise ShapeError(f"the axes of shapes {listed} do not match in this product")
            sizes |= long
            factors.append(core.Factor("".join(long), a.node))
        node = core.einsum(apply, factors, output, sizes)
        sparse = _keeps_sparse(words, output, tensors)
        return Tensor(node, tuple([sizes[letter] for letter in output]), tensors[0].dtype, sparse)

    return _as_numbers(compute, *operands)


def _matrix_product(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == b.ndim == 1:
        return Reduction(a, None, False).fold(a * b, ADD, a.dtype)
    left, right = (apply(TRANSPOSE, b.node), a.node) if a.ndim == 1 else (a.node, b.node)
    return Tensor(
        apply(MATMUL, left, right), a.shape[:-1] + b.shape[1:], a.dtype, a.is_sparse and b.is_sparse
    )


def _require_inner(a: Tensor, b: Tensor) -> None:
    inner = b.shape[-min(b.ndim, 2)]
    if a.shape[-1] != inner:
        hint = "try .T on the left" if a.shape[0] == inner else None
        raise ShapeError(
            f"cannot multiply shape {a.shape} by shape {b.shape}",
            label=f"{a.shape[-1]} columns on the left, {inner} rows on the right",
            hint=hint or ("try .T on the right" if a.shape[-1] == b.shape[-1] else None),
        )


@defines("matmul", np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Tensor:
    a, b = as_tensor(x1), as_tensor(x2)
    if not a.shape or not b.shape:
        raise ShapeError("`@` needs vectors or matrices, not a scalar", hint="`*` scales an array")
    _require_inner(a, b)
    if a.ndim <= 2 and b.ndim <= 2:
        return _as_numbers(_matrix_product, a, b)
    batch = UNNAMED[: len(common_shape(a.shape[:-2], b.shape[:-2]))]
    left, right = (batch + "ik")[-a.ndim :], (batch + "kj")[-b.ndim :] if b.ndim > 1 else "k"
    return _contracted([left, right], batch + "i" * (a.ndim > 1) + "j" * (b.ndim > 1), a, b)


@defines(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    given = axes if np.iterable(axes) else (range(-index(axes), 0), range(index(axes)))
    mine, theirs = map(several_axes, given, (a.ndim, b.ndim))
    if [a.shape[axis] for axis in mine] != [b.shape[axis] for axis in theirs]:
        raise ShapeError(f"axes {mine} of shape {a.shape} do not match axes {theirs} of shape {b.shape}")
    paired = dict(zip(theirs, mine))
    left, right = UNNAMED[: a.ndim], "".join([UNNAMED[paired.get(at, a.ndim + at)] for at in range(b.ndim)])
    output = "".join([letter for letter in left + right if (letter in left) != (letter in right)])
    return _contracted([left, right], output, a, b)


@defines(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = as_tensor(a).__copy__(), as_tensor(b).__copy__()
    if not (a.shape and b.shape):
        return a * b
    _require_inner(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@defines(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = as_tensor(a), as_tensor(b)
    return dot(a, moveaxis(b, -1, -2) if a.shape and b.ndim > 1 else b)


@defines(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    return reduce(matmul, arrays)  # the optimiser chooses the order


@defines(np.einsum)
def einsum(*arguments: Any) -> Tensor:
    subscripts, *operands = arguments if isinstance(arguments[0], str) else _spelt(arguments)
    tensors = [as_tensor(operand) for operand in operands]
    words, output = _parsed(subscripts, [a.ndim for a in tensors])
    for place, a in enumerate(tensors):
        word = words[place]
        while repeated := next((letter for letter in word if word.count(letter) > 1), None):
            first, last = word.index(repeated), word.rindex(repeated)
            if a.shape[first] != a.shape[last]:
                raise ShapeError(f"`{repeated}` stands for both {a.shape[first]} and {a.shape[last]}")
            a = diagonal_view(a, 0, first, last, is_writable=True)
            word = word[:first] + word[first + 1 : last] + word[last + 1 :] + repeated
        words[place], tensors[place] = word, a
    if len(words) == 1 and len(words[0]) == len(output):  # NumPy gives a view
        return transpose(tensors[0], [words[0].index(letter) for letter in output])
    return _contracted(words, output, *tensors)


def _spelt(arguments: Sequence[Any]) -> list[Any]:
    """The form `einsum(a, [0, 1], b, [1, 2], [0, 2])`, with subscripts."""

    def word(axes: Sequence[Any]) -> str:
        return "".join(["..." if axis is ... else SUBSCRIPTS[axis] for axis in axes])

    output = f"->{word(arguments[-1])}" if len(arguments) % 2 else ""
    return [",".join(map(word, arguments[1::2])) + output, *arguments[:-1:2]]


def _parsed(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    given, arrow, wanted = subscripts.replace(" ", "").replace("...", "*").partition("->")
    words = given.split(",")
    unnamed = [rank - len(word.replace("*", "")) for word, rank in zip(words, ranks)]
    if not arrow:
        wanted = "*" + "".join(sorted(c for c, count in Counter(given).items() if count == 1 and c.isalpha()))
    batch = UNNAMED[: max(unnamed, default=0)]
    if not (
        len(words) == len(ranks)
        and all(re.fullmatch(r"[a-zA-Z]*\*?[a-zA-Z]*", word) for word in (*words, wanted))
        and all(count == 0 or (count > 0 and "*" in word) for word, count in zip(words, unnamed))
        and len(set(wanted)) == len(wanted)
        and set(wanted) <= {"*", *given}
        and ("*" in wanted or not batch)
    ):
        raise ArgumentError(f"the subscripts {subscripts!r} do not describe these operands")
    words = [word.replace("*", batch[len(batch) - count :]) for word, count in zip(words, unnamed)]
    return words, wanted.replace("*", batch)


def _kronecker_product(a: Tensor, b: Tensor) -> Tensor:
    shape = tuple([mine * theirs for mine, theirs in zip(a.shape, b.shape)])
    return Tensor(apply(KRONECKER, a.node, b.node), shape, a.dtype, a.is_sparse or b.is_sparse)


@defines(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_tensor(a), as_tensor(b)
    ndim = max(a.ndim, b.ndim)
    a = reshaped(a, padded(a.shape, ndim))
    if ndim in (1, 2) and a.size and b.size:
        return _as_numbers(_kronecker_product, a, reshaped(b, padded(b.shape, ndim)))
    repeated: Any = a
    for axis, count in enumerate(padded(b.shape, ndim)):
        repeated = np.repeat(repeated, count, axis)
    return repeated * np.tile(b, a.shape)


@defines("vecdot", np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Tensor:
    def compute(a: Tensor, b: Tensor) -> Tensor:
        if a.ndim != b.ndim and axis != -1:
            return vecdot(moveaxis(a, axis, -1), moveaxis(b, axis, -1))
        if Reduction(a, axis, False).count != Reduction(b, axis, False).count:
            raise ShapeError(f"shapes {a.shape} and {b.shape} differ along axis {axis}")
        products = a.conj() * b
        return Reduction(products, axis, False).fold(products, ADD, a.dtype)

    return _as_numbers(compute, x1, x2)


@defines(np.trace)
def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return total(diagonal(a, offset, axis1, axis2), -1)


define_each(
    {
        "matvec": lambda x1, x2: matmul(x1, x2[..., None])[..., 0],
        "vecmat": lambda x1, x2: matmul(x1.conj()[..., None, :], x2)[..., 0, :],
        np.vdot: lambda a, b: matmul(ravel(as_tensor(a)).conj(), ravel(as_tensor(b))),
        np.outer: lambda a, b: matmul(ravel(as_tensor(a))[:, None], ravel(as_tensor(b))[None, :]),
    }
)
