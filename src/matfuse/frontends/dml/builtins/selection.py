"""Cellwise choices under other names: `min` and `max` of many, `ppred`, `replace`."""

from functools import partial, reduce
from typing import Any

from matfuse.frontends.dml.builtins.outer import COMPARISONS
from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ops.checks import require_choice, require_one_shape
from matfuse.ops.composite import Interpreter, evaluate, expansion
from matfuse.ops.core.arithmetic import AND, EQUAL, FLOOR, IS_NAN, MAXIMUM, MINIMUM, MULTIPLY, NOT, OR
from matfuse.ops.core.map import Cellwise
from matfuse.ops.definition import operator
from matfuse.ops.library.casts import AS_DOUBLE
from matfuse.ops.library.compression.compress import COMPRESS
from matfuse.ops.signature import facts_of
from matfuse.values import Matrix, Scalar, Value


def _fold(op: Cellwise, apply: Interpreter, first: Any, *rest: Any) -> Any:
    is_scalar = (first.facts if isinstance(first, Node) else facts_of(first)).is_scalar
    return reduce(partial(apply, op), rest, apply(AS_DOUBLE, first) if is_scalar else first)


def _fold_facts(op: Cellwise, first: Facts, *rest: Facts) -> Facts:
    require_one_shape(op.name, first, *rest)
    return reduce(op.facts, rest, AS_DOUBLE.facts(first) if first.is_scalar else first)


@operator("min", "pmin", facts=partial(_fold_facts, MINIMUM), expand=expansion(partial(_fold, MINIMUM)))
def SMALLEST(a: Matrix | Scalar, b: Matrix | Scalar, c: Matrix | Scalar, *more: Matrix | Scalar) -> Value:
    """The smallest at each cell, of numbers and matrices of one shape. Numbers alone give a double."""
    smallest: Value = _fold(MINIMUM, evaluate, a, b, c, *more)
    return smallest


@operator("max", "pmax", facts=partial(_fold_facts, MAXIMUM), expand=expansion(partial(_fold, MAXIMUM)))
def LARGEST(a: Matrix | Scalar, b: Matrix | Scalar, c: Matrix | Scalar, *more: Matrix | Scalar) -> Value:
    """The largest at each cell, of numbers and matrices of one shape. Numbers alone give a double."""
    largest: Value = _fold(MAXIMUM, evaluate, a, b, c, *more)
    return largest


def _ppred_facts(a: Facts, b: Facts, op: Facts) -> Facts:
    require_choice("ppred", "op", op.value, COMPARISONS)
    facts = COMPARISONS[op.value or "=="].facts(a, b)
    return facts if op.value else facts._replace(sparse=None, value=None)


def _as_comparison(build: NodeBuilder, a: Node, b: Node, op: Node) -> Node | None:
    return build.add(COMPARISONS[op.value], a, b) if op.value else None


@operator("ppred", facts=_ppred_facts, expand=_as_comparison)
def PPRED(a: Matrix | Scalar, b: Matrix | Scalar, op: str) -> Value:
    """A comparison named by a string: `ppred(X, 0, ">")` is `X > 0`."""
    holds: Value = COMPARISONS[op].reference(a, b)
    return holds


def _replace_slopes(y: Any, x: Any, pattern: Any, new: Any) -> tuple[Any, None, Any]:
    matches = OR(EQUAL(x, pattern), AND(IS_NAN(x), IS_NAN(pattern)))
    return NOT(matches).branch, None, matches.branch


REPLACE_CELLS = Cellwise(
    "replace",
    lambda m, x, pattern, new: m.where((x == pattern) | ((x != x) & (pattern != pattern)), new, x),
    "`new` where `x` is `pattern`, or both are NaN; else `x`.",
    cost=4,
    derivative=_replace_slopes,
)


def _replaced(apply: Interpreter, target: Any, pattern: Any, replacement: Any) -> Any:
    return apply(REPLACE_CELLS, target, apply(AS_DOUBLE, pattern), apply(AS_DOUBLE, replacement))


@operator(
    "replace",
    facts=lambda target, *numbers: REPLACE_CELLS.facts(target, *map(AS_DOUBLE.facts, numbers)),
    expand=expansion(_replaced),
    expands_at_any_size=True,
)
def REPLACE(target: Matrix, pattern: float | str, replacement: float | str) -> Matrix:
    """The matrix with one value in place of another. A `pattern` of NaN matches NaN."""
    result: Matrix = _replaced(evaluate, target, pattern, replacement)
    return result


@operator(
    "quantize_compress",
    facts=lambda X, scale: COMPRESS.facts(FLOOR.facts(MULTIPLY.facts(X, scale))),
    expand=lambda build, X, scale: build.add(COMPRESS, build.add(FLOOR, build.add(MULTIPLY, X, scale))),
)
def QUANTIZE(X: Matrix, scale: Matrix | float) -> Matrix:
    """`compress(floor(X * scale))`."""
    result: Matrix = FLOOR.reference(MULTIPLY.reference(X, scale))
    return result
