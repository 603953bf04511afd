"""Expressions to nodes. Calls of DML functions become statements of their own on the way."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from matfuse import ir
from matfuse.frontends.dml import apache_dialect, syntax
from matfuse.frontends.dml.blocks import Emitter
from matfuse.frontends.dml.modules import Callee, Module, Modules
from matfuse.frontends.dml.overloads import IS_SCALAR, KIND_TEST
from matfuse.ir import Builder, Kind, Node
from matfuse.ir.program import Derivative
from matfuse.ops.calls import call
from matfuse.ops.core import basics
from matfuse.ops.lookup import builtins_named
from matfuse.ops.signature import REQUIRED, Parameter, arrange
from matfuse.support.errors import ArgumentError, Error, ParseError, Span, did_you_mean
from matfuse.values import Scalar

HIDDEN_OPERATORS = {
    KIND_TEST: IS_SCALAR,
    apache_dialect.FACTOR: apache_dialect.AS_FACTOR,
    apache_dialect.WORDS: apache_dialect.WORDS_OF,
}
SPECIAL_FORMS = ("eval", "evalList", "exists", "ifdef", *HIDDEN_OPERATORS)
DERIVATIVES = ("grad", "valueAndGrad", "hvp")  # a function of the script or of a library comes first
# SystemDS reads argument names only for these builtins, and for those that take a `target` or a `stride`.
READS_NAMES = ("rand", "Rand", "matrix", "frame", "list", "read", "write", "print", "paramserv")

FOREIGN_CONSTANTS = {
    **dict.fromkeys(["true", "True", "T"], "TRUE"),
    **dict.fromkeys(["false", "False", "F"], "FALSE"),
    **dict.fromkeys(["NA", "nan"], "NaN"),
    **dict.fromkeys(["inf", "Infinity"], "Inf"),
}


class ProgramScope(Protocol):
    """What the translators of one program's functions share."""

    modules: Modules
    arguments: Mapping[str, Scalar]
    temporaries: itertools.count[int]

    def require(self, callee: Callee, span: Span | None) -> str:
        """Have the function translated too, and give the key that it will have among the program's."""

    def require_derived(self, function: ir.Function) -> str:
        """Add a function that has a `derivative`, and give its key."""


class ExpressionTranslator:
    def __init__(self, translation: ProgramScope, module: Module, names: Iterable[str]) -> None:
        self.translation = translation
        self.module = module
        self.names = set(names)  # the variables that the text so far assigns
        self.scalars: set[str] = set()  # those whose last assignment plainly gives a scalar
        self.cells: set[str] = set()  # in Apache's library, those that hold a cell of a frame
        self._is_apaches = module.is_apaches
        self.out = Emitter(translation.temporaries)

    def value(self, expression: syntax.Expression) -> Node:
        out = self.out
        expression = self.in_dialect(expression)
        out.build.span = expression.span
        match expression:
            case syntax.Name():
                return self.variable(expression.name, expression.span)
            case syntax.Literal():
                return out.build.literal(expression.value)
            case syntax.Chain():
                left = self.value(expression.first)
                for link in expression.links:
                    out.held.append(left)
                    right = self.value(link.operand)
                    left = self.builtin(link.operator, link.span, [out.held.pop(), right])
                return left
            case syntax.Apply():
                return self.results(expression, 1)[0]
            case syntax.Indexed():
                bounds = self.bounds(expression)
                return self.builtin(
                    "[]", expression.span, [self.variable(expression.name, expression.span), *bounds]
                )
            case syntax.Argument():
                return self._argument(expression)

    def in_dialect(self, expression: syntax.Expression) -> syntax.Expression:
        return apache_dialect.as_systemds_reads(expression, self.cells) if self._is_apaches else expression

    def values(self, expressions: Sequence[syntax.Expression]) -> list[Node]:
        for expression in expressions:
            self.out.held.append(self.value(expression))
        return self.out.release(len(expressions))

    def stored(self, expressions: Sequence[syntax.Expression]) -> list[str]:
        """Variables that hold the values, for a statement that comes next."""
        return [self.out.store(value) for value in self.values(expressions)]

    def variable(self, name: str, span: Span) -> Node:
        if name not in self.names:
            hint = f"DML writes `{FOREIGN_CONSTANTS[name]}`" if name in FOREIGN_CONSTANTS else None
            raise ParseError(
                f"`{name}` is used before anything is assigned to it",
                hint=hint or did_you_mean(name, self.names),
                span=span,
            )
        self.out.build.span = span
        return self.out.read(name)

    def bounds(self, indexed: syntax.Indexed) -> list[Node]:
        given = self.values(indexed.rows + indexed.cols)
        sides = given[: len(indexed.rows)], given[len(indexed.rows) :]
        return [side[end] if side else self.out.build.literal(None) for side in sides for end in (0, -1)]

    def builtin(self, name: str, span: Span, positional: Sequence[Node], **named: Node) -> Node:
        self.out.build.span = span
        try:
            return call(self.out.build, name, *positional, named=named)
        except Error as error:
            raise error.at(span) from None

    def callee(self, name: str) -> Callee | None:
        """The DML function of this name, unless a native operator comes first."""
        modules = self.translation.modules
        callee = modules.local(self.module, name)
        if callee or builtins_named(name) or name in SPECIAL_FORMS:
            return callee
        if (callee := modules.from_library(self.module, name)) or name in DERIVATIVES:
            return callee
        raise modules.unknown(self.module, name)

    def results(self, apply: syntax.Apply, wanted: int) -> list[Node]:
        """The first `wanted` results of a call."""
        try:
            if callee := self.callee(apply.function):
                return self._function_results(callee, apply, wanted)
            if apply.function in DERIVATIVES:
                return self._derivative_results(apply, wanted)
            if apply.function not in SPECIAL_FORMS:
                return self._builtin_results(apply, wanted)
            if apply.function in ("eval", "evalList"):
                return self._evaluate(apply, wanted)
            _check_count(apply, wanted, 1, has_effect=False)
            if hidden := HIDDEN_OPERATORS.get(apply.function):
                return [self.out.build.add(hidden, *self.values(apply.arguments))]
            return [self._ifdef(apply) if apply.function == "ifdef" else self._exists(apply)]
        except Error as error:
            raise error.at(apply.span) from None

    def _function_results(self, callee: Callee, apply: syntax.Apply, wanted: int) -> list[Node]:
        results = self.call_function(callee, apply, [self.out.temporary() for _ in range(wanted)])
        return [self.out.read(name) for name in results]

    def call_function(self, callee: Callee, apply: syntax.Apply, results: Sequence[str]) -> Sequence[str]:
        _check_count(apply, len(results), len(callee.function.results), has_effect=True)
        parameters = _match_parameters(callee, apply)
        arguments = dict(zip(parameters, self.stored(apply.arguments)))
        key = self.translation.require(callee, apply.span)
        self.out.emit(ir.Call(key, arguments, tuple(results), apply.span))
        self.out.build.span = apply.span
        return results

    def _derivative_results(self, apply: syntax.Apply, wanted: int) -> list[Node]:
        from matfuse.frontends.dml import derivatives

        inner = derivatives.inner_call(apply)
        try:
            callee = self.callee(inner.function)
            parameters = _match_parameters(callee, inner) if callee else []
        except Error as error:
            raise error.at(inner.span) from None
        if callee is None:
            raise derivatives.needs_a_call(apply)
        choices = derivatives.choices_of(apply, callee, parameters)
        function = derivatives.derived_function(apply, callee, choices)
        _check_count(apply, wanted, len(function.results), has_effect=False)
        vectors = {
            Derivative.vector_for(each.declaration.name): each.vector for each in choices if each.vector
        }
        arguments = dict(zip([*parameters, *vectors], self.stored([*inner.arguments, *vectors.values()])))
        self.translation.require(callee, inner.span)
        results = tuple([self.out.temporary() for _ in range(wanted)])
        self.out.emit(ir.Call(self.translation.require_derived(function), arguments, results, apply.span))
        self.out.build.span = apply.span
        return [*map(self.out.read, results)]

    def _builtin_results(self, apply: syntax.Apply, wanted: int) -> list[Node]:
        out = self.out
        out.held += self.values(apply.arguments)
        if is_barrier := any(builtin.is_barrier for builtin in builtins_named(apply.function)):
            out.end_block()
        node = _call_builtin(out.build, apply, out.release(len(apply.arguments)))
        if self._is_apaches and apply.function == "round":
            node = apache_dialect.without_nan(out.build, node)
        if apply.function.startswith("batch_norm2d") and self.module.is_apaches_layer:
            node = apache_dialect.with_uneven_channels(out.build, node)
        has_effect = node.op.has_effect(*[source.facts for source in node.inputs])
        available = _result_count(apply.function, node)
        _check_count(apply, wanted, available, has_effect)
        if apply.function == "paramserv":
            node = self._call_by_name(apply, out.store(node))
        if is_barrier:
            out.held.append(node)
            out.end_block()
            node = out.held.pop()
        if available <= 1:
            return [node][:wanted]
        return [out.build.add(basics.RESULT, node, out.build.literal(at)) for at in range(wanted)]

    def _evaluate(self, apply: syntax.Apply, wanted: int) -> list[Node]:
        _check_count(apply, wanted, 1, has_effect=True)
        if not apply.arguments or apply.keywords[0]:
            raise ArgumentError(f"`{apply.function}` needs the name of a function first")
        arguments = apply.arguments
        if any(apply.keywords):
            arguments = (arguments[0], syntax.Apply("list", arguments[1:], apply.keywords[1:], apply.span))
        function, *variables = self.stored(arguments)
        return [self._call_by_name(apply, function, *variables)][:wanted]

    def _call_by_name(self, apply: syntax.Apply, function: str, *arguments: str) -> Node:
        result = self.out.temporary()
        self.out.emit(ir.Evaluate(function, arguments, result, apply.function, self.module.key, apply.span))
        return self.out.read(result)

    def _argument(self, argument: syntax.Argument) -> Node:
        name, given = argument.name, self.translation.arguments
        if name not in given:
            how = f"-args with {name} value(s)" if name.isdigit() else f"-nvargs {name}=VALUE"
            hint = f"run with {how}, or give it a default: ifdef(${name}, VALUE)"
            raise ParseError(f"the script argument `${name}` is not given", hint=hint, span=argument.span)
        return self.out.build.literal(given[name])

    def _ifdef(self, apply: syntax.Apply) -> Node:
        match apply.arguments:
            case (syntax.Argument() as argument, default):
                return self.value(argument if argument.name in self.translation.arguments else default)
        raise ArgumentError("`ifdef` takes a script argument and its default, as in `ifdef($k, 10)`")

    def _exists(self, apply: syntax.Apply) -> Node:
        match apply.arguments:
            case (syntax.Name() as subject,):
                name = subject.name
                self.variable(name, subject.span)
            case (syntax.Literal(value=str(name)),):
                pass
            case _:
                raise ArgumentError("`exists` takes one variable, or its name in quotes")
        self.out.build.span = apply.span
        return self.out.build.literal(False) if name.startswith("%") else self.is_set(name)

    def is_set(self, name: str) -> Node:
        out = self.out
        return (
            out.build.literal(True)
            if out.is_assigned_in_block(name)
            else out.build.add(basics.IS_SET, out.read(name))
        )


def _call_builtin(build: Builder, apply: syntax.Apply, arguments: Sequence[Node]) -> Node:
    positional, named = [], {}
    for keyword, value in zip(apply.keywords, arguments):
        if keyword is None:
            positional.append(value)
        elif keyword.name in named:
            raise ArgumentError(f"`{keyword.name}` is given twice", span=keyword.span)
        else:
            named[keyword.name] = value
    build.span = apply.span
    if apply.function == "list" and named:
        if positional:
            raise ArgumentError("a list has names for all of its elements, or for none")
        return call(build, "named list", *[n for name, x in named.items() for n in (build.literal(name), x)])
    try:
        return call(build, apply.function, *positional, named=named)
    except ArgumentError:
        known = {
            parameter.name for builtin in builtins_named(apply.function) for parameter in builtin.parameters
        }
        if apply.function in READS_NAMES or known & {"target", "stride"} or named.keys() <= known:
            raise
    return call(build, apply.function, *arguments)


def _result_count(name: str, node: Node) -> int:
    promises = [getattr(builtin, "promised", node.facts) for builtin in builtins_named(name)]
    facts = node.facts if node.facts.kind is not Kind.UNKNOWN else promises[0]
    return len(facts.parts) if facts.kind is Kind.TUPLE else int(facts.kind is not Kind.NOTHING)


def _check_count(apply: syntax.Apply, wanted: int, available: int, has_effect: bool) -> None:
    if wanted > available:
        gives = f"{available} result(s), not {wanted}" if available else "no result"
        raise ParseError(f"`{apply.function}` gives {gives}")
    if wanted == 0 and not has_effect:
        raise ParseError(f"the result of `{apply.function}` is not used", hint="assign it or print it")


def _match_parameters(callee: Callee, apply: syntax.Apply) -> list[str]:
    """The parameter that each argument is for: the one that it names, or else the one in its position."""
    declared = callee.function.parameters
    parameters = [Parameter.of(p.name, default=REQUIRED if p.default is None else None) for p in declared]
    if len(apply.arguments) > len(declared) and not all(apply.keywords):
        arrange(callee.name, parameters, len(apply.arguments), ())
    names = [keyword.name if keyword else declared[at].name for at, keyword in enumerate(apply.keywords)]
    arrange(callee.name, parameters, 0, names)
    return names
