"""Calling a program's own functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Protocol

from matfuse.backends.reference.variables import Runner, Variables, unset_variable
from matfuse.ir import Call, Function
from matfuse.ops.signature import describe, facts_of
from matfuse.runtime.interpreter import Interpreter
from matfuse.support.errors import ArgumentError, Error, KindError, LimitError
from matfuse.values import Value

DEEPEST_CALLS = 10_000
PYTHON_FRAMES_PER_CALL = 64  # with room for the branches and loops around it
DEPTH = "%depth"


class FunctionRunner:
    def __init__(self, runtime: Interpreter, function: Function) -> None:
        self.function = function
        self.body = runtime.compile_routine(function.body, [result.name for result in function.results])
        self.defaults = {
            parameter.name: parameter.default and runtime.compile_body(parameter.default)
            for parameter in function.parameters
        }

    def call(self, variables: Variables, wanted: int) -> list[Value]:
        """The first `wanted` results. The arguments become the function's variables, which it may consume."""
        function = self.function
        for name, default in self.defaults.items():
            if name not in variables:
                if not default:
                    raise KindError(f"`{function.name}` needs the argument `{name}`")
                default(variables)
        self.body(variables)
        for result in function.results[:wanted]:
            if variables.get(result.name) is None:
                raise unassigned(function, result.name)
        return [variables[result.name] for result in function.results[:wanted]]


class Callee(Protocol):
    function: Function

    def call(self, variables: Variables, wanted: int, /) -> list[Value]: ...


class Functions(dict[str, Callee]):
    """A program's functions by key, each compiled at its first call."""

    def __init__(self, runtime: Interpreter, runner_for: Callable[[Function], Callee]) -> None:
        self.runtime, self._runner_for = runtime, runner_for
        self._keys: dict[tuple[str, str], str] = {}

    @staticmethod
    def of(runtime: Interpreter) -> Functions:
        """For calls by name, which cannot mean a derived function."""
        return Functions(runtime, partial(FunctionRunner, runtime))

    def __missing__(self, key: str) -> Callee:
        return self.setdefault(key, self._runner_for(self.runtime.program.functions[key]))

    def key_of(self, scope: str, name: Value) -> str:
        """Of the function that a string names, as the file `scope` sees it."""
        if not isinstance(name, str):
            raise ArgumentError(f"the name of a function must be a string, not {describe(facts_of(name))}")
        if (scope, name) not in self._keys:
            assert self.runtime.program.find, "only DML names functions so, and its programs can find them"
            self._keys[scope, name] = self.runtime.program.find(scope, name)
        return self._keys[scope, name]


def unassigned(function: Function, result: str) -> Error:
    return Error(f"`{function.name}` did not assign its result `{result}`", span=function.span)


def deeper(variables: Variables) -> int:
    """The depth of a call made from here. Raises if that is too deep."""
    outer = variables.get(DEPTH)
    depth = outer + 1 if isinstance(outer, int) else 1
    if depth > DEEPEST_CALLS:
        raise LimitError(
            f"calls are nested more than {DEEPEST_CALLS} deep", hint="does the recursion ever reach its end?"
        )
    if sys.getrecursionlimit() < (frames := 1000 + (depth - 1) * PYTHON_FRAMES_PER_CALL):
        sys.setrecursionlimit(2 * frames)  # calls between Python functions use no C stack
    return depth


def compile_call(functions: Functions, call: Call) -> Runner:
    def run(variables: Variables) -> None:
        callee = functions[call.function]
        try:
            arguments = {parameter: variables[name] for parameter, name in call.arguments.items()}
            arguments[DEPTH] = deeper(variables)
        except KeyError as missing:
            raise unset_variable(missing.args[0], call.span) from None
        except Error as error:
            raise error.at(call.span) from None
        for name in call.last_uses:
            del variables[name]
        try:
            variables.update(zip(call.results, callee.call(arguments, len(call.results))))
        except Error as error:
            placed = error.called_from(callee.function.name, call.span) if error.span else error.at(call.span)
            raise placed.with_traceback(None) from None

    return run
