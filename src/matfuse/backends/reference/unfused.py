"""A fused step without its kernel: one operator after another, on a run of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matfuse.backends.reference.codegen import Bound, generate
from matfuse.ir import Node
from matfuse.ops.core.concat import RBIND
from matfuse.plan import Fused, Operation, Step, make_plan
from matfuse.support.errors import Span
from matfuse.values import Matrix, Sparse, Value
from matfuse.values.padded import without_margins

LARGEST_INTERMEDIATE = 32 << 20  # bytes, unless the step's results are larger
LARGEST_SAMPLED = 1 << 20  # the same for a dense value of which a kernel would compute only a few cells


class Unfused:
    def __init__(self, step: Fused, spans: Mapping[Node, Span], bind: Callable[[Operation], Bound]) -> None:
        plan = make_plan(step.as_graph(spans), fuse=False)
        functions: dict[Step, Bound] = {
            part: bind(part) for part in plan.steps if isinstance(part, Operation)
        }
        self.step, self._runner = step, generate(plan, (), functions).function
        self._pieces = {keeps_zeros: self._count_pieces(keeps_zeros) for keeps_zeros in (False, True)}

    def run(self, values: Sequence[Any], keeps_zeros: bool) -> tuple[Value, ...]:
        """Unless it `keeps_zeros`, what the plan took for sparse may be dense."""
        step, pieces = self.step, self._pieces[keeps_zeros]
        if pieces == 1:
            return self._on(values)
        parts: list[list[Value]] = [[] for _ in step.outputs]
        for piece in range(pieces):
            start, stop = step.rows * piece // pieces, step.rows * (piece + 1) // pieces
            rows = [_rows(value, start, stop) if tiled else value for value, tiled in zip(values, step.tiled)]
            for so_far, fold, result in zip(parts, step.folds, self._on(rows)):
                so_far.append(fold.reference(so_far.pop(), result) if fold and so_far else result)
        return tuple([each[0] if fold else RBIND.reference(*each) for each, fold in zip(parts, step.folds)])

    def _on(self, values: Sequence[Value]) -> tuple[Value, ...]:
        variables = {str(position): value for position, value in enumerate(without_margins(values))}
        self._runner(variables)
        return tuple([variables[str(position)] for position in range(len(self.step.outputs))])

    def _count_pieces(self, keeps_zeros: bool) -> int:
        def size(node: Node) -> float:
            return node.facts.bytes if keeps_zeros else node.facts.dtype.itemsize * node.facts.cells

        is_sampled = any(self.step.share[node] < 1 and not node.facts.sparse for node in self.step.nodes)
        allowed = max(LARGEST_SAMPLED if is_sampled else LARGEST_INTERMEDIATE, *map(size, self.step.outputs))
        return max(min(int(max(map(size, self.step.nodes)) / allowed), self.step.rows), 1)


def _rows(matrix: Matrix, start: int, stop: int) -> Matrix:
    return matrix.row_range(start, stop) if isinstance(matrix, Sparse) else matrix[start:stop]
