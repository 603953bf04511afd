"""What a `parfor` may do: its options, and the outer variables that its iterations share."""

from __future__ import annotations

from collections.abc import Set

from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.dependence import check_independence
from matfuse.support.errors import ParseError, did_you_mean

HEEDED_OPTIONS = ("check", "par", "tasksize", "mode")
OPTIONS = (*HEEDED_OPTIONS, "taskpartitioner", "datapartitioner", "resultmerge", "opt", "log", "profile")


def options_of(loop: syntax.For) -> dict[str, syntax.Expression]:
    """The options that the runtime heeds."""
    for option, value in loop.options:
        if option.name not in OPTIONS:
            hint = did_you_mean(option.name, OPTIONS) or f"its options are {', '.join(OPTIONS)}"
            raise ParseError(f"`parfor` has no option `{option.name}`", hint=hint, span=option.span)
        if option.name == "check" and not (isinstance(value, syntax.Literal) and value.value in (0, 1)):
            raise ParseError("`check` is 0 or 1", span=value.span)
    options = {option.name: value for option, value in loop.options if option.name in HEEDED_OPTIONS}
    if isinstance(mode := options.get("mode"), syntax.Name):
        options["mode"] = syntax.Literal(mode.name, mode.span)  # a bare word, such as LOCAL
    return options


def shared_variables(
    loop: syntax.For, outer: Set[str], scalars: Set[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The outer variables that the body writes, and those that it only adds to. Raises if it may not."""
    written: dict[str, syntax.Target] = {}
    added: dict[str, syntax.Target] = {}
    for statement in syntax.statements_in(loop.body):
        if isinstance(statement, syntax.Unpack) and statement.call.function == "stop":
            hint = "note the failure in a result matrix, and stop after the loop"
            raise ParseError("`stop` is not allowed in a `parfor`", hint=hint, span=statement.span)
        for target in syntax.targets_of(statement):
            if target.name in outer and target.name != loop.variable:
                adds = isinstance(statement, syntax.Assign) and statement.accumulates
                (added if adds and isinstance(target, syntax.Name) else written)[target.name] = target
    accumulators = tuple(name for name in added if name not in written)
    check = options_of(loop).get("check")
    if not isinstance(check, syntax.Literal) or check.value:
        for name in scalars & set(accumulators):
            hint = "add to a 1 x 1 matrix instead"
            raise ParseError(
                f"`parfor` cannot add to the outer scalar `{name}`", hint=hint, span=added[name].span
            )
        check_independence(loop, written, accumulators)
    return tuple(written), accumulators
