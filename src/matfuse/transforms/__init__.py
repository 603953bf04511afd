"""IR to IR: rewrites of one block once its sizes are known, and passes over whole bodies before they are.

Rules and passes load on first use, so that a script which needs neither does not wait for them.
"""

from __future__ import annotations

from collections.abc import Mapping

from matfuse.ir import Block, Body, Facts, Function, Graph
from matfuse.transforms.results import Daring, Firing, Loop, Optimised
from matfuse.values.structure import Structure

__all__ = ["Daring", "Firing", "Loop", "Optimised", "optimise_block", "optimise_body"]


def optimise_body(body: Body, functions: Mapping[str, Function]) -> Body:
    """A body with fewer calls, branches, loops and blocks, in which every variable ends as it did."""
    if len(body) == 1 and isinstance(body[0], Block):
        return body
    from matfuse.transforms.passes import PASSES

    for run_pass in PASSES:
        body = run_pass(body, functions)
    return body


def optimise_block(
    graph: Graph,
    loop: Loop | None = None,
    structures: Mapping[str, Structure] = {},
    daring: Daring = Daring.BOLD,
    encoded: Mapping[str, Facts] = {},
) -> Optimised:
    """A cheaper graph with the same results and effects, given the sizes of everything that it reads.

    `structures` are those that its variables have now, and `encoded` has the facts of those that are.
    """
    from matfuse.transforms.block import optimise

    return optimise(graph, loop, structures, daring, encoded)
