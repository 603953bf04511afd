"""Methods and constants: how `library` declares them, and which overload a call means."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from matfuse.ops.library.frames.java.conversions import (
    converted,
    is_assignable,
    is_subtype,
    non_null,
)
from matfuse.ops.library.frames.java.operators import array_of
from matfuse.ops.library.frames.java.regex import regex_of
from matfuse.ops.library.frames.java.tree import Constant, Expression, call
from matfuse.support.errors import ArgumentError, did_you_mean

Function = TypeVar("Function", bound=Callable[..., Any])

SIGNATURE = re.compile(r"(static )?(\S+) (\w+)\.(\w+)\((.*)\)")


class Method(NamedTuple):
    name: str  # with its class and parameters: `String.substring(int)`
    is_static: bool
    parameters: tuple[str, ...]
    is_variadic: bool  # then the last parameter is an array
    result: str
    run: Callable[..., Any]


METHODS: dict[str, dict[str, list[Method]]] = {}  # by class and name; a constructor is called `new`
FIELDS: dict[str, dict[str, Constant]] = {}


def method(*signatures: str) -> Callable[[Function], Function]:
    """Declare a function as these methods, each like `static int Integer.parseInt(String)`.

    It is given the receiver first, unless it is static. Only an `Object` can arrive as null.
    A parameter of type `Regex` takes a `String`, and gets it translated.
    """

    def declare(run: Function) -> Function:
        for signature in signatures:
            parts = SIGNATURE.fullmatch(signature)
            assert parts, signature
            static, result, owner, name, listed = parts.groups()
            parameters = tuple(listed.replace("...", "[]").split(", ")) if listed else ()
            declared = Method(
                f"{owner}.{name}({listed})", bool(static), parameters, "..." in listed, result, run
            )
            METHODS.setdefault(owner, {}).setdefault(name, []).append(declared)
        return run

    return declare


def field(owner: str, name: str) -> Expression:
    fields = FIELDS.get(owner, {})
    if name not in fields:
        is_method = name in METHODS.get(owner, {})
        hint = f"it is a method: write `{name}()`" if is_method else did_you_mean(name, fields)
        raise ArgumentError(f"`map` has no field `{owner}.{name}`", hint=hint)
    return fields[name]


def invoke(owner: str, name: str, receiver: Expression | None, arguments: Sequence[Expression]) -> Expression:
    """A call of a static method, or of a method of `receiver`."""
    methods = METHODS.get(owner, {})
    overloads = [each for each in methods.get(name, []) if each.is_static == (receiver is None)]
    if not overloads:
        is_length = owner.endswith("[]") and name == "length"
        hint = (
            "an array's `length` has no brackets"
            if is_length
            else did_you_mean(name, methods.keys() - {name})
        )
        kind = "static method" if receiver is None else "method"
        what = f"constructor of `{owner}`" if name == "new" else f"{kind} `{owner}.{name}`"
        raise ArgumentError(f"`map` has no {what}", hint=hint)
    chosen, arguments = _overload(overloads, arguments)
    operands = [_passed(argument, type) for argument, type in zip(arguments, chosen.parameters)]
    receivers = [] if receiver is None else [non_null(receiver)]
    return call(chosen.result, chosen.name, chosen.run, *receivers, *operands)


def _overload(
    overloads: list[Method], arguments: Sequence[Expression]
) -> tuple[Method, Sequence[Expression]]:
    """Java tries them without boxing, then with it, and then with any number of last arguments."""
    types = [argument.type for argument in arguments]
    for passes in (is_subtype, is_assignable):
        fitting = [each for each in overloads if _all_pass(passes, types, each.parameters)]
        for each in fitting:
            if all(_all_pass(is_subtype, each.parameters, other.parameters) for other in fitting):
                return each, arguments
    for each in overloads:
        if each.is_variadic:
            *fixed, array = each.parameters
            item, rest = array.removesuffix("[]"), arguments[len(fixed) :]
            if _all_pass(is_assignable, types, fixed + [item] * len(rest)):
                return each, [*arguments[: len(fixed)], array_of(item, rest)]
    name = overloads[0].name.partition("(")[0]
    known = ", ".join(f"`{each.name.removeprefix(name)}`" for each in overloads).replace("Regex", "String")
    raise ArgumentError(f"`map` has no `{name}({', '.join(types)})`", hint=f"it takes {known}")


def _all_pass(passes: Callable[[str, str], bool], types: Sequence[str], parameters: Sequence[str]) -> bool:
    return len(types) == len(parameters) and all(
        passes(*(type.replace("Regex", "String") for type in pair)) for pair in zip(types, parameters)
    )


def _passed(argument: Expression, parameter: str) -> Expression:
    if parameter == "Regex":
        return call("Regex", "String to Regex", regex_of, non_null(argument))
    value = converted(argument, parameter)
    return value if parameter == "Object" else non_null(value)
