"""`grad(f(W, X), "W")` and its kin, each a call of a function that is derived from the script's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from matfuse import ir
from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.modules import Callee
from matfuse.ir import Facts, Kind
from matfuse.ir.program import Derivative, Wanted
from matfuse.support.errors import ArgumentError, KindError, did_you_mean

FORMS = {"grad": Wanted.GRADIENT, "valueAndGrad": Wanted.BOTH, "hvp": Wanted.HESSIAN_PRODUCT}
EXAMPLES = {
    "grad": 'grad(loss(W, X), "W")',
    "valueAndGrad": 'valueAndGrad(loss(W, X), "W")',
    "hvp": 'hvp(loss(W, X), "W", V)',
}
AT_NONZEROS = "nonZeros"
DIFFERENTIABLE = {
    "matrix": Facts.matrix(sparse=None),
    "double": Facts.scalar(float),
    "list": Facts(Kind.LIST),
}
OPEN = ("unknown", "scalar")  # whose values tell, when they exist


class Choice(NamedTuple):
    """A parameter that the gradient is taken by."""

    declaration: syntax.Declaration
    is_at_nonzeros: bool
    vector: syntax.Expression | None


def inner_call(apply: syntax.Apply) -> syntax.Apply:
    call = apply.arguments[0] if apply.arguments and not apply.keywords[0] else None
    if not isinstance(call, syntax.Apply):
        raise needs_a_call(apply)
    return call


def needs_a_call(apply: syntax.Apply) -> ArgumentError:
    return ArgumentError(
        f"`{apply.function}` needs a call of a function that is written in DML first",
        hint=f"as in {EXAMPLES[apply.function]}",
    )


def choices_of(apply: syntax.Apply, callee: Callee, passed: Sequence[str]) -> list[Choice]:
    """With no name, the first parameter."""
    declared, width = callee.function.parameters, 1 + (FORMS[apply.function] is Wanted.HESSIAN_PRODUCT)
    rest = list(zip(apply.keywords[1:], apply.arguments[1:]))
    if len(rest) == width - 1 and declared:
        rest.insert(0, (None, syntax.Literal(declared[0].name, apply.span)))
    if not rest or len(rest) % width:
        what = "a name and a vector" if width == 2 else "the name"
        message = f"`{apply.function}` needs {what} for each parameter that it is taken by"
        raise ArgumentError(message, hint=f"as in {EXAMPLES[apply.function]}")
    choices = [
        Choice(_declaration(name, callee, passed), bool(keyword), rest[at + 1][1] if width == 2 else None)
        for at, (keyword, name) in enumerate(rest)
        if at % width == 0
    ]
    for at, (keyword, _) in enumerate(rest):
        if keyword and (keyword.name != AT_NONZEROS or at % width):
            hint = f'{AT_NONZEROS}="W" takes the gradient only at the non-zeros of W'
            raise ArgumentError(f"`{apply.function}` has no `{keyword.name}`", hint=hint, span=keyword.span)
    if len({choice.declaration.name for choice in choices}) < len(choices):
        raise ArgumentError(f"`{apply.function}` names a parameter twice")
    return choices


def _declaration(given: syntax.Expression, callee: Callee, passed: Sequence[str]) -> syntax.Declaration:
    declared = {parameter.name: parameter for parameter in callee.function.parameters}
    if not (isinstance(given, syntax.Literal) and isinstance(name := given.value, str)):
        hint = f"`{callee.name}` has " + ", ".join([f'"{each}"' for each in declared])
        raise ArgumentError("expected the name of a parameter, in quotes", hint=hint, span=given.span)
    if name not in declared:
        message = f"`{callee.name}` has no parameter `{name}`"
        raise ArgumentError(message, hint=did_you_mean(name, declared), span=given.span)
    if declared[name].type_name not in (*DIFFERENTIABLE, *OPEN):
        message = f"cannot differentiate by `{name}`, which is declared as {declared[name].type_name}"
        raise KindError(
            message, hint="a gradient is by a matrix, a double or a list of them", span=given.span
        )
    if name not in passed:
        raise ArgumentError(f"the call must pass `{name}`, since the gradient is by it", span=given.span)
    return declared[name]


def derived_function(apply: syntax.Apply, callee: Callee, choices: Sequence[Choice]) -> ir.Function:
    """Its results are the value if that is wanted, the gradients, and the function's further results."""
    first, *further = callee.function.results or [None]
    if first is None or first.type_name not in ("double", *OPEN):
        raise KindError(
            f"a gradient needs a function whose first result is a double, and `{callee.name}` gives "
            + (f"a {first.type_name}".replace("a int", "an int") if first else "none"),
            hint="sum() or as.scalar() makes a double of a matrix" if first else None,
        )
    by = tuple([choice.declaration.name for choice in choices])
    at_nonzeros = tuple([choice.declaration.name for choice in choices if choice.is_at_nonzeros])
    derivative = Derivative(callee.key, FORMS[apply.function], by, at_nonzeros)
    results = [ir.Parameter(first.name, Facts.scalar(float))] * (derivative.wanted is Wanted.BOTH)
    for name, choice in zip(by, choices):
        results.append(ir.Parameter(f"d{name}", DIFFERENTIABLE.get(choice.declaration.type_name, Facts())))
    results += [ir.Parameter(result.name, Facts()) for result in further if result]
    return ir.Function(apply.function, (), tuple(results), (), callee.function.span, derivative)
