"""The values of recorded nodes while recording goes on, for a program that branches on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from matfuse.frontends.numpy.nodes import Recorded, flatten, in_order
from matfuse.ir.flat import FlatGraph
from matfuse.support import settings
from matfuse.support.errors import Error

ALWAYS_WORTH_STORING = 1 << 16  # cells
SHARE_OF_MEMORY = 1 / 16
LONGEST_PIN = 32  # operators; a pin runs them one by one at every call


def is_cheap_to_store(node: Recorded) -> bool:
    """A larger one may be a product that is best never formed."""
    return bool(node.facts.sparse) or node.facts.cells <= max(node.largest_leaf, ALWAYS_WORTH_STORING)


class Pin:
    """A number that Python code has seen, and how it follows from the arguments. `data` holds those."""

    def __init__(self, nodes: list[Recorded], data: Any) -> None:
        self.nodes = nodes
        self.value = self._evaluate(data)

    @staticmethod
    def of(node: Recorded, data: Any) -> Pin | None:
        """If it follows from scalar arguments alone, in a few steps."""
        nodes = in_order([node]) if node.depth <= LONGEST_PIN else []
        return Pin(nodes, data) if nodes and all(each.facts.is_scalar for each in nodes) else None

    def holds(self, data: Any) -> bool:
        try:
            return bool(self._evaluate(data) == self.value)
        except Error:  # which a new trace will raise at its line
            return False

    def _evaluate(self, data: Any) -> Any:
        values: dict[Recorded, Any] = {}
        for node in self.nodes:
            if node.inputs:
                values[node] = node.op.reference(*[values[source] for source in node.inputs])
            else:
                values[node] = data[node.data] if node.trace else node.known
        return values[self.nodes[-1]]


class Evaluator:
    """It keeps the values of variables on the way, so that each turn of a loop starts from the last one's.

    run(graph, variables)   adds the graph's outputs to the variables
    value_of(leaf)          gives the data of a variable that is not `given`
    """

    def __init__(
        self, run: Callable[[FlatGraph, dict[str, Any]], None], value_of: Callable[[Recorded], Any]
    ) -> None:
        self._run, self._value_of = run, value_of
        self._kept: dict[Recorded, Any] = {}  # the oldest first
        self._bytes = 0.0

    def values(self, wanted: Sequence[Recorded], is_in_use: Callable[[Recorded], bool]) -> list[Any]:
        kept, names = self._kept, dict[Recorded, str]()
        new = [node for node in in_order([*wanted], kept) if not (node.is_leaf or node in kept)]
        stored = [node for node in new if is_in_use(node) and is_cheap_to_store(node)]
        outputs = {f"result{at}": node for at, node in enumerate(dict.fromkeys([*wanted, *stored]))}
        graph = flatten(outputs, lambda node: names.setdefault(node, f"x{len(names)}"), kept)
        variables = {name: kept[x] if x in kept else self._value_of(x) for x, name in names.items()}
        self._run(graph, variables)
        found = {node: variables[name] for name, node in outputs.items()}
        self._keep({node: found[node] for node in stored})
        return [found[node] for node in wanted]

    def _keep(self, values: dict[Recorded, Any]) -> None:
        while self._kept and self._bytes > SHARE_OF_MEMORY * settings.current().memory:
            oldest = next(iter(self._kept))
            self._bytes -= oldest.facts.bytes
            del self._kept[oldest]
        self._kept |= values
        self._bytes += sum([node.facts.bytes for node in values])
