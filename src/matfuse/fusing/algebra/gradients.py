"""A call of a gradient inside a region. Its graph joins the region's, to be fused and hoisted with that."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.nodes import Recorded, apply, cast, literal
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.frontends.python.gradients import Gradient, Input, Recording
from matfuse.fusing.algebra.arrays import Arrays, Traced
from matfuse.fusing.algebra.reads import VALUES, Outside, Unknown, leaves_of, with_leaves
from matfuse.ir.flat import Literal, Variable
from matfuse.ops.core.view import Transpose


def spliced(arrays: Arrays, gradient: Outside, arguments: list[Any], named: dict[str, Any]) -> Any:
    """The region is guarded by the gradient's own guards: it must still give the same recording.

    One that has not been called with such arguments has none, and the region is traced again once it has.
    """
    reader, given = arrays.reader, (*arguments, *named.values())
    examples = with_leaves(_example, given)
    first, others = examples[: len(arguments)], dict(zip(named, examples[len(arguments) :]))
    found = reader.call(_recording, gradient, *first, **others)
    recording: Recording | None = found.example
    has_computed_number = any(isinstance(leaf, Traced) and not leaf.tensor.shape for leaf in leaves_of(given))
    arrays.awaits_gradient = recording is None
    if recording is None or (recording.has_pins and has_computed_number):
        raise Unknown
    reader.pins[found.slot] = recording
    operands = (leaf for each in given for leaf in _data_in(arrays, each))
    tensors = {each.name: _operand(arrays, each, operands) for each in recording.inputs}
    assert next(operands, None) is None, "the gradient took other arguments for its data"
    outputs = _replayed(arrays, recording, tensors)
    result = recording.result(partial(_result, outputs))
    if not all(isinstance(leaf, Traced) or type(leaf) in VALUES for leaf in leaves_of(result)):
        raise Unknown
    arrays.results += outputs
    return result


def _recording(gradient: Gradient, /, *arguments: Any, **named: Any) -> Recording | None:
    return gradient.recording_for(*arguments, **named)


def _example(value: Any) -> Any:
    """What the region computes is looked up by its like. Zeros that nothing reads take no memory."""
    if not isinstance(value, Traced):
        return value
    if value.given:
        return value.given
    if value.is_sparse or (value.tensor.dtype == bool and not value.tensor.shape):  # a flag is compiled in
        raise Unknown
    return np.zeros(value.tensor.shape, value.tensor.dtype) if value.tensor.shape else value.kind(0)


def _data_in(arrays: Arrays, value: Any) -> Iterator[Any]:
    """The arrays and numbers of an argument, in the order in which a trace meets them."""
    example = value.example if isinstance(value, Outside) else value
    if isinstance(value, Outside) and isinstance(example, dict | tuple | list):
        if type(example) is not dict and not (type(example) in (tuple, list) or hasattr(example, "_fields")):
            raise Unknown
        keys = example if type(example) is dict else range(len(example))
        value = [arrays.reader.place(operator.getitem, value, key) for key in keys]
    if isinstance(value, tuple | list):
        for item in value:
            yield from _data_in(arrays, item)
    elif (
        isinstance(value, Traced)
        or type(example) is np.ndarray
        or kinds.is_sparse(example)
        or (kinds.is_number(example) and not isinstance(example, bool | np.bool_))
    ):
        yield value
    elif type(example) not in (bool, str, type(None), FunctionType):
        raise Unknown  # it might count as an array there


def _operand(arrays: Arrays, wanted: Input, operands: Iterator[Any]) -> Recorded:
    value = next(operands) if wanted.captured is None else wanted.captured
    if not isinstance(value, Traced | Outside):
        value = Outside(arrays.reader.reads.new_slot(value), value)
    node = (value if isinstance(value, Traced) else arrays.traced(value)).tensor.node
    return apply(Transpose(tuple(range(node.facts.rank))[::-1]), node) if wanted.is_flipped else node


def _replayed(arrays: Arrays, recording: Recording, given: dict[str, Recorded]) -> list[Recorded]:
    nodes: list[Recorded] = []
    for op, places, leaf, _ in recording.graph.lines:
        if isinstance(leaf, Literal):
            nodes.append(literal(leaf.value))
        elif isinstance(leaf, Variable):
            nodes.append(cast(given[leaf.name], leaf.facts.dtype))
        else:
            inputs = tuple([nodes[place] for place in places])
            nodes.append(Recorded(op, inputs, op.infer(*inputs)))
            arrays.doubts.foreign.add(nodes[-1])
    return [nodes[place] for _, place in recording.graph.outputs]


def _result(outputs: list[Recorded], place: int, form: Form) -> Traced:
    if form.sparse or 0 in form.shape or form.dtype.kind == "c":
        raise Unknown
    tensor = Tensor(outputs[place], form.shape, form.dtype)
    return Traced(tensor, np.ndarray if form.shape else form.dtype.type)
