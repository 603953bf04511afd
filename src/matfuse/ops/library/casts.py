"""Conversions between types: those that a program asks for, and those that a declaration implies."""

from collections.abc import Callable
from typing import Any

from matfuse.ir import Facts, Kind, Node, NodeBuilder
from matfuse.ops.checks import first_input, same
from matfuse.ops.core.scalars import LARGEST_INT
from matfuse.ops.definition import Builtin, operator
from matfuse.ops.signature import FRAME_TO_MATRIX, Parameter, describe, facts_of
from matfuse.support.errors import ArgumentError, KindError
from matfuse.values import Matrix, Scalar, Value
from matfuse.values.text import format_scalar, parse_double


def to_double(x: Scalar) -> float:
    try:
        return parse_double(x) if isinstance(x, str) else float(x)
    except ValueError:
        raise ArgumentError(f'cannot read "{x}" as a number') from None


def to_int(x: Scalar) -> int:
    is_whole = isinstance(x, str) and x.isascii() and x.strip().removeprefix("-").isdigit() and len(x) < 99
    number = int(x) if is_whole or isinstance(x, int) else to_double(x)
    return 0 if number != number else int(max(-LARGEST_INT - 1, min(number, LARGEST_INT)))


def to_boolean(x: Scalar) -> bool:
    return x.lower() == "true" if isinstance(x, str) else bool(x)


class Cast(Builtin):
    """A scalar, or the cell of a 1 x 1 matrix, as another type of scalar."""

    parameters = (Parameter.of("x", Scalar)._replace(takes_cell=True),)

    def __init__(self, names: str, result: type, convert: Callable[[Scalar], Scalar], doc: str) -> None:
        self.name, self.promised, self.convert, self.doc = (
            names.split()[0],
            Facts.scalar(result),
            convert,
            doc,
        )
        self.register(names.split())

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        return self.promised if inputs[0].value is None else Facts.constant(self.convert(inputs[0].value))

    def reference(self, *values: Value) -> Scalar:
        if not isinstance(values[0], int | float | str):
            self.check_kinds([facts_of(values[0])])
        return self.convert(self.parameters[0].convert(values[0]))

    def bind(self, *inputs: Facts) -> Callable[..., Scalar]:
        return self.convert if inputs[0].is_scalar else self.reference

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        return inputs[0] if inputs[0].facts.scalar_type is self.promised.scalar_type else None


AS_DOUBLE = Cast("as.double", float, to_double, "A scalar as a double. A string is parsed.")
AS_INTEGER = Cast("as.integer", int, to_int, "A scalar as an int, rounded toward zero. NaN gives 0.")
AS_BOOLEAN = Cast(
    "as.logical as.boolean",
    bool,
    to_boolean,
    'Whether a number is not zero, or a string is "true" in any case.',
)
AS_STRING = Cast("as.string", str, format_scalar, "A scalar as the text that `print` shows.")


@operator("as.scalar", "castAsScalar", facts=lambda x: x, expand=first_input)
def SCALAR_AS_SCALAR(x: Scalar) -> Scalar:
    """A scalar, unchanged."""
    return x


@operator(
    "as.matrix",
    facts=lambda X: X._replace(remote=False),
    expand=first_input,
    reads_cells=False,
    expands_at_any_size=True,
)
def MATRIX_AS_MATRIX(X: Matrix) -> Matrix:
    """A matrix, unchanged."""
    return X


@operator("local", facts=same, expand=first_input)
def LOCAL(X: Matrix) -> Matrix:
    """Returns its input: the planner decides where each matrix lives."""
    return X


SCALAR_CASTS = {"int": AS_INTEGER, "double": AS_DOUBLE, "boolean": AS_BOOLEAN, "string": AS_STRING}


class Declared(Builtin):
    """`DECLARED(value, type_name, what)`: a function's parameter or result, as its declaration has it.

    A scalar is converted. Anything else must have the declared kind, and is passed on as it is.
    """

    name = "declared"
    reads_cells, expands_at_any_size = False, True
    doc = ""
    parameters = tuple(Parameter.of(name) for name in ("value", "type_name", "what"))

    def facts(self, *inputs: Facts) -> Facts:
        value, type_name, what = inputs[0], inputs[1].value, inputs[2].value
        if type_name == "unknown":
            return value
        cast = SCALAR_CASTS.get(type_name)
        if value.kind is Kind.UNKNOWN:
            return cast.promised if cast else Facts.of_kind(Kind(type_name))
        if value.kind is not (Kind.SCALAR if cast else Kind(type_name)):
            wanted = describe(cast.promised if cast else Facts.of_kind(Kind(type_name)))
            kinds, hint = (value.kind, Kind.SCALAR if cast else Kind(type_name)), None
            if set(kinds) == {Kind.SCALAR, Kind.TENSOR}:
                hint = f"as.{'scalar' if cast else 'matrix'}() converts one value"
            elif kinds == (Kind.FRAME, Kind.TENSOR):
                hint = FRAME_TO_MATRIX
            raise KindError(f"{what} must be {wanted}, not {describe(value)}", hint=hint)
        return cast.facts(value) if cast else value

    def reference(self, *values: Any) -> Any:
        value, type_name, what = values
        if type_name in SCALAR_CASTS and isinstance(value, int | float | str):
            return SCALAR_CASTS[type_name].convert(value)
        self.facts(facts_of(value), Facts.constant(type_name), Facts.constant(what))
        return value

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        value, type_name = inputs[0], inputs[1].value
        if type_name == "unknown" or value.facts.kind == type_name:
            return value
        cast = SCALAR_CASTS.get(type_name)
        if cast and value.facts.is_scalar:
            return cast.expand(build, value) or build.add(cast, value)
        return None

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0


DECLARED = Declared()
