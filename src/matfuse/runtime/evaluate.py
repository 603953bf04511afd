"""`eval`, `evalList` and `paramserv`: calling a function whose name is a value."""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.backends.reference.variables import Runner, Variables, unset_variable
from matfuse.ir import Evaluate, Function, Kind
from matfuse.ops.calls import Choice
from matfuse.ops.signature import REQUIRED, Parameter, arrange
from matfuse.runtime.functions import DEPTH, Functions, deeper
from matfuse.support.errors import Error
from matfuse.values import Value
from matfuse.values.lists import DmlList


def compile_evaluate(functions: Functions, statement: Evaluate) -> Runner:
    as_matrix, as_list = Choice("as.matrix", 1, ()), statement.builtin == "evalList"

    def evaluate(variables: Variables) -> Value:
        for name in (statement.function, *statement.arguments):
            if name not in variables:
                raise unset_variable(name, statement.span)
        if statement.builtin == "paramserv":
            from matfuse.runtime.paramserv.training import Training

            return Training(functions, statement, variables[statement.function], deeper(variables)).run()
        callee = functions[functions.key_of(statement.scope, variables[statement.function])]
        function = callee.function
        arguments = matched(function, [variables[name] for name in statement.arguments])
        arguments[DEPTH] = deeper(variables)
        try:
            results = callee.call(arguments, len(function.results) if as_list else 1)
        except Error as error:
            raise error.called_from(function.name, statement.span if error.span else None) from None
        if as_list:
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
        values, names = spread.stored, spread.names or ()
    declared = [Parameter.of(p.name, default=None if p.default else REQUIRED) for p in function.parameters]
    order = arrange(function.name, declared, len(values) - len(names), names)
    return {parameter.name: values[at] for parameter, at in zip(declared, order) if isinstance(at, int)}
