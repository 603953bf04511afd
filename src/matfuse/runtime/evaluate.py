"""`eval` and `evalList`: calling a function whose name is a value."""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.backends.reference.variables import Runner, Variables, unset_variable
from matfuse.ir import Evaluate, Function, Kind
from matfuse.ops.calls import Choice
from matfuse.ops.signature import REQUIRED, Parameter, arrange, describe, facts_of
from matfuse.runtime.functions import DEPTH, Functions, deeper
from matfuse.support.errors import ArgumentError, Error
from matfuse.values import Value
from matfuse.values.lists import DmlList


def compile_evaluate(functions: Functions, statement: Evaluate) -> Runner:
    keys: dict[str, str] = {}
    find = functions.runtime.program.find
    as_matrix = Choice("as.matrix", 1, ())

    def key_of(name: Value) -> str:
        if not isinstance(name, str):
            raise ArgumentError(f"the name of a function must be a string, not {describe(facts_of(name))}")
        if name not in keys:
            assert find, "only DML has `eval`, and its programs can find functions"
            keys[name] = find(statement.scope, name)
        return keys[name]

    def evaluate(variables: Variables) -> Value:
        for name in (statement.function, *statement.arguments):
            if name not in variables:
                raise unset_variable(name, statement.span)
        callee = functions[key_of(variables[statement.function])]
        function = callee.function
        arguments = matched(function, [variables[name] for name in statement.arguments])
        arguments[DEPTH] = deeper(variables)
        try:
            results = callee.call(arguments, len(function.results) if statement.as_list else 1)
        except Error as error:
            raise error.called_from(function.name, statement.span if error.span else None) from None
        if statement.as_list:
            return DmlList(results, [result.name for result in function.results])
        if not results:
            return DmlList()
        return results[0] if isinstance(results[0], DmlList) else as_matrix.reference(results[0])

    def run(variables: Variables) -> None:
        try:
            variables[statement.result] = evaluate(variables)
        except Error as error:
            raise error.at(statement.span).with_traceback(None) from None

    return run


def matched(function: Function, values: Sequence[Value]) -> Variables:
    """The arguments by parameter. A lone list is spread over them, unless the function takes just a list."""
    names: Sequence[str] = ()
    takes_a_list = [parameter.declared.kind for parameter in function.parameters] == [Kind.LIST]
    if len(values) == 1 and isinstance(spread := values[0], DmlList) and not takes_a_list:
        values, names = spread.items, spread.names or ()
    declared = [Parameter.of(p.name, default=None if p.default else REQUIRED) for p in function.parameters]
    order = arrange(function.name, declared, len(values) - len(names), names)
    return {parameter.name: values[at] for parameter, at in zip(declared, order) if isinstance(at, int)}
