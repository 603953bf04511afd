"""An operator's parameters, read from its Python annotations: which values fit, and how they convert."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, Self, Union, get_args, get_origin

import numpy as np

from matfuse.ir import Facts, Kind
from matfuse.ir.facts import FLOAT64
from matfuse.support.errors import ArgumentError, KindError, did_you_mean
from matfuse.values import Dense, Sparse, Structured, Value, as_dense
from matfuse.values.frame import Frame
from matfuse.values.lists import DmlList

REQUIRED: Any = object()
FRAME_TO_MATRIX = "as.matrix converts a frame of numbers, and transformencode any"

NUMBERS = frozenset({bool, int, float})
SCALARS = NUMBERS | {str}
KINDS: dict[type, Kind] = {
    **dict.fromkeys([*SCALARS, np.bool_, np.number], Kind.SCALAR),
    **dict.fromkeys([np.ndarray, Sparse], Kind.TENSOR),
    NoneType: Kind.NOTHING,
}
DESCRIPTIONS: dict[type, str] = {
    np.ndarray: "a matrix",
    Frame: "a frame",
    DmlList: "a list",
    bool: "TRUE or FALSE",
    int: "a number",
    float: "a number",
    str: "a string",
}


def facts_of(value: Value) -> Facts:
    """All that can be known of a value."""
    if isinstance(value, np.ndarray):
        return Facts(Kind.TENSOR, value.shape, value.dtype, False)
    if isinstance(value, Structured):
        if value.kind == Kind.LIST:
            return Facts(Kind.LIST)
        held = value.is_sparse, value.density
        return Facts(
            Kind(value.kind), value.shape, value.dtype, *held, remote=value.is_remote, encoding=value.encoding
        )
    if isinstance(value, tuple):
        return Facts.several(*map(facts_of, value))
    return Facts.constant(value)


def kind_of(member: type) -> Kind:
    """Of the values of a class. A subclass of `Structured` names its own."""
    return KINDS.get(member) or Kind(getattr(member, "kind", Kind.UNKNOWN))


def _class_of(annotation: Any) -> Any:
    """From NumPy 2.5, `NDArray` is an alias of the kind that a `type` statement makes."""
    origin = get_origin(annotation) or annotation
    return _class_of(origin.__value__) if hasattr(origin, "__value__") else origin


@cache
def _alternatives(annotation: Any) -> tuple[frozenset[type], bool]:
    """The classes in a union, and whether its arrays may have any dtype and rank."""
    if isinstance(annotation, str):
        raise TypeError(f"`{annotation}` is a string: an operator's module must not postpone its annotations")
    members = get_args(annotation) if get_origin(annotation) in (UnionType, Union) else (annotation,)
    classes = [NoneType if member is None else _class_of(member) for member in members]
    return frozenset(classes), any(c is np.ndarray and m != Dense for c, m in zip(classes, members))


def promised_by(annotation: Any) -> Facts:
    """What a return annotation says of the result."""
    if get_origin(annotation) is tuple:
        return Facts.several(*map(promised_by, get_args(annotation)))
    types, any_tensor = _alternatives(annotation)
    kind, *others = set(map(kind_of, types))
    if others or any_tensor:
        return Facts()
    if kind is Kind.TENSOR:
        return Facts.matrix(sparse=None if Sparse in types else False)
    if kind is Kind.SCALAR:
        return Facts.scalar(*types) if len(types) == 1 else Facts.scalar()
    return Facts.of_kind(kind)


def describe(facts: Facts) -> str:
    """A value's type as a message names it."""
    name = str(facts) if facts.is_scalar else facts.kind.value
    if facts.is_tensor and not is_double_matrix(facts):
        name = f"{name if facts.is_matrix else f'{facts.rank}-dimensional array'} of {facts.dtype}"
    return name if facts.kind is Kind.NOTHING else f"{'an' if name[0] in 'iu' else 'a'} {name}"


def is_double_matrix(facts: Facts) -> bool:
    return facts.is_matrix and facts.dtype == FLOAT64


def truncate(number: float) -> int:
    if not math.isfinite(number):
        raise ArgumentError(f"expected a whole number, not {'NaN' if number != number else 'Infinity'}")
    if abs(number) >= 2**63:
        raise ArgumentError(f"{number:.3g} is too large for a 64-bit int")
    return int(number)


class Parameter(NamedTuple):
    """Make one with `of`.

    `Matrix` and `Dense` take only float64 at rank 2, and `Tensor` any dtype and rank. NumPy's scalars arrive
    as they are for `Number`, or beside `Tensor`; otherwise they become Python's.
    """

    name: str
    types: frozenset[type]  # the alternatives of its annotation
    default: Any
    repeats: bool
    any_tensor: bool
    takes_cell: bool  # a 1 x 1 matrix may stand for a number

    @classmethod
    def of(cls, name: str, annotation: Any = Value, default: Any = REQUIRED, repeats: bool = False) -> Self:
        types, any_tensor = _alternatives(annotation)
        takes_cell = bool(types & NUMBERS) and not types >= SCALARS
        if any_tensor and types & NUMBERS:
            types |= {np.bool_, np.number}
        return cls(name, types, default, repeats, any_tensor, takes_cell)

    @property
    def takes_anything(self) -> bool:
        return Structured in self.types

    @property
    def densifies(self) -> bool:
        """Whether a sparse matrix is made dense on its way in."""
        return np.ndarray in self.types and Sparse not in self.types and not self.takes_anything

    def fits(self, facts: Facts, loosely: bool) -> bool:
        """Whether such a value may be passed. Loosely, a 1 x 1 matrix also stands for a number."""
        kind, types = facts.kind, self.types
        if kind is Kind.UNKNOWN or Structured in types:
            return True
        if kind is Kind.TENSOR:
            if not is_double_matrix(facts):
                return self.any_tensor
            return np.ndarray in types or (loosely and self.takes_cell and facts.cells == 1)
        if kind is not Kind.SCALAR or facts.scalar_type is None:
            return kind in map(kind_of, types)
        if facts.scalar_type is str:
            return str in types
        return np.number in types or (facts.dtype.kind != "c" and not NUMBERS.isdisjoint(types))

    def convert(self, value: Any) -> Any:
        """A value that fits, as the annotation has it."""
        types = self.types
        if type(value) in types or Structured in types or value is None:
            return value
        if isinstance(value, np.generic):
            return value if np.number in types else self.convert(value.item())
        if not isinstance(value, int | float | str):
            if Sparse in types or getattr(value, "kind", Kind.TENSOR) != Kind.TENSOR:
                return value
            return as_dense(value) if np.ndarray in types else self.convert(as_dense(value).item())
        return float(value) if float in types else truncate(float(value)) if int in types else bool(value)

    def keeps(self, facts: Facts) -> bool:
        """Whether `convert` surely changes nothing."""
        if facts.is_scalar:
            return facts.value is not None and type(self.convert(facts.value)) is facts.scalar_type
        return not self.densifies

    def presume(self, facts: Facts) -> Facts:
        """Only DML has values of unknown kind, so one that is passed as a `Tensor` is a matrix of doubles."""
        only_tensors = facts.kind is Kind.UNKNOWN and self.any_tensor and self.types <= {np.ndarray, Sparse}
        return Facts.of_kind(Kind.TENSOR) if only_tensors else facts

    def convert_facts(self, facts: Facts) -> Facts:
        """The facts of the converted value."""
        if facts.value is not None:
            return Facts.constant(self.convert(facts.value))
        stops_being_numpys = facts.is_scalar and facts.dtype != FLOAT64 and np.number not in self.types
        return Facts.scalar() if stops_being_numpys or not self.fits(facts, loosely=False) else facts

    def mismatch(self, operator: str, facts: Facts) -> ArgumentError:
        wanted = {DESCRIPTIONS[member] for member in self.types & DESCRIPTIONS.keys()}
        if self.types >= SCALARS:
            wanted = wanted - {DESCRIPTIONS[member] for member in SCALARS} | {"a scalar"}
        elif np.number in self.types:
            wanted.discard(DESCRIPTIONS[bool])
        is_unconverted = facts.kind is Kind.FRAME and "a matrix" in wanted
        if facts.is_tensor and "a matrix" in wanted:
            wanted = wanted - {"a matrix"} | {"a matrix of float64"}
        return KindError(
            f"`{self.name}` of `{operator}` must be {' or '.join(sorted(wanted))}, not {describe(facts)}",
            hint=FRAME_TO_MATRIX if is_unconverted else None,
        )


def parameters_of(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    """In a parameter's DML name, `__` is a dot and a final `_` is dropped: `lower__tail`, `lambda_`."""
    code, defaults = function.__code__, function.__defaults__ or ()
    repeats = bool(code.co_flags & 4)  # has *args; `inspect.signature` would double our start-up time
    names = code.co_varnames[: code.co_argcount + repeats]
    padded = [*[REQUIRED] * (code.co_argcount - len(defaults)), *defaults, REQUIRED]
    return tuple(
        Parameter.of(
            name.removesuffix("_").replace("__", "."),
            function.__annotations__[name],
            default,
            repeats and position == code.co_argcount,
        )
        for position, (name, default) in enumerate(zip(names, padded))
    )


def arrange(
    operator: str, parameters: Sequence[Parameter], positional: int, keywords: Sequence[str]
) -> list[int | Parameter]:
    """For each input of the operator: which argument supplies it, or the parameter whose default does."""
    if not all(keywords):  # from a list in which only some elements have names
        positional, keywords = positional + len(keywords), ()
    fixed = [parameter for parameter in parameters if not parameter.repeats]
    if positional > len(fixed) == len(parameters):
        raise KindError(f"`{operator}` takes at most {len(fixed)} argument(s), not {positional}")
    names = [parameter.name for parameter in fixed]
    given = dict(zip(names, range(positional)))
    for position, keyword in enumerate(keywords, positional):
        if keyword not in names:
            hint = did_you_mean(keyword, names) or f"its parameters are {', '.join(names) or 'unnamed'}"
            raise KindError(f"`{operator}` has no parameter `{keyword}`", hint=hint)
        if keyword in given:
            raise KindError(f"`{keyword}` of `{operator}` is given twice")
        given[keyword] = position
    for parameter in fixed:
        if parameter.default is REQUIRED and parameter.name not in given:
            raise KindError(f"`{operator}` needs the argument `{parameter.name}`")
    return [*[given.get(parameter.name, parameter) for parameter in fixed], *range(len(fixed), positional)]
