"""Finding at run time that a block's variables are symmetric, triangular or diagonal, where that may pay."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.ir import Graph
from matfuse.plan import cost
from matfuse.support import settings
from matfuse.values.structure import Structure, structure_of

LEAST_SECONDS = 1e-3  # in a block's products and solves, since even a test that fails takes microseconds
LEAST_PASSES = 8  # over a matrix, that those take as long as
MOST_TESTED = 6  # variables
LARGEST_BLOCK = 300  # nodes. It is optimised again for each structure that is found

Structures = Mapping[str, Structure]


def worth_testing(graph: Graph) -> list[str]:
    """The dense, square variables of a block that does far more arithmetic than it reads."""
    squares = [
        node
        for node in graph.variables.values()
        if node.facts.is_matrix
        and node.facts.rows == node.facts.cols != 1
        and node.facts.dtype.kind == "f"
        # A factorisation finds the structure itself.
        and any(
            reader.op.index_maps(reader.facts, *[x.facts for x in reader.inputs])
            for reader in graph.readers[node]
        )
        and not (node.facts.sparse or node.facts.remote)
    ]
    if not squares or len(graph.nodes) > LARGEST_BLOCK:
        return []
    seconds = sum(
        [cost.computing_seconds(node) for node in graph.nodes if node.inputs and not node.op.is_cellwise]
    )
    if seconds < LEAST_SECONDS * (settings.current().level < 3):
        return []
    return [node.name for node in squares if seconds > LEAST_PASSES * cost.reading_seconds(node.facts)][
        :MOST_TESTED
    ]


def structures_of(names: Collection[str], values: Mapping[str, Any]) -> Structures:
    found = {name: structure_of(values[name]) for name in names if type(values[name]) is np.ndarray}
    return {name: structure for name, structure in found.items() if structure is not Structure.GENERAL}


class StructuredBlock:
    """`compile(structures)` gives code, and those of the structures that it assumes."""

    def __init__(self, names: list[str], compile: Callable[[Structures], tuple[Runner, Structures]]) -> None:
        self.names, self.compile = names, compile
        self.runners: dict[frozenset[tuple[str, Structure]], Runner] = {}

    def run(self, variables: Variables) -> None:
        found = structures_of(self.names, variables)
        if (runner := self.runners.get(frozenset(found.items()))) is None:
            runner, assumed = self.compile(found)
            self.runners[frozenset(assumed.items())] = runner
            self.names = [name for name in self.names if name in assumed or name not in found]
        runner(variables)
