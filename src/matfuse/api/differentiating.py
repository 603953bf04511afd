"""Calling a function on traced arrays, and recording its gradient in the same trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from matfuse.api.array import Array, as_array
from matfuse.api.masks import Selected, unknown_size
from matfuse.api.recorders import active_trace, recording
from matfuse.api.signatures import is_data
from matfuse.api.trees import is_dict, leaves_of, map_tree
from matfuse.frontends.numpy.nodes import apply, cast
from matfuse.frontends.numpy.operators import WATCHED
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.ir.program import Wanted
from matfuse.support.errors import ArgumentError, KindError, ShapeError
from matfuse.transforms.gradients import gradients


class Request(NamedTuple):
    wanted: Wanted
    places: tuple[int, ...]  # of the arguments that the gradient is taken by
    is_single: bool  # whether `argnums` was an int, so that the gradient is no tuple
    has_aux: bool

    def places_among(self, arguments: Sequence[Any]) -> list[int]:
        """Counted from the first. Those are the function's, and also the caller's, since a vector follows."""
        has_vector = self.wanted is Wanted.HESSIAN_PRODUCT
        count = len(arguments) - has_vector
        if not all(-count <= place < count for place in self.places):
            argnums = self.places[0] if self.is_single else self.places
            given = f"{len(arguments)} positional argument(s){', one of them the vector' * has_vector}"
            raise KindError(f"`argnums` is {argnums}, but the call has {given}", hint="pass them by position")
        places = [place % count for place in self.places]
        if len(set(places)) < len(places):
            raise ArgumentError(f"`argnums` names an argument twice: {self.places}")
        return places

    def inputs_among(self, arguments: Sequence[Any]) -> Any:
        inputs = tuple([arguments[place] for place in self.places_among(arguments)])
        return inputs[0] if self.is_single else inputs

    def result(self, value: Any, aux: Any, found: Any) -> Any:
        if self.wanted is Wanted.BOTH:
            return (value, aux) if self.has_aux else value, found
        return (found, aux) if self.has_aux else found

    def with_gradients(self, result: Any, change: Callable[[Any], Any]) -> Any:
        """A result with each leaf of its gradient changed."""
        if self.wanted is Wanted.BOTH:
            return result[0], map_tree(change, result[1])
        return (map_tree(change, result[0]), result[1]) if self.has_aux else map_tree(change, result)


def differentiate(
    request: Request,
    function: Callable[..., Any],
    arguments: list[Any],
    named: dict[str, Any],
    names: Sequence[str],
    patterns: Sequence[Array | None],
) -> Any:
    """`patterns` has an item for each leaf of the inputs: the stored cells of one that stores zeros."""
    trace, places = active_trace.get(), request.places_among(arguments)
    assert trace, "a derivative is called inside a trace: its own, or its caller's"
    for place in places:
        name = f"`{names[place]}`" if place < len(names) else f"argument {place}"
        arguments[place] = map_tree(partial(_watched, name), arguments[place])
    inputs = request.inputs_among(arguments)
    vector = arguments.pop(max(places) + 1) if request.wanted is Wanted.HESSIAN_PRODUCT else None
    for place in places:  # the function may write into them
        arguments[place] = map_tree(lambda leaf: leaf if leaf is None else leaf.__copy__(), arguments[place])
    with trace.watching([leaf._tensor.node for leaf in leaves_of(inputs) if leaf is not None]):
        value, aux = _parts(function(*arguments, **named), request.has_aux)
    found = _gradient(_scalar(value, request.has_aux), inputs, patterns)
    if request.wanted is Wanted.HESSIAN_PRODUCT:
        terms = [(g * v.astype(g.dtype)).sum() for g, v in _paired(found, vector)]
        found = _gradient(sum(terms[1:], terms[0]) if terms else as_array(0.0), inputs, patterns)
    return request.result(value, aux, found)


def _watched(name: str, leaf: Any) -> Array | None:
    if leaf is None:
        return None
    if not isinstance(leaf, Array) or leaf.dtype.kind != "f":
        kind = leaf.dtype.kind if isinstance(leaf, Array) else "O"
        what = f"{leaf.dtype} values" if isinstance(leaf, Array) else f"a `{type(leaf).__name__}`"
        hint = None
        if kind in "biu":
            hint = "astype(float) or `* 1.0` makes floats of it; or choose another with `argnums`"
        elif kind == "O":
            hint = "only tuples, lists and dicts are opened"
        raise KindError(
            f"cannot differentiate by {name}, which holds {what}: a gradient needs real floats",
            hint=hint,
        )
    with recording():
        node = apply(WATCHED, cast(leaf._tensor.node, leaf.dtype))
    node.trace = active_trace.get()  # even if it is a constant there, it must not be computed away
    tensor = Tensor(node, *leaf._form)
    tensor.is_weak = leaf._tensor.is_weak
    return Array(tensor, leaf._origins)


def _parts(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise KindError(f"with `has_aux=True` the function must return a pair, not {_described(result)}")
    return result[0], result[1]


def _scalar(value: Any, has_aux: bool) -> Array:
    if isinstance(value, Selected):
        raise unknown_size("returning it")
    value = float(value) if type(value) is int else value  # as from `max(0, x)`
    array = as_array(value) if is_data(value) else None
    if array is not None and not array.shape and array.dtype.kind == "f":
        return array
    hint = None
    if array is not None and array.shape:
        hint = "sum() makes a scalar of it"
    elif isinstance(value, tuple) and not has_aux:
        hint = "`has_aux=True` takes a pair: the float, and anything else"
    raise KindError(
        f"a gradient needs a function that returns one real float, not {_described(value)}",
        hint=hint,
        span=value._tensor.node.span if isinstance(value, Array) else None,
    )


def _described(value: Any) -> str:
    if isinstance(value, Array | np.ndarray | np.generic):
        return f"an array of shape {value.shape}" if value.shape else f"a scalar of type {value.dtype}"
    return f"a `{type(value).__name__}`" + (f" of {len(value)}" if isinstance(value, tuple | list) else "")


def _gradient(value: Array, inputs: Any, patterns: Sequence[Array | None]) -> Any:
    leaves = leaves_of(inputs)
    tensors = [leaf._tensor for leaf in leaves if leaf is not None]
    with recording():
        stored = {
            leaf._tensor.node: (leaf if pattern is None else pattern)._tensor.node
            for leaf, pattern in zip(leaves, patterns or [None] * len(leaves))
            if leaf is not None and leaf._tensor.is_sparse
        }
        nodes = gradients(value._tensor.node, [tensor.node for tensor in tensors], stored)
        found = (Array(Tensor(node, *tensor.form)) for node, tensor in zip(nodes, tensors))
        return map_tree(lambda leaf: leaf if leaf is None else next(found), inputs)


def _paired(gradient: Any, vector: Any) -> list[tuple[Any, Any]]:
    """The leaves of a gradient, each with the vector's. The keys of two dicts may be in different orders."""
    if gradient is None:
        return []
    if isinstance(gradient, Array) and (is_data(vector) or isinstance(vector, list | tuple)):
        if (part := as_array(vector)).shape == gradient.shape:
            return [(gradient, part)]
    elif is_dict(gradient) and is_dict(vector) and gradient.keys() == vector.keys():
        return [pair for key in gradient for pair in _paired(gradient[key], vector[key])]
    elif (
        isinstance(gradient, tuple | list)
        and isinstance(vector, tuple | list)
        and len(gradient) == len(vector)
    ):
        return [pair for parts in zip(gradient, vector) for pair in _paired(*parts)]
    raise ShapeError(
        f"the vector of `hvp` must have the form of the gradient, which has {_described(gradient)} "
        f"where it has {_described(vector)}",
        hint="it follows the last argument that the gradient is taken by",
    )
