"""An operator's parameters, read from its Python annotations: which values fit, and how they convert."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.ir import Facts, Kind
from matfuse.support.errors import ArgumentError, KindError, did_you_mean
from matfuse.values import Structured, Value, as_dense

REQUIRED: Any = object()
FRAME_TO_MATRIX = "as.matrix converts a frame of numbers, and transformencode any"

KIND_OF_ANNOTATION = {
    **dict.fromkeys(["Matrix", "Dense"], Kind.TENSOR),
    **dict.fromkeys(["Scalar", "bool", "int", "float", "str"], Kind.SCALAR),
    "Frame": Kind.FRAME,
    "DmlList": Kind.LIST,
    "None": Kind.NOTHING,
    "Value": Kind.UNKNOWN,
}
SCALAR_TYPES: dict[str, type] = {"bool": bool, "int": int, "float": float, "str": str}
NUMBERS = frozenset({"bool", "int", "float"})
DESCRIPTIONS = {
    "Dense": "a matrix",
    "DmlList": "a list",
    "bool": "TRUE or FALSE",
    "int": "a number",
    "float": "a number",
    "str": "a string",
}


def facts_of(value: Value) -> Facts:
    """All that can be known of a value."""
    if isinstance(value, np.ndarray):
        return Facts(Kind.TENSOR, value.shape, value.dtype, False)
    if isinstance(value, Structured):
        if value.kind == Kind.LIST:
            return Facts(Kind.LIST)
        return Facts(
            Kind(value.kind), value.shape, value.dtype, value.is_sparse, value.density, remote=value.is_remote
        )
    if isinstance(value, tuple):
        return Facts.several(*map(facts_of, value))
    return Facts.constant(value)


def facts_from_annotation(annotation: str) -> Facts:
    """What a return annotation promises."""
    if annotation.startswith("tuple["):
        return Facts.several(*[facts_from_annotation(part.strip()) for part in annotation[6:-1].split(",")])
    kind = KIND_OF_ANNOTATION.get(annotation, Kind.UNKNOWN)
    if kind is Kind.TENSOR:
        return Facts.matrix(sparse=False if annotation == "Dense" else None)
    return Facts.scalar(SCALAR_TYPES.get(annotation)) if kind is Kind.SCALAR else Facts.of_kind(kind)


def describe(facts: Facts) -> str:
    """A value's type as a message names it."""
    name = str(facts) if facts.is_scalar else facts.kind.value
    return name if facts.kind is Kind.NOTHING else f"{'an' if name[0] in 'iu' else 'a'} {name}"


def truncate(number: float) -> int:
    if not math.isfinite(number):
        raise ArgumentError(f"expected a whole number, not {'NaN' if number != number else 'Infinity'}")
    if abs(number) >= 2**63:
        raise ArgumentError(f"{number:.3g} is too large for a 64-bit int")
    return int(number)


class Parameter(NamedTuple):
    name: str
    accepts: frozenset[str]  # the alternatives of its annotation
    default: Any = REQUIRED
    repeats: bool = False

    def fits(self, facts: Facts, loosely: bool) -> bool:
        """Whether such a value may be passed. Loosely, a 1 x 1 matrix also stands for a number."""
        if facts.kind is Kind.UNKNOWN or "Value" in self.accepts:
            return True
        if facts.is_scalar and facts.scalar_type is not None and "Scalar" not in self.accepts:
            return "str" in self.accepts if facts.scalar_type is str else bool(self.accepts & NUMBERS)
        if any(KIND_OF_ANNOTATION[name] is facts.kind for name in self.accepts):
            return True
        return loosely and facts.is_matrix and facts.cells == 1 and bool(self.accepts & NUMBERS)

    def convert(self, value: Value) -> Value:
        """A value that fits, as the annotation has it."""
        accepts = self.accepts
        if "Value" in accepts or value is None:
            return value
        if not isinstance(value, int | float | str):
            if "Matrix" in accepts or getattr(value, "kind", Kind.TENSOR) != Kind.TENSOR:
                return value
            if "Dense" in accepts:
                return as_dense(value)
            value = float(as_dense(value)[0, 0])
        if "Scalar" in accepts or type(value).__name__ in accepts:
            return value
        return float(value) if "float" in accepts else truncate(value) if "int" in accepts else bool(value)

    def keeps(self, facts: Facts) -> bool:
        """Whether `convert` surely changes nothing."""
        if facts.is_scalar:
            return facts.value is not None and type(self.convert(facts.value)) is facts.scalar_type
        return "Dense" not in self.accepts

    def convert_facts(self, facts: Facts) -> Facts:
        """The facts of the converted value."""
        if facts.value is not None:
            return Facts.constant(self.convert(facts.value))
        return facts if self.fits(facts, loosely=False) else Facts.scalar()

    def mismatch(self, operator: str, facts: Facts) -> ArgumentError:
        wanted = {DESCRIPTIONS.get(name, f"a {name.lower()}") for name in self.accepts - {"None"}}
        is_unconverted = facts.kind is Kind.FRAME and "a matrix" in wanted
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
        Parameter(
            name.removesuffix("_").replace("__", "."),
            frozenset(function.__annotations__[name].split(" | ")),
            default,
            repeats and position == code.co_argcount,
        )
        for position, (name, default) in enumerate(zip(names, padded))
    )


def arrange(
    operator: str, parameters: Sequence[Parameter], positional: int, keywords: Sequence[str]
) -> list[int | Parameter]:
    """For each input of the operator: which argument supplies it, or the parameter whose default does."""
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
