"""Operators that work cell by cell. One formula serves both NumPy and the generated kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matfuse.ir import Builder, Facts, Kind, Node
from matfuse.ir.facts import known_unequal
from matfuse.ops.core import sparse_map
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import Parameter, describe, facts_of
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Scalar, Tensor, Value

SCALARS = frozenset({bool, int, float, str})
SAMPLES: dict[type, Scalar] = {bool: True, int: 1, float: 1.0, str: "1"}
LONGEST_FOLDED_STRING = 1 << 16  # or a few lines of `s = s + s` would exhaust the compiler
TYPICAL = 1.5  # stands for a value that is not known, where a guess will do


class ArrayMath:
    """What a formula may ask of its first argument, `m`. `kernels.vector_math` offers the same names.

    Cells support `+ - * /` and comparisons; comparisons give masks, which support `& | ^ ~`.
    """

    abs, sqrt, exp, log, tanh = np.abs, np.sqrt, np.exp, np.log, np.tanh
    floor, ceil, trunc, rint = np.floor, np.ceil, np.trunc, np.rint
    minimum, maximum, copysign = np.minimum, np.maximum, np.copysign  # NaN wins in the first two
    where = staticmethod(np.where)

    @staticmethod
    def number(mask: Any) -> Any:
        return np.asarray(mask, np.float64)

    @staticmethod
    def single(cells: Any) -> Any:
        """Rounded to single precision, and held as doubles again."""
        return np.asarray(cells, np.float32).astype(np.float64)

    @staticmethod
    def product(a: Any, b: Any) -> Any:
        """`a * b`, but never a negative zero, which sparse storage could not hold."""
        result = a * b
        result += 0.0
        return result

    @staticmethod
    def libm(name: str, *cells: Any) -> Any:
        """A function of C's mathematics library, by its name there."""
        return getattr(np, name)(*cells)


def _from_libm(name: str, *numbers: Any) -> Any:
    try:
        return np.float64(getattr(math, name)(*numbers))
    except (ValueError, OverflowError):  # NumPy gives the NaN or the infinity
        return ArrayMath.libm(name, *numbers)


class DoubleMath(ArrayMath):
    """Scalars become sizes and loop counts, so they go through the C library, as in compiled loops.

    NumPy's vector code would give them other last digits on other processors.
    """

    libm = staticmethod(_from_libm)
    exp, log, tanh = (staticmethod(partial(_from_libm, name)) for name in ("exp", "log", "tanh"))  # type: ignore[assignment]


class Cellwise(Builtin):
    """`formula(m, *cells)` at every cell, with NumPy's broadcasting of scalars and vectors on any side.

    scalar      the operation on scalars alone, where DML's types make it more than the formula on doubles
    cost        the formula's time in a kernel, in additions
    absorbs     positions where a zero gives zero whatever the other operands are
    fusable     False where the formula uses NumPy directly, so that no kernel can hold it
    """

    def __init__(
        self,
        name: str,
        formula: Callable[..., Any],
        doc: str,
        *,
        scalar: Callable[..., Scalar] | None = None,
        cost: float = 1,
        absorbs: tuple[int, ...] = (),
        commutes: bool = False,
        fusable: bool = True,
    ) -> None:
        self.name, self.formula, self.doc = name, formula, doc
        self.scalar = scalar or self.on_doubles
        self.cost, self.absorbs, self.commutes, self.fusable = cost, absorbs, commutes, fusable
        code = formula.__code__
        operands = code.co_varnames[1 : code.co_argcount]
        self.parameters = tuple(Parameter.of(name, Tensor | Scalar) for name in operands)
        self._module = formula.__module__

    @property
    def key(self) -> tuple[str, str]:
        return self._module, f"{self.name}/{len(self.parameters)}"

    def on_arrays(self, *cells: Any) -> Any:
        with np.errstate(all="ignore"):
            return self.formula(ArrayMath, *cells)

    def on_doubles(self, *numbers: Scalar) -> float:
        if str in map(type, numbers):
            raise ArgumentError(f"`{self.name}` needs a number, not a string")
        with np.errstate(all="ignore"):
            return float(self.formula(DoubleMath, *map(np.float64, numbers)))

    def at(self, *cells: float | None) -> float | None:
        """The result for one cell, if the operands that are known settle it."""
        if any(cells[position] == 0 for position in self.absorbs):
            return 0.0
        return None if None in cells else self.on_doubles(*cells)  # type: ignore[arg-type]

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        matrices = [facts for facts in inputs if facts.is_matrix]
        if any(facts.kind is Kind.UNKNOWN for facts in inputs):
            return Facts.matrix(sparse=None) if matrices else Facts()
        if not matrices:
            return self._scalar_facts(inputs)
        if any(facts.scalar_type is str for facts in inputs):
            hint = "toString(X) gives a matrix as text" if self.name == "+" else None
            raise ArgumentError(f"cannot apply `{self.name}` to a matrix and a string", hint=hint)
        rows = self._common_size([facts.rows for facts in matrices], matrices)
        cols = self._common_size([facts.cols for facts in matrices], matrices)
        if any(facts.is_opaque for facts in matrices):
            return Facts.matrix(rows, cols, None)
        return self._storage_facts(Facts.matrix(rows, cols), inputs)

    def reference(self, *values: Value) -> Value:
        if SCALARS.issuperset(map(type, values)):
            return self.scalar(*values)
        self.facts(*map(facts_of, values))
        return self.on_matrices(*values)

    def bind(self, *inputs: Facts) -> Callable[..., Value]:
        if all(facts.is_scalar for facts in inputs):
            return self.scalar
        settled = all(facts.scalar_type or (facts.is_matrix and not facts.is_opaque) for facts in inputs)
        return self.on_matrices if settled else self.reference

    def work(self, result: Facts, *inputs: Facts) -> float:
        return self.cost * result.stored

    def on_matrices(self, *values: Value) -> Value:
        return sparse_map.apply(self.on_arrays, self.absorbs, values)

    def _scalar_facts(self, inputs: Sequence[Facts]) -> Facts:
        if all(facts.value is not None for facts in inputs):
            value = self.scalar(*[facts.value for facts in inputs])
            is_long = isinstance(value, str) and len(value) > LONGEST_FOLDED_STRING
            return Facts.scalar(str) if is_long else Facts.constant(value)
        if any(facts.scalar_type is None for facts in inputs):
            return Facts.scalar()
        # The result's type follows from the operands' types, or for a selection from its first value too.
        first, *rest = [SAMPLES[facts.scalar_type or float] for facts in inputs]
        types = {type(self.scalar(sample, *rest)) for sample in (first, type(first)(0))}
        return Facts.scalar(types.pop() if len(types) == 1 else None)

    def _common_size(self, sizes: list[int | None], matrices: list[Facts]) -> int | None:
        spread = set(sizes) - {1, None}
        if len(spread) > 1:
            raise shapes_mismatch(self.name, *matrices)
        return spread.pop() if spread else None if None in sizes else 1

    def _storage_facts(self, dense: Facts, inputs: Sequence[Facts]) -> Facts:
        """Sparse where the sparse operands' zeros are expected to give zeros."""
        densities = {
            position: facts.density
            for position, facts in enumerate(inputs)
            if facts.sparse and facts.shape == dense.shape
        }
        if not densities:
            return dense
        if absorbing := [density for position, density in densities.items() if position in self.absorbs]:
            return dense._replace(sparse=True, density=min(absorbing))
        cells = [
            0.0 if position in densities else self.guess(position, facts)
            for position, facts in enumerate(inputs)
        ]
        if self.at(*cells) != 0:
            return dense
        return dense._replace(sparse=True, density=min(1.0, sum(densities.values())))

    def guess(self, position: int, operand: Facts) -> float | None:
        """A value that behaves, beside a zero, as this operand probably will.

        Thresholds, scales and divisors seldom disturb zeros; the cells of any other matrix might.
        """
        if operand.value is not None:
            return float(operand.value)
        return TYPICAL if operand.is_scalar or (self.name == "/" and position == 1) else None


class RightBroadcast(Builtin):
    """A binary cellwise operator under DML's rule: only the right operand may be the smaller matrix."""

    def __init__(self, cellwise: Cellwise) -> None:
        self.cellwise = cellwise
        self.name, self.parameters, self.doc = cellwise.name, cellwise.parameters, cellwise.doc

    @property
    def key(self) -> tuple[str, str]:
        module, name = self.cellwise.key
        return module, f"DML {name}"

    def facts(self, *inputs: Facts) -> Facts:
        a, b = inputs
        if not (a.is_matrix and b.is_matrix):
            if (
                self.name in ARITHMETIC
                and (a.is_matrix or b.is_matrix)
                and bool in (a.scalar_type, b.scalar_type)
            ):
                raise ArgumentError(
                    f"cannot apply `{self.name}` to {describe(a)} and {describe(b)}",
                    hint="as.double() makes a boolean a number",
                )
            return self.cellwise.facts(a, b)
        if (known_unequal(a.rows, b.rows) and b.rows != 1) or (known_unequal(a.cols, b.cols) and b.cols != 1):
            raise shapes_mismatch(self.name, a, b)
        return self.cellwise.facts(a, b)._replace(sizes=a.sizes)

    def reference(self, *values: Value) -> Value:
        a, b = values
        if type(a) in SCALARS and type(b) in SCALARS:
            return self.cellwise.scalar(a, b)
        if type(a) is not np.ndarray or not (
            type(b) is float or (type(b) is np.ndarray and a.shape == b.shape)
        ):
            self.facts(facts_of(a), facts_of(b))
        return self.cellwise.on_matrices(a, b)

    def expand(self, build: Builder, *inputs: Node) -> Node:
        return build.add(self.cellwise, *inputs)


ARITHMETIC = frozenset({"+", "-", "*", "/", "^", "%%", "%/%"})


def shapes_mismatch(name: str, *matrices: Facts) -> ShapeError:
    a, b = matrices[0], matrices[-1]
    hint = None
    if a.shape == b.shape[::-1]:
        hint = "one is the other's transpose; try t(), or outer() for every pair"
    elif all(mine in (1, theirs) for mine, theirs in zip(a.shape, b.shape)):
        hint = "only the right operand may be a vector; swap them"
    sizes = " and ".join(f"a {facts.size_text} matrix" for facts in matrices)
    return ShapeError(f"cannot apply `{name}` to {sizes}", hint=hint)


def cellwise(
    names: str, formula: Callable[..., Any], doc: str, define: type[Cellwise] = Cellwise, **properties: Any
) -> Cellwise:
    """Define a cellwise operator that DML calls by any of the space-separated `names`."""
    op = define(names.split()[0], formula, doc, **properties)
    (RightBroadcast(op) if len(op.parameters) == 2 else op).register(names.split())
    return op
