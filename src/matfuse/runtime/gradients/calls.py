"""Calling a derived function: its graph is recorded once for each kind of arguments, where that is sound."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from matfuse import ir
from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.blocks import block_runner
from matfuse.compiler.guards import MOST_KEPT, GuardedCache
from matfuse.frontends.numpy import nodes
from matfuse.frontends.numpy.evaluation import Pin
from matfuse.ir.flat import FlatGraph
from matfuse.runtime.functions import DEPTH
from matfuse.runtime.gradients.lists import closed, map_list
from matfuse.runtime.gradients.recording import Recording
from matfuse.runtime.gradients.unrolling import Unroller
from matfuse.runtime.interpreter import Interpreter
from matfuse.values import Value
from matfuse.values.encoded import decoded
from matfuse.values.lists import DmlList


class Unrolled(NamedTuple):
    pins: list[Pin]
    runner: Runner


class DerivativeRunner:
    """Booleans and strings are compiled in. So are ints, until one is seen to change."""

    def __init__(self, runtime: Interpreter, function: ir.Function) -> None:
        self.function, self._program = function, runtime.program
        self._runner_for = lru_cache(MOST_KEPT)(
            lambda graph: block_runner(
                runtime.context._replace(encodes=False), ir.Graph.of(graph), frozenset()
            )
        )
        self._caches: dict[Hashable, GuardedCache] = {}
        self._unrolled: dict[Hashable, list[Unrolled]] = {}

    def call(self, arguments: Variables, wanted: int) -> list[Value]:
        depth: Any = arguments.pop(DEPTH, 1)
        variables: Variables = {}
        names = {name: _named(name, value, variables) for name, value in arguments.items()}
        options = {name: value for name, value in variables.items() if type(value) in (bool, str)}
        form = wanted, *map(_outline, names.values()), *options.items()
        ints = {name: value for name, value in variables.items() if type(value) is int}
        earlier = self._caches.get(form) or GuardedCache(tuple(variables), options | ints)
        cache = _keep(self._caches, form, earlier.admitting(variables))
        key = form, tuple(cache.constants), cache.guards(variables)
        older = self._unrolled.get(key, [])
        runner = next((each.runner for each in older if all(pin.holds(variables) for pin in each.pins)), None)
        if runner is None:
            recording, known = Recording(self._run), cache.facts(variables)
            leaves = {name: recording.leaf(name, value, known[name]) for name, value in variables.items()}
            scope = {name: closed(map_list(leaves.get, each)) for name, each in names.items()}
            runner, variables = self._recorded(recording, scope, wanted, depth), recording.variables
            if not recording.is_passing:
                _keep(self._unrolled, key, [Unrolled(recording.pins, runner), *older][:MOST_KEPT])
        runner(variables)
        return [variables[_result_name(at)] for at in range(wanted)]

    def _recorded(self, recording: Recording, scope: dict[str, Any], wanted: int, depth: int) -> Runner:
        token = nodes.place.set(None)
        try:
            results = Unroller(self._program, recording, depth).call(self.function, scope, wanted, None)
        finally:
            nodes.place.reset(token)
        outputs = {_result_name(at): result for at, result in enumerate(results)}
        runner: Runner = self._runner_for(nodes.flatten(outputs, lambda leaf: leaf.data))
        return runner

    def _run(self, graph: FlatGraph, variables: Variables) -> None:
        self._runner_for(graph)(variables)


def _result_name(place: int) -> str:
    return f"%result{place + 1}"


def _named(name: str, value: Value, variables: Variables) -> Any:
    """The value with a name for each element, under which that joins `variables`."""
    if isinstance(value, DmlList):
        return DmlList([_named(f"{name}[{at}]", x, variables) for at, x in enumerate(value, 1)], value.names)
    variables[name] = decoded(value)
    return name


def _outline(names: Any) -> Hashable:
    return (names.names, *map(_outline, names)) if isinstance(names, DmlList) else names


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if key not in table and len(table) >= MOST_KEPT:
        table.pop(next(iter(table.copy())), None)
    table[key] = value
    return value
