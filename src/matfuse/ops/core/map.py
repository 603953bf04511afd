"""The map: a formula at every cell. One formula serves both NumPy and the generated kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Kind, Node, NodeBuilder
from matfuse.ir.facts import FLOAT64, Dtype, Size, broadcast_size, combine_sizes, constant_size
from matfuse.ir.index_maps import LETTERS
from matfuse.ir.polynomial import Polynomial
from matfuse.ops.core import scalars, sparse_map
from matfuse.ops.core.array_math import DOUBLE_MATH, array_math, typed
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.definition import Builtin
from matfuse.ops.signature import NUMBERS, SCALARS, Parameter, facts_of
from matfuse.support.errors import ArgumentError, KindError, ShapeError
from matfuse.values import Number, Scalar, Tensor

SAMPLES: dict[type, Scalar] = {bool: True, int: 1, float: 1.0, str: "1"}
LONGEST_FOLDED_STRING = 1 << 16  # or a few lines of `s = s + s` would exhaust the compiler
TYPICAL = 1.5  # stands for a value that is not known, where a guess will do
REAL = "biuf"  # NumPy's kinds of dtype: booleans, ints, unsigned ints, floats; and "c" for complex
OPERAND = Parameter.of("a", Tensor | Number | Scalar)


def flat(result: Any, *operands: Any) -> tuple[()]:
    """The derivative of a step function: it is zero wherever it exists."""
    return ()


class Cellwise(Builtin):
    """`formula(m, *cells)` at every cell. Scalars, and axes of size 1, broadcast.

    Operands and result have one dtype, and tensors one rank. A whole Python number takes the others' dtype.

    kinds       the kinds of dtype for which the formula is right
    fusable     those for which a kernel can hold it; none where it uses NumPy directly
    scalar      the operation on Python's own scalars, where their types make it more than that on doubles
    cost        the formula's time in a kernel, in additions
    absorbs     positions where a zero gives zero whatever the other operands are
    divisor     the position of an operand that it divides by, in which zeros are rare
    on_sizes    the operation on polynomials, if it has one, by which symbolic sizes follow from ints
    expand      as for any operator, once Python's numbers have their dtype
    derivative  `derivative(result, *operands)` gives the slope by each operand, or None where that is zero.
                It is written in the terms of `transforms.gradients.terms`. A mask's is `flat`
    """

    is_cellwise = reads_strides = expands_at_any_size = True

    def __init__(
        self,
        name: str,
        formula: Callable[..., Any],
        doc: str,
        *,
        kinds: str = "f",
        fusable: str = REAL,
        scalar: Callable[..., Scalar] | None = None,
        cost: float = 1,
        absorbs: tuple[int, ...] = (),
        divisor: int | None = None,
        commutes: bool = False,
        gives_mask: bool = False,
        on_sizes: Callable[..., Polynomial] | None = None,
        expand: Callable[..., Node | None] | None = None,
        derivative: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.formula, self.doc = name, formula, doc
        self.kinds, self.fusable, self.scalar = kinds, fusable, scalar or self.on_doubles
        self.cost, self.absorbs, self.commutes, self.gives_mask = cost, absorbs, commutes, gives_mask
        self.divisor, self.derivative = divisor, flat if gives_mask else derivative
        code = formula.__code__
        self.parameters = tuple(
            [OPERAND._replace(name=name) for name in code.co_varnames[1 : code.co_argcount]]
        )
        self._module, self._on_sizes, self._expand = formula.__module__, on_sizes, expand

    @property
    def key(self) -> tuple[str, str]:
        return self._module, f"{self.name}/{len(self.parameters)}"

    def __call__(self, first: Any, *others: Any) -> Any:
        """For a derivative: this map of a term, and of other terms or numbers."""
        return first.mapped(self, first, *others)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        tensors = [facts for facts in inputs if facts.kind is Kind.TENSOR]
        if any(facts.kind is Kind.UNKNOWN for facts in inputs):
            return Facts.tensor((None,) * tensors[0].rank, tensors[0].dtype, None) if tensors else Facts()
        dtype = self._result_dtype(inputs)
        if not tensors:
            return self._scalar_facts(inputs, dtype)
        if any(facts.scalar_type is str for facts in inputs):
            hint = "toString(X) gives a matrix as text" if self.scalar is scalars.add else None
            raise ArgumentError(f"cannot apply `{self.name}` to a matrix and a string", hint=hint)
        sizes = tensors[0].sizes
        if any(facts.sizes != sizes for facts in tensors):
            sizes = self._common_sizes(tensors)
        if any(facts.is_opaque for facts in tensors):
            return Facts.tensor(sizes, dtype, None)
        return self._storage_facts(Facts.tensor(sizes, dtype), inputs)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return IndexMaps(tuple([LETTERS[: facts.rank] for facts in inputs]), LETTERS[: result.rank])

    def work(self, result: Facts, *inputs: Facts) -> float:
        return self.cost * result.stored

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        dtype = next((node.facts.dtype for node in inputs if node.facts.dtype != FLOAT64), None)
        if dtype is not None and any(node.facts.dtype != dtype for node in inputs):
            # Rules may let two scalars meet, and two of Python's would be computed as doubles.
            return build.add(self, *[build.add(Cast(dtype), node) for node in inputs])
        return self._expand(build, *inputs) if self._expand else None

    def reference(self, *values: Any) -> Any:
        if SCALARS.issuperset(map(type, values)):
            return self.scalar(*values)
        self.facts(*map(facts_of, values))
        return self.on_tensors(*values)

    def bind(self, *inputs: Facts) -> Callable[..., Any]:
        if all(facts.is_scalar and facts.dtype is FLOAT64 for facts in inputs):
            return self.scalar
        settled = all(facts.scalar_type or (facts.is_tensor and not facts.is_opaque) for facts in inputs)
        return self.on_tensors if settled else self.reference

    def on_tensors(self, *values: Any) -> Any:
        """`reference` with no checks."""
        return sparse_map.apply(self.on_arrays, self.absorbs, self.converted(values))

    def converted(self, values: Sequence[Any]) -> list[Any]:
        """With Python's numbers as NumPy's, which never raise."""
        for value in values:
            if type(value) not in SCALARS:
                return [typed(each, value.dtype) if type(each) in SCALARS else each for each in values]
        return [*map(np.float64, values)]

    def on_arrays(self, *cells: Any) -> Any:
        """On dense arrays and NumPy's scalars."""
        dtype = cells[0].dtype
        with np.errstate(all="ignore"):
            return np.asarray(self.formula(array_math(dtype), *cells), dtype, "C")

    def on_doubles(self, *numbers: Scalar) -> float:
        if str in map(type, numbers):
            raise ArgumentError(f"`{self.name}` needs a number, not a string")
        with np.errstate(all="ignore"):
            return float(self.formula(DOUBLE_MATH, *map(np.float64, numbers)))

    def at(self, *cells: Any) -> Any:
        """The result for one cell, or None if the operands that are not None leave it open."""
        if any(cells[position] == 0 for position in self.absorbs):
            return 0
        return None if any(cell is None for cell in cells) else self.on_arrays(*self.converted(cells))[()]

    def _result_dtype(self, inputs: Sequence[Facts]) -> Dtype:
        dtype = FLOAT64
        for facts in inputs:
            if facts.dtype is not FLOAT64 and facts.dtype != FLOAT64:
                dtype = facts.dtype
        if dtype.kind not in self.kinds:
            raise KindError(f"`{self.name}` is not defined for {dtype}")
        for facts in inputs if dtype is not FLOAT64 else ():
            if facts.dtype != dtype and not (type(facts.value) in NUMBERS and facts.value % 1 == 0):
                raise KindError(
                    f"the operands of `{self.name}` must have one dtype, not {facts.dtype} and {dtype}"
                )
        return dtype

    def _scalar_facts(self, inputs: Sequence[Facts], dtype: Dtype) -> Facts:
        are_pythons = dtype is FLOAT64 and all(facts.dtype is FLOAT64 for facts in inputs)
        if all(facts.value is not None for facts in inputs):
            value = (self.scalar if are_pythons else self.on_tensors)(*[facts.value for facts in inputs])
            is_long = isinstance(value, str) and len(value) > LONGEST_FOLDED_STRING
            return Facts.scalar(str) if is_long else Facts.constant(value)
        if not are_pythons:
            return Facts.tensor((), dtype)
        if any(facts.scalar_type is None for facts in inputs):
            return Facts.scalar()
        if self._on_sizes and all(facts.scalar_type is int for facts in inputs):
            size = combine_sizes(self._on_sizes, *[facts.as_size for facts in inputs])
            # Even `i + 1 - i` is computed, since it may overflow.
            return Facts.of_size(Polynomial.number(size) if isinstance(size, int) else size)
        # The result's type follows from the operands' types, or for a selection from its first value too.
        first, *rest = [SAMPLES[facts.scalar_type or float] for facts in inputs]
        types = {type(self.scalar(sample, *rest)) for sample in (first, type(first)(0))}
        return Facts.scalar(types.pop() if len(types) == 1 else None)

    def _common_sizes(self, tensors: list[Facts]) -> tuple[Size, ...]:
        by_axis = list(zip(*[facts.sizes for facts in tensors]))
        clash = any(len(set(map(constant_size, sizes)) - {1, None}) > 1 for sizes in by_axis)
        if clash or len({facts.rank for facts in tensors}) > 1:
            raise shapes_mismatch(self.name, *tensors)
        return tuple([broadcast_size(*sizes) for sizes in by_axis])

    def _storage_facts(self, dense: Facts, inputs: Sequence[Facts]) -> Facts:
        """Sparse where the sparse operands' zeros are expected to give zeros."""
        densities = {
            position: facts.density
            for position, facts in enumerate(inputs)
            if facts.sparse and facts.sizes == dense.sizes
        }
        if not densities:
            return dense
        if absorbing := [density for position, density in densities.items() if position in self.absorbs]:
            return dense._replace(sparse=True, density=min(absorbing))
        cells = [
            facts.dtype.type(0) if position in densities else self._guess(position, facts)
            for position, facts in enumerate(inputs)
        ]
        if self.at(*cells) != 0:
            return dense
        return dense._replace(sparse=True, density=min(1.0, sum(densities.values())))

    def _guess(self, position: int, operand: Facts) -> Any:
        """A value that behaves, beside a zero, as this operand probably will.

        Thresholds, scales and divisors seldom disturb zeros; the cells of any other matrix might.
        """
        if operand.value is not None:
            return operand.value
        return operand.dtype.type(TYPICAL) if operand.is_scalar or position == self.divisor else None


class Converting(Cellwise, Primitive):
    """A map whose operands keep their own dtypes, and whose result has `dtype`."""

    dtype: Dtype

    __reduce__ = Primitive.__reduce__

    def converted(self, values: Sequence[Any]) -> list[Any]:
        return [np.float64(value) if type(value) in SCALARS else value for value in values]

    def on_arrays(self, *cells: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.asarray(self.formula(array_math(self.dtype), *cells), self.dtype, "C")

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        return None

    def _result_dtype(self, inputs: Sequence[Facts]) -> Dtype:
        return self.dtype


class Cast(Converting):
    """NumPy's `astype`."""

    def __init__(self, dtype: Dtype) -> None:
        self.dtype = FLOAT64 if dtype == FLOAT64 else dtype
        is_mask = dtype.kind == "b"
        formula = (lambda m, a: m.number(a != 0)) if is_mask else (lambda m, a: m.convert(a))
        super().__init__(dtype.name, formula, "", scalar=self.on_tensors, absorbs=(0,), gives_mask=is_mask)

    def converted(self, values: Sequence[Any]) -> list[Any]:
        """A Python int stays exact."""
        return [np.asarray(value)[()] if type(value) in SCALARS else value for value in values]

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        (source,) = inputs
        if source.facts.dtype == self.dtype and source.facts.scalar_type not in (bool, int):
            return source
        if isinstance(source.op, Cast) and source.inputs[0].op.gives_mask:
            return build.add(self, source.inputs[0])  # every dtype holds 0 and 1
        return None


class Ufunc(Converting):
    """Any NumPy or SciPy ufunc with one result, run by itself between kernels."""

    def __init__(self, ufunc: np.ufunc, dtype: Dtype) -> None:
        def formula(m: Any, *cells: Any) -> Any:
            try:
                return ufunc(*cells)
            except ValueError as refusal:  # as of an int to a negative power
                raise ArgumentError(f"`{ufunc.__name__}` failed: {refusal}") from None

        self.dtype = FLOAT64 if dtype == FLOAT64 else dtype
        super().__init__(ufunc.__name__, formula, "", scalar=self.on_tensors, cost=100, fusable="")
        self.parameters = (OPERAND,) * ufunc.nin


def shapes_mismatch(name: str, *tensors: Facts) -> ShapeError:
    a, b = tensors[0], tensors[-1]
    hint = None
    if a.shape == b.shape[::-1]:
        hint = "one is the other's transpose; try t(), or outer() for every pair"
    elif all(mine in (1, theirs) for mine, theirs in zip(a.shape, b.shape)):
        hint = "only the right operand may be a vector; swap them"
    sizes = " and ".join(f"a {facts.size_text} matrix" for facts in tensors)
    return ShapeError(f"cannot apply `{name}` to {sizes}", hint=hint)
