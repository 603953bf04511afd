"""The mean, moments and covariance of columns whose values may have frequency weights."""

from typing import Any

from matfuse.ir import Facts, Kind, Node, NodeBuilder
from matfuse.ops.checks import require_columns
from matfuse.ops.composite import Interpreter, building, evaluate, expansion
from matfuse.ops.core.arithmetic import (
    DIVIDE,
    EQUAL,
    IF_ELSE,
    MULTIPLY,
    POWER,
    SUBTRACT,
)
from matfuse.ops.core.reduce import SUM, Axis
from matfuse.ops.definition import operator
from matfuse.ops.library.statistics.moments import less_mean
from matfuse.support.errors import ArgumentError
from matfuse.values import Dense


def _is_omitted(operand: Any) -> bool:
    return operand is None or (isinstance(operand, Node) and operand.facts.kind is Kind.NOTHING)


def _count(apply: Interpreter, x: Any, weights: Any) -> Any:
    return float(x.shape[0]) if _is_omitted(weights) else apply(SUM, weights)


def _total(apply: Interpreter, x: Any, weights: Any) -> Any:
    return apply(SUM, x if _is_omitted(weights) else apply(MULTIPLY, x, weights))


def _mean(apply: Interpreter, x: Any, weights: Any) -> Any:
    return apply(DIVIDE, _total(apply, x, weights), _count(apply, x, weights))


def _centred(apply: Interpreter, x: Any, weights: Any) -> Any:
    return less_mean(apply, x, _mean(apply, x, weights), Axis.ALL)


def _moment(apply: Interpreter, x: Any, weights: Any, order: int) -> Any:
    return _mean(apply, apply(POWER, _centred(apply, x, weights), order), weights)


def _covariance(apply: Interpreter, x: Any, y: Any, weights: Any) -> Any:
    n = _count(apply, x, weights)
    products = _total(
        apply, apply(MULTIPLY, _centred(apply, x, weights), _centred(apply, y, weights)), weights
    )
    return apply(DIVIDE, products, apply(IF_ELSE, apply(EQUAL, n, 1.0), 1.0, apply(SUBTRACT, n, 1.0)))


def _of_columns(name: str, *vectors: Facts) -> Facts:
    require_columns(name, *vectors)
    return Facts.scalar(float)


@operator("mean", "avg", facts=lambda *columns: _of_columns("mean", *columns), expand=expansion(_mean))
def WEIGHTED_MEAN(x: Dense, weights: Dense) -> float:
    """The mean of a column in which each value counts as often as its weight says."""
    return float(_mean(evaluate, x, weights))


def _moment_facts(*inputs: Facts) -> Facts:
    if inputs[-1].value not in (None, 2, 3, 4):
        raise ArgumentError(f"`order` of `moment` must be 2, 3 or 4, not {inputs[-1].value}")
    return _of_columns("moment", *inputs[:-1])


def _expand_moment(build: NodeBuilder, x: Node, *rest: Node) -> Node | None:
    weights, order = rest[0] if len(rest) == 2 else None, rest[-1].value
    return None if order is None else _moment(building(build), x, weights, int(order))


@operator("moment", "centralMoment", facts=_moment_facts, expand=_expand_moment)
def MOMENT(x: Dense, order: int) -> float:
    """The central moment of a column, of order 2, 3 or 4, divided by n."""
    return float(_moment(evaluate, x, None, order))


@operator("moment", "centralMoment", facts=_moment_facts, expand=_expand_moment)
def WEIGHTED_MOMENT(x: Dense, weights: Dense, order: int) -> float:
    """The same with frequency weights: n is their sum."""
    return float(_moment(evaluate, x, weights, order))


@operator("cov", facts=lambda *columns: _of_columns("cov", *columns), expand=expansion(_covariance))
def COV(x: Dense, y: Dense, weights: Dense | None = None) -> float:
    """The covariance of two columns, divided by n - 1. With frequency weights, n is their sum."""
    return float(_covariance(evaluate, x, y, weights)) + 0.0
