"""Stating a rule in NumPy. It gets the operator's operands as tensors, and then its options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from matfuse.frontends.numpy.layout import Shape
from matfuse.frontends.numpy.nodes import Recorded, apply, cast, relaid
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.ir import Facts, Kind
from matfuse.ops.core.basics import RESULT
from matfuse.ops.core.call import Call
from matfuse.transforms.gradients import rules
from matfuse.transforms.gradients.rules import Gain
from matfuse.transforms.gradients.terms import Term

F = TypeVar("F", bound=Callable[..., Any])


def as_pullback(rule: Callable[..., Any]) -> Callable[[Recorded, Any], list[Gain]]:
    """Of `rule(g, result, *operands, **options)`. With several results, `g` and `result` are lists."""

    def pull(node: Recorded, adjoint: Any) -> list[Gain]:
        results = _results(node)
        terms: list[Term | None] = list(adjoint) if len(results) > 1 else [adjoint]
        g = [
            term and _tensor(term.spread(y.facts.sizes).node, shape)
            for term, (y, shape) in zip(terms, results)
        ]
        y = [_tensor(*result) for result in results]
        gains = rule(*((g, y) if len(y) > 1 else (g[0], y[0])), *_operands(node), **_options(node))
        zeros = max([term.zeros for term in terms if term])
        return [
            Term(_held_as(source.facts, gain), zeros) if isinstance(gain, Tensor) else gain
            for source, gain in zip(node.inputs, gains if isinstance(gains, tuple) else (gains,))
        ]

    return pull


def pullback(*keys: object) -> Callable[[F], F]:
    def register(rule: F) -> F:
        rules.pullback(*keys)(as_pullback(rule))
        return rule

    return register


def equivalent(*keys: object) -> Callable[[F], F]:
    """`rule(*operands, **options)` gives the result, or a tuple of the leading ones."""

    def register(rule: F) -> F:
        @rules.equivalent(*keys)
        def rewrite(node: Recorded) -> list[Recorded] | None:
            if (found := rule(*_operands(node), **_options(node))) is None:
                return None
            tensors = found if isinstance(found, tuple) else (found,)
            return [*map(_held_as, node.facts.parts or [node.facts], tensors)]

        return rule

    return register


def _tensor(node: Recorded, shape: Shape) -> Tensor:
    return Tensor(node, shape, node.facts.dtype)


def _held_as(facts: Facts, tensor: Tensor) -> Recorded:
    return cast(relaid(tensor.node, _shape(facts)), facts.dtype)


def _shape(facts: Facts) -> Shape:
    return facts.shape if facts.sizes else ()


def _operands(node: Recorded) -> list[Any]:
    """An option of a DML builtin arrives as its value."""
    if isinstance(node.op, Call):
        return [*map(_tensor, node.inputs, node.op.shapes)]
    return [
        source.value
        if source.is_literal and type(source.value) is not float
        else _tensor(Term(source).node, _shape(source.facts))
        for source in node.inputs
    ]


def _options(node: Recorded) -> dict[str, Any]:
    return dict(node.op.options) if isinstance(node.op, Call) else {}


def _results(node: Recorded) -> list[tuple[Recorded, Shape]]:
    is_tuple = node.facts.kind is Kind.TUPLE
    parts = [apply(RESULT, node, place) for place in range(len(node.facts.parts))] if is_tuple else [node]
    shapes = node.op.result_shapes if isinstance(node.op, Call) else [_shape(part.facts) for part in parts]
    return [*zip(parts, shapes)]
