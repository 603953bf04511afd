"""Which cells of a sparse node vary with the inputs. Its adjoint matters only there."""

from __future__ import annotations

from collections.abc import Mapping

from matfuse.frontends.numpy.nodes import Recorded
from matfuse.frontends.numpy.operators import WATCHED
from matfuse.ops.core.gather import Gather
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import TRANSPOSE, Slice
from matfuse.transforms.gradients.activity import Activity

DEEPEST = 24  # operators between a node and the data whose pattern it has


def moves_cells(node: Recorded) -> bool:
    return node.op in (TRANSPOSE, RESHAPE) or isinstance(node.op, Slice | Gather)


class Patterns:
    """`given` has one for each input whose gradient is wanted only at some cells."""

    def __init__(self, given: Mapping[Recorded, Recorded], activity: Activity) -> None:
        self._known: dict[Recorded, Recorded | None] = dict(given)
        self._given, self._activity = given, activity
        # A zero that an outer gradient is taken by is no reason to drop a term.
        self._varying = Activity((), seeded_by=WATCHED)

    def of(self, node: Recorded, depth: int = 0) -> Recorded | None:
        """A sparse matrix that is not zero at any such cell; or None if they may be anywhere."""
        if node not in self._known:
            is_open = node.facts.sparse and node.inputs and depth < DEEPEST
            self._known[node] = self._found(node, depth + 1) if is_open else None
        return self._known[node]

    def _outside_which_zero(self, node: Recorded) -> Recorded | None:
        if node in self._given:
            return None if node.inputs[0] in self._varying else self._given[node]
        return node if node.facts.sparse and node not in self._varying else None

    def _found(self, node: Recorded, depth: int) -> Recorded | None:
        active = [source for source in node.inputs if source in self._activity]
        if isinstance(node.op, Cellwise):
            for source in [node.inputs[place] for place in node.op.absorbs]:
                if source.shape == node.shape and (pattern := self._outside_which_zero(source)):
                    return pattern
            patterns = {self.of(source, depth) if source.shape == node.shape else None for source in active}
            return patterns.pop() if len(patterns) == 1 else None
        if active != [node.inputs[0]] or not (pattern := self.of(node.inputs[0], depth)):
            return None
        if moves_cells(node):
            inputs = (pattern, *node.inputs[1:])
            return Recorded(node.op, inputs, node.op.infer(*inputs))
        return pattern if isinstance(node.op, Update) else None
