"""The step that takes a rewritten value if its checks hold, and otherwise computes it the long way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.guards import GuardedCache
from matfuse.ir import Builder, Facts, Graph
from matfuse.ops.core.gather import Gather
from matfuse.ops.library.guards import VALUE, Checked, Daring
from matfuse.values.encoded import decoded

MOST_MENDED = 1 / 4  # of a vector's cells; if more are doubtful, all are computed again
PLACES = "%places"

Compiler = Callable[[Graph, Mapping[str, Facts], Daring], Runner]


class CheckedStep:
    """The long way is compiled once it is needed. Unless `may_be_remote`, readers expect a local value."""

    def __init__(self, op: Checked, compile: Compiler, may_be_remote: bool) -> None:
        self.op, self.compile, self.may_be_remote = op, compile, may_be_remote
        self.caches: dict[int | None, GuardedCache] = {}  # by the axis along which only some cells are wanted

    def __call__(self, quick: Any, *others: Any) -> Any:
        conditions, operands = others[: self.op.conditions], others[self.op.conditions :]
        if all(conditions):
            return quick
        variables = dict(zip(self.op.names, operands))
        if self.op.has_mask and all(conditions[1:]) and type(quick) is type(operands[-1]) is np.ndarray:
            doubtful = np.flatnonzero(operands[-1] == 0)
            if len(doubtful) <= MOST_MENDED * quick.size:
                return self._mended(quick, doubtful, variables)
        return self._long_way(variables, None, self.may_be_remote)

    def _mended(self, quick: Any, doubtful: Any, variables: Variables) -> Any:
        # Repeated up to a power of two, so that few plans serve all counts.
        places, axis = np.resize(doubtful, 2 << (len(doubtful) - 1).bit_length()), int(len(quick) == 1)
        variables[PLACES] = places.astype(np.int64).reshape((1, -1) if axis else (-1, 1))
        (result := quick.copy()).put(places, self._long_way(variables, axis, may_be_remote=False))
        return result

    def _long_way(self, variables: Variables, axis: int | None, may_be_remote: bool) -> Any:
        cache = self.caches.get(axis) or self.caches.setdefault(axis, GuardedCache(tuple(variables), {}))
        if (runner := cache.runners.get(cache.guards(variables))) is None:
            graph = Graph.of(self.op.long_way)
            graph = graph if axis is None else _gathered(graph, axis)
            cache.add(variables, runner := self.compile(graph, cache.facts(variables), self.op.daring))
        runner(variables)
        result = decoded(variables[VALUE])
        return result.collect() if getattr(result, "is_remote", False) and not may_be_remote else result


def _gathered(graph: Graph, axis: int) -> Graph:
    build = Builder()
    whole = build.copy(graph, lambda *_: None)[graph.outputs[VALUE]]
    return Graph({VALUE: build.add(Gather((axis,)), whole, build.variable(PLACES))}, (), (), {})
