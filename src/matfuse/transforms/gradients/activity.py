"""Which nodes vary with the values that a gradient is taken by."""

from __future__ import annotations

from collections.abc import Iterable

from matfuse.frontends.numpy.nodes import Recorded, in_order
from matfuse.frontends.numpy.operators import DETACHED
from matfuse.ir import Operator
from matfuse.ops.core.map import Cellwise, flat


class Activity:
    """`node in activity`. It is worked out on demand, since nodes are still being recorded."""

    def __init__(self, seeds: Iterable[Recorded], seeded_by: Operator | None = None) -> None:
        self._known, self._seeded_by = dict.fromkeys(seeds, True), seeded_by

    def __contains__(self, node: Recorded) -> bool:
        known = self._known
        if node not in known:
            for each in in_order([node], stop=known):
                if each not in known:
                    is_reached = each.op is self._seeded_by or any(map(known.get, each.inputs))
                    known[each] = is_reached and not _is_a_step_function(each)
        return known[node]


def _is_a_step_function(node: Recorded) -> bool:
    """Text and frames are none: a gradient that has to pass through them is an error, and no zero."""
    if node.facts.dtype.kind in "biu" or node.facts.scalar_type in (bool, int):
        return True
    return node.op is DETACHED or (isinstance(node.op, Cellwise) and node.op.derivative is flat)
