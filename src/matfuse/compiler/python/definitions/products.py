"""Sums of products, each said as factors over one set of axes."""

from __future__ import annotations

import operator
import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.contractions import contracted
from matfuse.compiler.python.definitions.shapes import ALL, ravel, transpose
from matfuse.compiler.python.foresight import note_plain
from matfuse.compiler.python.operands import (
    DEFINITIONS,
    array,
    axes_of,
    constant,
    defines,
    expect,
    require_equal,
)
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.samples import order_given_by
from matfuse.compiler.python.values import Array, Method, apply

MOST_AXES = 10  # in a product, before it is summed


def summed(
    operands: Sequence[Array], labels: Sequence[Sequence[Any]], kept: Sequence[Any], order: Sequence[int]
) -> Any:
    """As `einsum` has it, with any labels for the axes."""
    dtype = np.result_type(*[each.dtype for each in operands])
    gone = [*dict.fromkeys(label for own in labels for label in own if label not in kept)]
    every = [*kept[:-1], *gone, *kept[-1:]]
    expect(dtype.kind != "b" and len(every) <= MOST_AXES)

    def aligned(operand: Array, own: Sequence[Any]) -> Any:
        axes = tuple(own.index(label) for label in every if label in own)
        moved = operand if [*axes] == sorted(axes) else transpose(operand, axes)
        return (
            moved
            if len(own) == len(every)
            else moved[tuple(ALL if label in own else None for label in every)]
        )

    return contracted([*map(aligned, operands, labels)], [*map(every.index, gone)], dtype, order=order)


def _product(function: Any, a: Any, b: Any, /) -> Any:
    """The last axis of one with the last but one of the other. For `dot`, the second has at most two."""
    expect(array(a).ndim and (array(b).ndim <= 2 or function is np.matmul))
    require_equal(a.shape[-1], b.shape[-min(b.ndim, 2)])
    batch = range(max(a.ndim, b.ndim, 2) - 2)
    left = [*batch[len(batch) + 2 - a.ndim :], "row", "summed"][-a.ndim :]
    right = [*batch[len(batch) + 2 - b.ndim :], "summed", "column"] if b.ndim > 1 else ["summed"]
    kept = [*batch, *["row"] * (a.ndim > 1), *["column"] * (b.ndim > 1)]
    return summed(
        [a, b], [left, right], kept, order_given_by(function, [a, b]) if batch else range(len(kept))
    )


matmul = partial(_product, np.matmul)
DEFINITIONS.update(dict.fromkeys([operator.matmul, np.matmul], matmul))
DEFINITIONS.update(dict.fromkeys([np.dot, Method("dot")], partial(_product, np.dot)))


@defines(np.einsum)
def einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    """With `optimize`, NumPy calls BLAS itself, and its result's layout depends on the sizes."""
    expect(type(subscripts) is str and optimize is False and operands)
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", "*").partition("->")
    expect(inputs.count(",") == len(operands) - 1 and {*inputs, *output} <= {*string.ascii_letters, ",", "*"})
    terms = inputs.split(",")
    spans = [array(each).ndim - len(term.replace("*", "")) for each, term in zip(operands, terms)]

    def labels(term: str, span: int) -> list[Any]:
        found = [each for letter in term for each in (range(-span, 0) if letter == "*" else letter)]
        expect(
            len({*found}) == len(found) and span >= 0 and (term.count("*") == 1 or not span),
            "these subscripts",
        )
        return found

    own = [*map(labels, terms, spans)]
    once = sorted(letter for letter in string.ascii_letters if inputs.count(letter) == 1)
    kept = labels(output if arrow else "*" + "".join(once), max(spans))
    every = {label for each in own for label in each}
    expect(every >= {*kept} and (len(operands) > 1 or every != {*kept}))  # or it would be a view
    sizes = {
        label: size for each, labelled in zip(operands, own) for label, size in zip(labelled, each.shape)
    }
    note_plain([*sizes.values()], 0, 4 * len(operands) - 2)
    return summed(operands, own, kept, order_given_by(np.einsum, [subscripts, *operands]))


@defines(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(apply(Method("conj"), ravel(a)), ravel(b))


@defines(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    expect(array(a).ndim <= 2 and array(b).ndim <= 2)
    return matmul(a, transpose(b))


@defines(np.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = [each if array(each).ndim == 1 else ravel(each) for each in (a, b)]
    return a[:, None] * b


@defines(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if type(axes := constant(axes)) is int:
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    expect(type(axes) is tuple and len(axes) == 2 and None not in axes)
    left, right = axes_of(axes[0], array(a).ndim), axes_of(axes[1], array(b).ndim)
    expect(len(left) == len(right))
    for i, j in zip(left, right):
        require_equal(a.shape[i], b.shape[j])
    others = [left[right.index(axis)] if axis in right else a.ndim + axis for axis in range(b.ndim)]
    kept = [label for label in (*range(a.ndim), *others) if label not in left]
    expect(kept)
    return summed([a, b], [range(a.ndim), others], kept, range(len(kept)))


@defines(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    """Each window of the padded signal times the reversed kernel, which is the shorter."""
    expect(array(a).ndim == array(v).ndim == 1 and a.dtype.kind == v.dtype.kind == "f")
    width = v.shape[0]
    current().require_all([width > 0, width <= a.shape[0]])
    margins = {"full": (width - 1, width - 1), "same": (width // 2, (width - 1) // 2), "valid": (0, 0)}
    expect(constant(mode) in margins)
    current().require(read(np.all(np.isfinite(v))))  # or the padding would not be zero in effect
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, margins[mode]), width)
    return np.sum(windows * np.copy(v[::-1]), 1)
